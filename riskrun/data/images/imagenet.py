"""ImageNet's validation set, in its common folder layouts."""

import io
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riskrun.data.images.decoding import (
    SUFFIXES,
    ImageRef,
    ImageTransform,
    is_hidden,
    list_images,
    subfolders,
)
from riskrun.data.images.source import ImageSource, Listing
from riskrun.data.keys import ImageNetKeys
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.unpacking import read_from_tar
from riskrun.data.task import wordnet_ids
from riskrun.errors import InputError, MissingData, explained
from riskrun.progress import log

GROUND_TRUTH, META, KAGGLE = (
    "ILSVRC2012_validation_ground_truth.txt",
    "meta.mat",
    "LOC_val_solution.csv",
)
_WNID = re.compile(r"n\d{8}")
_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})", re.IGNORECASE)
#: A training image is named after its class.
_TRAINING_IMAGE = re.compile(r"n\d{8}_\d+\.")
_OTHER_PART = re.compile(r"train|(^|[^a-z])test", re.IGNORECASE)
_VAL = re.compile(r"(^|[^a-z])val", re.IGNORECASE)
TRAINED_ON = "these are ImageNet's training images, which pretrained models were fitted to"
_HOW = (
    "Get ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz from image-net.org, put both in "
    "one folder, and set dataset.root to it. WordNet-id folders, a flat folder with the devkit, "
    f"and Kaggle's layout with {KAGGLE} also work."
)


def _walk(root: Path, skips: Callable[[Path], bool]) -> Iterator[Path]:
    """Five levels of folders from the top down, without those of the training or test images."""
    level = [root]
    for _ in range(5):
        yield from level
        level = [
            folder
            for parent in level
            for folder in subfolders(parent)
            if folder.name.lower() not in ("train", "test", "annotations")
            and not _WNID.fullmatch(folder.name)
            and not skips(folder)
        ]


def _tar_images(path: Path) -> list[ImageRef]:
    damage = explained(tarfile.TarError, f"{path} is damaged", "Download it again.")
    with damage, tarfile.open(path, "r:") as archive:
        members = [m for m in archive if m.isfile() and not is_hidden(Path(m.name).name)]
        end = archive.offset
    if path.stat().st_size < end + tarfile.BLOCKSIZE:  # a whole tar file ends with empty blocks
        raise InputError(f"{path} is truncated. Download it again.")
    images = [m for m in members if m.name.lower().endswith(SUFFIXES)]
    return [ImageRef(Path(m.name).name, str(path), m.offset_data, m.size) for m in images]


def flat_images(folders: list[Path]) -> list[ImageRef]:
    for folder in folders:
        found = [p for p in folder.iterdir() if _IMAGE.match(p.name)]
        if images := [ImageRef(p.name, str(p)) for p in found if p.suffix.lower() in SUFFIXES]:
            return images
    archives = [path for folder in folders for path in sorted(folder.glob("*img_val*.tar"))]
    return _tar_images(archives[0]) if archives else []


def _devkit(folders: list[Path]) -> dict[str, bytes]:
    """The contents of the devkit's two label files, unpacked or from its archive."""
    names = (GROUND_TRUTH, META)
    found = {n: (f / n).read_bytes() for n in names for f in folders if (f / n).is_file()}
    archives = [path for folder in folders for path in folder.glob("*devkit_t12*.tar*")]
    if len(found) < 2 and archives:
        members = read_from_tar(archives[0], lambda member: member.name in names)
        found |= {member.name: content for member, content in members.items()}
    return found


