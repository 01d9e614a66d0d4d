"""A run's fitted preprocessing: new rows, images or arrays in, a model's inputs out."""

from typing import Any

from riskrun.data.preprocessing.arrays import ArrayPreprocessor
from riskrun.data.preprocessing.base import (
    Encoded,
    KeepMissing,
    OnlyText,
    Preprocessor,
    Wanted,
    for_images,
)
from riskrun.data.preprocessing.images import ImagePreprocessor
from riskrun.data.preprocessing.tables import TablePreprocessor
from riskrun.data.task import Task

__all__ = [
    "ArrayPreprocessor",
    "Encoded",
    "ImagePreprocessor",
    "KeepMissing",
    "OnlyText",
    "Preprocessor",
    "TablePreprocessor",
    "Wanted",
    "for_images",
    "restore_preprocessor",
]

#: Each kind, by the entry that marks its saved form. Arrays have none.
_KINDS: dict[str, type[Preprocessor]] = {"table": TablePreprocessor, "images": ImagePreprocessor}


def restore_preprocessor(task: Task, saved: dict[str, Any]) -> Preprocessor:
    """``saved`` is a dataset's ``preprocessing``."""
    kind = next((kind for mark, kind in _KINDS.items() if mark in saved), ArrayPreprocessor)
    return kind(task, saved)
