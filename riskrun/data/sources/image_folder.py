"""A user's images: a folder per class, perhaps below train, val and test, or listed in a table."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from riskrun.data.examples import SPLITS, Data
from riskrun.data.given import SPLIT_WORDS
from riskrun.data.images.decoding import (
    SUFFIXES,
    ImageRef,
    Preprocess,
    is_hidden,
    list_images,
    subfolders,
)
from riskrun.data.preprocessing import Wanted
from riskrun.data.source import Rows
from riskrun.data.sources.image_source import ImageSource, Listing
from riskrun.data.sources.metadata import list_by_metadata, table_in
from riskrun.errors import InputError, MissingData, listing
from riskrun.keys.data import MetadataKeys
from riskrun.progress import log

_FILLER = re.compile(r"(data)?set|data|images?|imgs?|split|seg|dir|folder")
_UNLABELLED = re.compile(r"unknown|unlabell?ed|images|test|all", re.IGNORECASE)

#: The side of the images, for a model that has no preprocessing of its own.
DEFAULT_SIZE = 64


def _part_named(folder: Path) -> str | None:
    """The split that a name such as ``train_set``, ``seg_test`` or ``Val2017`` stands for."""
    words = re.findall(r"[a-z]+", _FILLER.sub(" ", folder.name.lower()))
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 and subfolders(folder) else None


def _unwrapped(folder: Path) -> Path:
    """Below any lone folders of folders, as unpacking ``train.zip`` leaves ``train/train/``."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        leads_back = folder.resolve().is_relative_to(inner[0].resolve())
        if _loose(folder) or _loose(inner[0]) or leads_back:
            break
        folder = inner[0]
    return folder


def _is_unlabelled(folder: Path) -> bool:
    return bool(_UNLABELLED.fullmatch(folder.name)) or folder.name == folder.parent.name


def _loose(folder: Path) -> list[Path]:
    """The images that stand in the folder itself."""
    files = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES)
    return [file for file in files if file.is_file() and not is_hidden(file.name)]


def named_exactly(folders: list[Path]) -> dict[str, Path]:
    """The folders whose whole name is a split's, such as ``Training``, by that split."""
    return {SPLIT_WORDS[x.name.lower()]: x for x in folders if x.name.lower() in SPLIT_WORDS}


class FolderLayout:
    """Tells which folders are splits, and which are classes."""

    def split_folders(self, top: list[Path]) -> dict[str, Path]:
        """Those of the ``top`` folders that are splits, by the split's name."""
        parts = named_exactly(top)
        loose = [(part, folder) for folder in top if (part := _part_named(folder))]
        if len(dict(loose)) == len(loose) > 1:
            parts = dict(loose) | parts
        if list(parts) == ["train"] and len(top) > 1 and not subfolders(parts["train"]):
            return {}  # trains are a class, beside cars
        return parts

    def class_roots(self, parts: dict[str, Path]) -> dict[str, Path]:
        """For each split's folder, the folder in it that holds the class folders."""
        train = _unwrapped(parts["train"])
        classes = {folder.name for folder in subfolders(train)}

        def holds_classes(folder: Path) -> bool:
            return any(sub.name in classes for sub in subfolders(folder))

        inner = {part: _unwrapped(x) for part, x in parts.items() if not holds_classes(x)}
        return parts | {part: x for part, x in inner.items() if holds_classes(x)} | {"train": train}

    def class_folders(self, root: Path) -> list[Path]:
        """The class folders in ``root``, in the order of their class numbers."""
        return subfolders(root)


def _find_parts(root: Path, layout: FolderLayout) -> dict[str, Path]:
    """Each split's folder. Without a training folder, ``root`` holds the classes."""
    top = subfolders(root)
    parts = layout.split_folders(top)
    if "train" not in parts:
        return {"train": root}
    if others := [folder.name for folder in top if folder not in parts.values()]:
        log.warning("Folders beside the training folder are left out: %s.", listing(others))
    parts = layout.class_roots(parts)
    classes = {folder.name for folder in subfolders(parts["train"])}
    for part, folder in list(parts.items()):
        names = [sub.name for sub in subfolders(folder)]
        is_flat = all(name not in classes and _is_unlabelled(folder / name) for name in names)
        if part != "train" and classes and is_flat and list_images(folder, root):
            log.warning(
                "The images in %s are not in class folders, so they are left out. To label them "
                "after training, use riskrun predict.",
                parts.pop(part),
            )
    return parts


