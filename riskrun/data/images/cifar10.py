"""CIFAR-10, from the official Python or binary files, or from class folders."""

import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import torch

from riskrun.data.examples import Data, Examples
from riskrun.data.images.decoding import ImageRef, ImageTransform, decode_all, stamp
from riskrun.data.images.folder import FolderLayout, list_by_folders
from riskrun.data.images.inputs import StoredImages
from riskrun.data.keys import CIFAR10_URL, Cifar10Keys
from riskrun.data.overlap import find_overlap
from riskrun.data.preprocessor import InputFormat, for_images
from riskrun.data.source import ClassSource
from riskrun.data.tables.unpacking import read_from_tar
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, explained, first_line, listing
from riskrun.files import atomic, cache_dir, write_arrays
from riskrun.progress import Progress, log

MD5 = "c58f30108f718f92721af3b95e74349a"
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
BATCHES = [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]
PREPROCESS = ImageTransform(32, 32, mean=[0.4914, 0.4822, 0.4465], std=[0.247, 0.2435, 0.2616])
_HOW = (
    f"Fetch {CIFAR10_URL} yourself, and set dataset.root to the folder that holds it. The "
    "unpacked files, the binary version, and train/<class>/ and test/<class>/ image folders also "
    "work."
)
Arrays = dict[str, np.ndarray]


