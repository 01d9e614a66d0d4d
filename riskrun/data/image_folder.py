"""A user's images: a folder per class, with or without train, val and test folders above."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from riskrun.data.image_source import ImageSource, Listing
from riskrun.data.images import SUFFIXES, ImageRef, Preprocess, is_hidden, list_images, subfolders
from riskrun.data.split import SPLITS
from riskrun.errors import InputError, MissingData, listing
from riskrun.progress import log

_PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PARTS |= {"val": "val", "valid": "val", "validation": "val"}

#: The side of the images, for a model that has no preprocessing of its own.
DEFAULT_SIZE = 64


def find_classes(root: Path) -> Listing:
    """The images under ``root``. Class numbers follow the training folders' sorted names."""
    if not root.is_dir():
        raise InputError(f"dataset.root={root} is a file. Unpack it, and give the folder.")
    top = subfolders(root)
    parts = {_PARTS[folder.name.lower()]: folder for folder in top if folder.name.lower() in _PARTS}
    if "train" not in parts:
        parts = {"train": root}
    elif others := [folder.name for folder in top if folder not in parts.values()]:
        log.warning("Folders beside the training folder are left out: %s.", listing(others))
    if "val" in parts and "test" not in parts:
        log.info("%s is the test split, as there is no test folder.", parts["val"])
        parts["test"] = parts.pop("val")

    classes = [folder.name for folder in subfolders(parts["train"])]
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
        for file in parts[part].iterdir():
            if file.suffix.lower() in SUFFIXES and file.is_file() and not is_hidden(file.name):
                raise InputError(f"The image {file} has no class. Move it into a class's folder.")
        for folder in subfolders(parts[part]):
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
        found = find_classes(root)
        log.info(
            "%d images in %d classes: %s.",
            len(found.refs),
            len(found.classes),
            listing(found.classes, 10),
        )
        return found

    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        return replace(preprocess or Preprocess(DEFAULT_SIZE, DEFAULT_SIZE), upright=True)