def _wnid_by_number(folders: list[Path]) -> dict[int, str]:
    """Each validation image's WordNet id. The devkit's own ids are not class indices."""
    for path in (folder / KAGGLE for folder in folders):
        if path.is_file():
            table = read_table(path)
            names, boxes = (
                table.text(table.find(n, KAGGLE)) for n in ("ImageId", "PredictionString")
            )
            matches = zip(map(_IMAGE.match, names), boxes, strict=True)
            return {int(match[1]): box[:9] for match, box in matches if match}
    if len(devkit := _devkit(folders)) < 2:
        raise MissingData(
            f"The images under {folders[0]} have no labels: found neither {KAGGLE} nor the "
            f"devkit's {GROUND_TRUTH} and {META}. {_HOW}"
        )
    from scipy.io import loadmat

    # loadmat raises many kinds of error.
    with explained(Exception, f"The devkit under {folders[0]} is damaged", "Download it again."):
        synsets = loadmat(io.BytesIO(devkit[META]), squeeze_me=True)["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        truth = devkit[GROUND_TRUTH].decode("utf-8-sig").split()
        return {number: wnids[int(label)] for number, label in enumerate(truth, start=1)}


@dataclass(kw_only=True)
class ImageNetVal(ImageNetKeys, ImageSource):
    """The images come in the order of their names, whatever the layout."""

    def listing(self) -> Listing:
        if self.root is None:
            raise MissingData(f"ImageNet cannot be downloaded automatically. {_HOW}")
        return super().listing()

    def skips(self, folder: Path) -> bool:
        """Whether the folder has only training or test images, as ``ILSVRC2012_img_train`` does."""
        if not _OTHER_PART.search(folder.name) or _VAL.search(folder.name):
            return False
        return not any(_VAL.search(inner.name) for inner in folder.iterdir())

    def labelled(self, root: Path, folders: list[Path]) -> list[tuple[ImageRef, str]]:
        """The validation images in ``folders``, or in the archive ``root``, with their classes."""
        if root.is_file() and root.suffix == ".tar" and "devkit" not in root.name:
            return by_label_file(_tar_images(root), folders)
        found = by_class_folder(folders)
        if not found or _from_training(found):
            return by_label_file(flat_images(folders), folders) or found
        return found

    def find(self, root: Path) -> Listing:
        folders = list(_walk(root if root.is_dir() else root.parent, self.skips))
        if not (labelled := self.labelled(root, folders)):
            raise MissingData(f"Found no ImageNet validation images under {root}. {_HOW}")
        labelled.sort()
        index = {wnid: position for position, wnid in enumerate(wordnet_ids())}
        for ref, wnid in labelled:
            if wnid not in index:
                cause = f"{wnid} is not one of the 1,000 classes" if wnid else "it has no label"
                raise InputError(f"Cannot use {ref.name} from {ref.path}: {cause}.")
        labels = np.array([index[wnid] for _, wnid in labelled])
        found = Listing([ref for ref, _ in labelled], labels, wordnet_ids())
        if trained_on := _from_training(labelled):
            log.warning(
                "%s of the images under %s are named as ImageNet's training images are, so "
                "pretrained models have seen them.",
                f"{trained_on:,}",
                root,
            )
            found.uncertified_reason = TRAINED_ON
        return found

    def adapt(self, preprocess: ImageTransform | None) -> ImageTransform:
        return preprocess or ImageTransform()


def _from_training(labelled: list[tuple[ImageRef, str]]) -> int:
    """How many of the images are named as ImageNet's training images are."""
    return sum(bool(_TRAINING_IMAGE.match(ref.name)) for ref, _ in labelled)


def by_class_folder(folders: list[Path]) -> list[tuple[ImageRef, str]]:
    for folder in sorted(folders, key=lambda folder: "val" not in folder.name.lower()):
        classes = [c for c in subfolders(folder) if _WNID.fullmatch(c.name)]
        if labelled := [(ref, c.name) for c in classes for ref in list_images(c, c)]:
            for loose in folder.glob("ILSVRC2012_val_*.JPEG"):
                raise InputError(f"{loose} is outside the class folders. Move it into its own.")
            return labelled
    return []


def by_label_file(refs: list[ImageRef], folders: list[Path]) -> list[tuple[ImageRef, str]]:
    wnids = _wnid_by_number(folders) if refs else {}
    numbers = (int(match[1]) if (match := _IMAGE.match(ref.name)) else 0 for ref in refs)
    return [(ref, wnids.get(number, "")) for ref, number in zip(refs, numbers, strict=True)]