class _ArrayUnpickler(pickle.Unpickler):
    """Admits NumPy arrays and nothing else that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in (
            "numpy.ndarray",
            "numpy.dtype",
            "_codecs.encode",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.numeric._frombuffer",
        ):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def _parse_batch(name: str, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    # A damaged pickle can raise anything.
    with explained(Exception, f"{name} is truncated or not CIFAR-10", "Fetch it again."):
        if name.endswith(".bin"):
            if len(content) % 3073:
                raise ValueError("it does not hold a whole number of 3,073-byte records")
            records = np.frombuffer(content, np.uint8).reshape(-1, 3073)
            labels, pixels = records[:, 0], records[:, 1:]
        else:
            batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
            batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in batch.items()}
            labels, pixels = np.array(batch["labels"]), np.asarray(batch["data"], np.uint8)
        if not 0 <= labels.min() <= labels.max() <= 9:
            raise ValueError("a label is outside 0 to 9")
        return pixels.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int64)


def _read_batches(paths: list[Path]) -> Arrays:
    """The six official batches, from their own files or from one archive."""
    if len(paths) == 1 and ".tar" in paths[0].name:
        members = read_from_tar(paths[0], lambda member: member.stem in BATCHES)
        contents = {f"{paths[0] / member}": content for member, content in members.items()}
    else:
        contents = {str(path): path.read_bytes() for path in paths}
    names = {Path(name).stem: name for name in contents}
    if missing := [batch for batch in BATCHES if batch not in names]:
        raise InputError(f"CIFAR-10 at {paths[0].parent} lacks {listing(missing)}. {_HOW}")
    pixels, labels = zip(
        *(_parse_batch(names[b], contents[names[b]]) for b in BATCHES), strict=True
    )
    sizes = [len(batch) for batch in labels]
    if min(sizes) < max(sizes):
        raise InputError(
            f"{names[BATCHES[np.argmin(sizes)]]} is truncated: it has {min(sizes):,} images, and "
            f"another batch has {max(sizes):,}. Fetch it again."
        )
    ids = np.concatenate([np.arange(sum(sizes[:5])), np.arange(sizes[5])]) + 1
    return _arrays(np.concatenate(pixels), np.concatenate(labels), ids, sum(sizes[:5]))


def _arrays(pixels: np.ndarray, labels: np.ndarray, ids: np.ndarray, train: int) -> Arrays:
    pixels = np.ascontiguousarray(pixels)
    return {"pixels": pixels, "labels": labels, "ids": ids, "train": np.array(train)}


def _cached(refs: list[ImageRef], read: Callable[[], Arrays]) -> Arrays:
    path = cache_dir() / "cifar10" / f"decoded-{stamp(refs)}.npz"
    try:
        with np.load(path) as stored:
            return dict(stored)
    except Exception:  # a damaged file can raise anything
        arrays = read()
    try:
        write_arrays(path, arrays)
    except OSError as error:
        log.warning("Could not cache the decoded images: %s", error)
    return arrays


def _read_folders(folder: Path) -> Arrays:
    found = list_by_folders(folder, FolderLayout())
    assert found.classes is not None
    if [name.lower() for name in found.classes] not in (CLASSES, list("0123456789")):
        raise InputError(
            f"{folder} has the classes {listing(found.classes)}, and CIFAR-10's are "
            f"{listing(CLASSES)}. For other images, use dataset=image_folder."
        )
    ids, train = np.array([ref.name for ref in found.refs]), len(found.parts["train"])
    return _cached(
        found.refs, lambda: _arrays(decode_all(found.refs, PREPROCESS), found.labels, ids, train)
    )


def _read(root: Path) -> Arrays | None:
    """The images at ``root`` or one folder below it, if they are there."""
    paths = [root] if root.is_file() else []
    folders = [root, *sorted(p for p in root.glob("[cC][iI][fF][aA][rR]*") if p.is_dir())]
    for pattern in ("*_batch*", "cifar-10-*.tar*"):
        for folder in folders:
            found = [p for p in sorted(folder.glob(pattern)) if p.is_file()]
            batches = [p for p in found if p.stem in BATCHES]
            paths = paths or batches or [p for p in found if ".tar" in p.name][:1]
    if paths:
        return _cached([ImageRef(p.name, str(p)) for p in paths], lambda: _read_batches(paths))
    for folder in folders:
        if (folder / "train").is_dir() and (folder / "test").is_dir():
            return _read_folders(folder)
    return None


@dataclass(kw_only=True)
class Cifar10(Cifar10Keys, ClassSource):
    """Without ``root``, the official archive is downloaded from ``url`` into the cache."""

    def load(self, preprocess: InputFormat = None) -> Data:
        preprocess = for_images(preprocess)
        root = self.root or cache_dir() / "cifar10" / "cifar-10-python.tar.gz"
        if self.root is None and not root.exists():
            _download(self.url, MD5, root, _HOW)
        if (arrays := _read(root)) is None:
            problem = "holds no CIFAR-10 files" if root.exists() else "does not exist"
            raise MissingData(f"dataset.root={root} {problem}. Leave it out to download. {_HOW}")
        preprocess = preprocess or PREPROCESS
        preprocess = replace(preprocess, resize=preprocess.crop, fit="center")
        pixels = torch.from_numpy(arrays["pixels"])
        inputs = StoredImages(pixels=pixels, preprocess=preprocess, crop=self.crop, flip=self.flip)
        pool = Examples(arrays["ids"], inputs, torch.from_numpy(arrays["labels"]))
        task = Task([3, preprocess.crop, preprocess.crop], CLASSES)
        splits = self.split_at(pool, int(arrays["train"]), task)
        dependent = find_overlap(splits, "images", {"test": None})
        return Data(splits, task, {"images": asdict(preprocess)}, dependent)


def _download(url: str, md5: str, path: Path, advice: str) -> None:
    """Fetch ``url`` to ``path``. On failure, ``advice`` says how to supply the file instead."""
    log.info("Downloading %s to %s", url, path)
    checksum = hashlib.md5(usedforsecurity=False)
    try:
        with urlopen(url, timeout=30) as response, atomic(path) as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with Progress(path.name, size, "bytes") as progress:
                while block := response.read(1 << 18):
                    file.write(block)
                    checksum.update(block)
                    progress.advance(len(block))
            if checksum.hexdigest() != md5:
                raise ValueError("its checksum is wrong")
    except (OSError, ValueError, HTTPException) as error:
        raise MissingData(f"Could not download {url}: {first_line(error)}.\n{advice}") from None
