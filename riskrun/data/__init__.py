"""Datasets. Each source turns its keys into the same kind of :class:`Data`."""

from riskrun.data.examples import Data, Examples
from riskrun.data.examples import Examples as Split  # noqa: F401  # SHIM
from riskrun.data.source import Source
from riskrun.data.sources.blobs import Blobs
from riskrun.data.sources.cifar10 import Cifar10
from riskrun.data.sources.image_folder import ImageFolder
from riskrun.data.sources.imagenet import ImageNetVal
from riskrun.data.sources.table_source import TableSource
from riskrun.data.sources.texts import Texts
from riskrun.data.task import Task

SOURCES: dict[str, type[Source]] = {
    "blobs": Blobs,
    "cifar10": Cifar10,
    "imagenet_val": ImageNetVal,
    "table": TableSource,
    "image_folder": ImageFolder,
}

__all__ = [
    "SOURCES",
    "Blobs",
    "Cifar10",
    "Data",
    "Examples",
    "ImageFolder",
    "ImageNetVal",
    "Source",
    "TableSource",
    "Task",
    "Texts",
]
