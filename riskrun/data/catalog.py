"""Which class reads each kind of dataset, and which one preprocesses new examples of that kind."""

from typing import Any

from riskrun.data.arrays import ArrayPreprocessor
from riskrun.data.blobs import Blobs
from riskrun.data.images.cifar10 import Cifar10
from riskrun.data.images.folder import ImageFolder
from riskrun.data.images.imagenet import ImageNetVal
from riskrun.data.images.inputs import ImagePreprocessor
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.source import Source
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.source import TableSource
from riskrun.data.task import Task

#: The values of ``dataset=``.
SOURCES: dict[str, type[Source]] = {
    "blobs": Blobs,
    "cifar10": Cifar10,
    "imagenet_val": ImageNetVal,
    "table": TableSource,
    "image_folder": ImageFolder,
}


def restore_preprocessor(task: Task, saved: dict[str, Any]) -> Preprocessor:
    """The preprocessor whose state is ``saved``, the ``preprocessing`` in ``dataset.json``."""
    if "table" in saved:
        return TablePreprocessor(task, saved)
    return (ImagePreprocessor if "images" in saved else ArrayPreprocessor)(task, saved)
