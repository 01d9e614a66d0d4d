"""A run's fitted preprocessing: new rows, images or arrays in, a model's inputs out."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from riskrun.data.examples import Data
from riskrun.data.images.decoding import ImageTransform
from riskrun.data.inputs import Inputs
from riskrun.data.keys import ReadKeys
from riskrun.data.tables.encoder import Encoder
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData
from riskrun.files import full_path


@dataclass(frozen=True)
class KeepMissing:
    """Asks for a table's missing numbers as NaN, which trees can split on.

    With ``codes``, a column whose rare categories are pooled also gives each category's number.
    """

    codes: bool = False


@dataclass(frozen=True)
class OnlyText:
    """Asks for a table's columns of free text, and no others."""


#: The form in which a model takes its inputs. None is the dataset's usual one.
InputFormat = ImageTransform | KeepMissing | OnlyText | None


def for_images(wanted: InputFormat) -> ImageTransform | None:
    return wanted if isinstance(wanted, ImageTransform) else None


class Encoded(NamedTuple):
    """A model's inputs, and columns of ``ids`` for them, starting with ``row`` or ``file``."""

    inputs: Inputs
    ids: dict[str, Any]
    #: For a table, a mask of the rows that lie outside what training saw.
    unfamiliar: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(next(iter(self.ids.values())))


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def existing(source: Any) -> Path:
    if not (path := full_path(source)).exists():
        raise MissingData(f"input={path} does not exist.")
    return path


def numbered(count: int) -> dict[str, Any]:
    return {"row": np.arange(1, count + 1)}


@dataclass
class Preprocessor(ABC):
    """The first stage of a run's pipeline. ``saved`` is its form in ``dataset.json``."""

    task: Task
    saved: dict[str, Any] = field(default_factory=dict)

    @property
    def encoder(self) -> Encoder | None:
        """How a table's columns become inputs."""
        return None

    @property
    def images(self) -> ImageTransform | None:
        """How images become inputs."""
        return None

    def axes(self) -> list[tuple[str, float, float]] | None:
        """Each input's name, mean and scale, if the inputs are plain numbers."""
        return [(f"input {k + 1}", 0, 1) for k in range(self.task.input_shape[0])]

    def adopt(self, data: Data) -> Data:
        """``data`` with the trained model's task. It is refused if the model cannot take it."""
        for what in ("input_shape", "classes", "target_width"):
            if (ours := getattr(self.task, what)) != (theirs := getattr(data.task, what)):
                raise InputError(
                    f"The trained model has {what} {str(ours)[:200]}, and this dataset has "
                    f"{str(theirs)[:200]}."
                )
        if data.preprocessing.get("table") != self.saved.get("table"):
            raise InputError(
                "This data is not encoded as the trained model's table was. Give the table as a "
                "TableSource, without calling load()."
            )
        return replace(data, task=self.task)

    @abstractmethod
    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        """``source`` is a path, or examples in memory. ``dtype`` is the model's float type."""