def find_classes(root: Path, layout: FolderLayout) -> Listing:
    """The images under ``root``. Class numbers follow the training folders' sorted names."""
    if not root.is_dir():
        raise InputError(f"dataset.root={root} is a file. Unpack it, and give the folder.")
    top_parts = [SPLIT_WORDS.get(folder.name.lower()) for folder in subfolders(root)]
    is_train_alone = top_parts == ["train"]
    top = root if is_train_alone else _unwrapped(root)
    if top != root:
        log.info("%s holds just one folder, so the images are those in %s.", root, top)
    parts = _find_parts(top, layout)
    table = table_in(parts["train"])
    hint = f" To go by {table}, name its column of targets in dataset.target." if table else ""
    if "val" in parts and "test" not in parts:
        log.info("%s is the test split, as there is no test folder.", parts["val"])
        parts["test"] = parts.pop("val")

    classes = [folder.name for folder in layout.class_folders(parts["train"])]
    if len(classes) < 2:
        raise MissingData(
            f"{parts['train']} has {len(classes)} class folder(s), and at least two are needed. "
            "Set dataset.root to a folder laid out as ROOT/cat/1.jpg or ROOT/train/cat/1.jpg."
            + hint
        )
    inner = {tuple(sub.name for sub in subfolders(parts["train"] / name)) for name in classes}
    if parts["train"] == top and len(inner) == 1 and len(next(iter(inner))) > 1:
        raise InputError(
            f"{listing(classes)} under {top} hold the same folders, so they look like splits, not "
            "classes. Name them train, val and test; if they are classes, move them into train/."
        )
    refs: list[ImageRef] = []
    labels, rows = [], {}
    for part in sorted(parts, key=SPLITS.index):
        start = len(refs)
        if loose := _loose(parts[part]):
            raise InputError(f"The image {loose[0]} has no class. Move it into a class's folder.")
        for folder in layout.class_folders(parts[part]):
            if folder.name not in classes:
                raise InputError(f"{folder} is not a training class. Those are {listing(classes)}.")
            images = list_images(folder, root)
            if not images and part == "train":
                raise MissingData(f"{folder} holds no images. Add some, or remove the folder.")
            refs += images
            labels += [classes.index(folder.name)] * len(images)
        if len(refs) == start:
            raise MissingData(f"{parts[part]} holds no images. Add some, or remove the folder.")
        rows[part] = np.arange(start, len(refs))
    return Listing(refs, np.array(labels), classes, rows)


@dataclass(kw_only=True)
class ImageFolder(MetadataKeys, ImageSource):
    """``test_fraction`` applies only when neither folders nor ``split`` give the splits."""

    layout: ClassVar[FolderLayout] = FolderLayout()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task == "regression" and not self.has_columns:
            raise InputError("dataset.task=regression needs values. Give them in dataset.metadata.")

    @property
    def has_columns(self) -> bool:
        return self.names_columns

    def find(self, root: Path) -> Listing:
        if self.has_columns:
            return list_by_metadata(root, self)
        found = find_classes(root, self.layout)
        classes = found.classes or []
        log.info(
            "%d images in %d classes: %s.", len(found.refs), len(classes), listing(classes, 10)
        )
        return found

    def load(self, preprocess: Wanted = None) -> Data:
        data = super().load(preprocess)
        data.preprocessing |= {} if self.target is None else {"target": self.target}
        return data

    def rows_of(self, found: Listing) -> tuple[Rows, list[str]]:
        if self.split is None:
            return super().rows_of(found)
        return self.follow(found.parts, found.class_labels, found.dependence), list(found.parts)

    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        return replace(preprocess or Preprocess(DEFAULT_SIZE, DEFAULT_SIZE), upright=True)
