"""Files in, labelled examples out.

Each kind of dataset is a ``Source``, whose ``load()`` gives the splits as ``Examples``. A trained
run keeps a ``Preprocessor``, which turns new rows, images or arrays into inputs in the same way.
"""

from typing import TYPE_CHECKING

from riskrun.lazy import lazy_exports

if TYPE_CHECKING:
    from riskrun.data.blobs import Blobs
    from riskrun.data.corpus import Texts
    from riskrun.data.examples import Data, Examples
    from riskrun.data.images.cifar10 import Cifar10
    from riskrun.data.images.folder import ImageFolder
    from riskrun.data.images.imagenet import ImageNetVal
    from riskrun.data.source import Source
    from riskrun.data.tables.source import TableSource
    from riskrun.data.task import Task
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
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
