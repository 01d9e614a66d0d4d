"""A user's images: a folder per class, with or without train, val and test folders above."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from riskrun.data.images.decoding import (
    SUFFIXES,
    ImageRef,
    Preprocess,
    is_hidden,
    list_images,
    subfolders,
)
from riskrun.data.rules import CURRENT, RULES, Rules
from riskrun.data.sources.image_source import ImageSource, Listing
from riskrun.data.split import SPLITS
from riskrun.errors import InputError, MissingData, listing
from riskrun.progress import log

_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PARTS |= {"val": "val", "valid": "val", "validation": "val"}
_FILLER = re.compile(r"(data)?set|data|images?|imgs?|split|seg|dir|folder")
_UNLABELLED = re.compile(r"unknown|unlabell?ed|images|test|all", re.IGNORECASE)

#: The side of the images, for a model that has no preprocessing of its own.
DEFAULT_SIZE = 64


def _part_named(folder: Path) -> str | None:
    """The split that a name such as ``train_set``, ``seg_test`` or ``Val2017`` stands for."""
    words = re.findall(r"[a-z]+", _FILLER.sub(" ", folder.name.lower()))
    return _PARTS.get(words[0]) if len(words) == 1 and subfolders(folder) else None


def _unwrapped(folder: Path) -> Path:
    """Unpacking ``train.zip`` leaves ``train/train/``, and some archives add ``images/``."""
    while len(inner := subfolders(folder)) == 1 and _is_wrapper(inner[0]) and not _loose(folder):
        folder = inner[0]
    return folder


def _is_wrapper(folder: Path) -> bool:
    """Whether it holds folders and no images, and is named as its parent or as a split is."""
    name = folder.name.lower()
    is_named_so = (
        name == folder.parent.name.lower() or _FILLER.fullmatch(name) or _part_named(folder)
    )
    return bool(is_named_so and subfolders(folder) and not _loose(folder))


def _is_unlabelled(folder: Path) -> bool:
    return bool(_UNLABELLED.fullmatch(folder.name)) or folder.name == folder.parent.name


def _loose(folder: Path) -> list[Path]:
    """The images that stand in the folder itself."""
    files = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES)
    return [file for file in files if file.is_file() and not is_hidden(file.name)]


def _find_parts(root: Path, rules: Rules) -> dict[str, Path]:
    """Each split's folder. Without a training folder, ``root`` holds the classes."""
    top = subfolders(root)
    parts = {_PARTS[folder.name.lower()]: folder for folder in top if folder.name.lower() in _PARTS}
    if rules.weighs_folders:
        loose = [(part, folder) for folder in top if (part := _part_named(folder))]
        if len(dict(loose)) == len(loose) > 1:
            parts = dict(loose) | parts
        if list(parts) == ["train"] and len(top) > 1 and not subfolders(parts["train"]):
            parts = {}  # trains are a class, beside cars
    if "train" not in parts:
        if len(top) == 1 and len(subfolders(top[0])) > 1 and not _loose(root) + _loose(top[0]):
            log.info("%s holds only the folder %s, so that is read.", root, top[0].name)
            return _find_parts(top[0], rules)
        inner = _unwrapped(root)
        return {"train": root} if inner == root else _find_parts(inner, rules)
    if others := [folder.name for folder in top if folder not in parts.values()]:
        log.warning("Folders beside the training folder are left out: %s.", listing(others))
    classes = {folder.name for folder in subfolders(_unwrapped(parts["train"]))}
    for part, folder in list(parts.items()):
        is_a_class = any(sub.name in classes for sub in subfolders(folder))
        wrapped = _unwrapped(folder)
        if part == "train" or (not is_a_class and classes & {x.name for x in subfolders(wrapped)}):
            parts[part] = folder = wrapped
        names = [sub.name for sub in subfolders(folder)]
        is_flat = all(name not in classes and _is_unlabelled(folder / name) for name in names)
        if part != "train" and classes and is_flat and list_images(folder, root):
            log.warning(
                "The images in %s are not in class folders, so they are left out. To label them "
                "after training, use riskrun predict.",
                parts.pop(part),
            )
    return parts


def find_classes(root: Path, rules: Rules = CURRENT) -> Listing:
    """The images under ``root``. Class numbers follow the training folders' sorted names."""
    if not root.is_dir():
        raise InputError(f"dataset.root={root} is a file. Unpack it, and give the folder.")
    parts = _find_parts(root, rules)
    if "val" in parts and "test" not in parts:
        log.info("%s is the test split, as there is no test folder.", parts["val"])
        parts["test"] = parts.pop("val")

    folders_in = subfolders if rules.weighs_folders else lambda part: sorted(subfolders(part))
    classes = [folder.name for folder in folders_in(parts["train"])]
    if len(classes) < 2:
        raise MissingData(
            f"{parts['train']} has {len(classes)} class folder(s), and at least two are needed. "
            "Set dataset.root to a folder laid out as ROOT/cat/1.jpg or ROOT/train/cat/1.jpg."
        )
    inner = {tuple(sub.name for sub in subfolders(parts["train"] / name)) for name in classes}
    if parts["train"] == root and len(inner) == 1 and len(next(iter(inner))) > 1:
        raise InputError(
            f"{listing(classes)} under {root} hold the same folders, so they look like splits, not "
            "classes. Name them train, val and test; if they are classes, move them into train/."
        )
    refs: list[ImageRef] = []
    labels, rows = [], {}
    for part in sorted(parts, key=SPLITS.index):
        start = len(refs)
        if loose := _loose(parts[part]):
            raise InputError(f"The image {loose[0]} has no class. Move it into a class's folder.")
        for folder in folders_in(parts[part]):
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
class ImageFolder(ImageSource):
    """``test_fraction`` applies only when there is no test or val folder."""

    def find(self, root: Path) -> Listing:
        found = find_classes(root, RULES[self.rules])
        log.info(
            "%d images in %d classes: %s.",
            len(found.refs),
            len(found.classes),
            listing(found.classes, 10),
        )
        return found

    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        return replace(preprocess or Preprocess(DEFAULT_SIZE, DEFAULT_SIZE), upright=True)
