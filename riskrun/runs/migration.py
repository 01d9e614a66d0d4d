"""The one place that knows the formats in which runs and sweeps were stored.

The ``current_*`` functions take a file's parsed content, and return what the current format would
hold. They work in memory, so opening a folder never changes it. A run that is killed while it is
being resumed can leave files of two formats, so each file is judged by its own content.

Formats 1 and 2 also read a user's files in other ways. Saved facts cannot replace those: new rows
still have to be parsed as the training rows were, an interrupted run has saved no ids, and a job
of a sweep that never started has not even an encoder. So the second half of this module keeps
those ways, as subclasses that override what has changed since. A migrated configuration selects
one by ``dataset.stored_format``, and a migrated preprocessing by ``reader``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from riskrun.data.examples import FITTED
from riskrun.data.images.decoding import ImageRef, Preprocess, subfolders
from riskrun.data.reading.reader import READERS, Reader
from riskrun.data.rules import RULES
from riskrun.data.sources.image_folder import FolderLayout, ImageFolder, named_exactly
from riskrun.data.sources.imagenet import ImageNetVal, by_class_folder, by_label_file, flat_images
from riskrun.data.sources.table_source import TableSource
from riskrun.errors import InputError
from riskrun.options import Options, key

T = TypeVar("T")
Saved = dict[str, Any]

FORMAT_VERSION = 4
#: The kinds of dataset whose files formats 1 and 2 read in their own ways.
_FILE_DATASETS = ("table", "image_folder", "imagenet_val")


def _version(saved: Saved, path: Path) -> int:
    """The format of a file that states it. One from a later release is refused."""
    if (version := int(saved["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this riskrun reads up to {FORMAT_VERSION}. "
            "Upgrade riskrun."
        )
    return version


def current_record(record: Saved, path: Path) -> Saved:
    """The content of ``run.json`` or ``sweep.json``, which was read from ``path``."""
    version = _version(record, path)
    if isinstance(jobs := record.get("jobs"), dict):
        jobs = {name: current_config(config) for name, config in jobs.items()}
        return {"data": {}} | record | {"jobs": jobs}  # format 1 has no hashes of the jobs' data
    if version == 1 and record.get("status") == "done":  # its runs could not stop early
        return {"last_epoch": record.get("epochs")} | record
    return record


def _current_dataset_keys(keys: Saved, prefix: str = "") -> Saved:
    """Replace ``rules``, by which formats 2 and 3 named the format whose way to read they used.

    Format 1 has no such key, and differs from the current format in having no ``folds`` either.
    """
    keys = dict(keys)
    rules = keys.pop(f"{prefix}rules", 3 if f"{prefix}folds" in keys else 1)
    return keys if rules == 3 else keys | {f"{prefix}stored_format": rules}


def current_config(config: Saved) -> Saved:
    """The content of ``config.yaml``."""
    dataset = config.get("dataset")
    if isinstance(dataset, dict) and dataset.get("kind") in _FILE_DATASETS:
        return config | {"dataset": _current_dataset_keys(dataset)}
    return config


def current_dataset(saved: Saved) -> Saved:
    """The content of ``dataset.json``."""
    splits, preprocessing = saved["splits"], saved["preprocessing"]
    if all("uncertified_reason" in split for split in splits.values()):
        return saved
    for split in splits.values():  # format 1 gives no reasons
        is_training = split["identity"] == splits.get("train", {}).get("identity")
        reason = split.pop("unearned", None)
        split["uncertified_reason"] = reason or (FITTED if is_training else None)
    rules = preprocessing.pop("rules", None)
    if "table" in preprocessing and rules != 3:
        rules = rules or (1 if "delimiter" in preprocessing else 2)
        preprocessing["reader"] = f"format_{rules}"
    if "images" in preprocessing:
        preprocessing["scales_depth"] = rules in (2, 3)
    return {"inherited_candidates": 0} | saved


def current_checkpoint(state: Saved, path: Path) -> Saved:
    """The content of ``checkpoint.pt``, which was read from ``path``."""
    if _version(state, path) == FORMAT_VERSION:
        return state
    identity, solver = state["identity"], state["stepper"]
    identity.setdefault("labels", None)
    if identity["settings"].get("dataset") in _FILE_DATASETS:
        identity["settings"] = _current_dataset_keys(identity["settings"], "dataset.")
    if "members" in solver:  # a blend that format 2 began ends with the members of that release
        solver.setdefault("as_released", True)
    else:
        solver.setdefault("step", 0)
    if "update" in solver:  # format 1 measured every risk in the loss's own unit
        solver.setdefault("unit", None)
    return state


def stored_class(known: type[T], spec: Mapping[str, Any]) -> type[T]:
    """The class that loads the dataset ``spec``, whose kind is that of the class ``known``."""
    return _OLD_SOURCES.get((known, spec.get("stored_format")), known)


def resumed_source(config: Saved, data: Any) -> Any:
    """``data``, which was passed in Python, as the run with this configuration reads it."""
    spec = config.get("dataset", {})
    if (stored := stored_class(type(data), spec)) is type(data):
        return data
    return stored(**data.plain(), stored_format=spec["stored_format"])


with_rules_of = resumed_source  # SHIM


# How formats 1 and 2 read tables


class _Reader2(Reader):
    name, rules = "format_2", RULES[2]


class _Reader1(Reader):
    name, rules = "format_1", RULES[1]


READERS.update({reader.name: reader for reader in (_Reader1(), _Reader2())})


# How formats 1 and 2 found images


class _FolderLayout2(FolderLayout):
    def class_roots(self, parts: dict[str, Path]) -> dict[str, Path]:
        """``test/test/`` is entered only if the training classes lie a level down too."""
        roots = super().class_roots(parts)
        return parts if roots["train"] == parts["train"] else roots


class _FolderLayout1(_FolderLayout2):
    def split_folders(self, top: list[Path]) -> dict[str, Path]:
        """``train_set`` and ``seg_test`` name no splits."""
        return named_exactly(top)

    def class_folders(self, root: Path) -> list[Path]:
        """In the system's order of paths, which ignores case on Windows."""
        return sorted(subfolders(root))


# The datasets of formats 1 and 2


@dataclass(kw_only=True)
class _Stored(Options):
    """Keeps the format among a dataset's keys, so that a resumed run saves it again."""

    stored_format: Literal[1, 2] = key(1, "the format of the folder that this run began in")


@dataclass(kw_only=True)
class _TableSource2(TableSource, _Stored):
    reader = _Reader2()


@dataclass(kw_only=True)
class _TableSource1(TableSource, _Stored):
    reader = _Reader1()


@dataclass(kw_only=True)
class _ImageFolder2(ImageFolder, _Stored):
    layout: ClassVar[FolderLayout] = _FolderLayout2()


@dataclass(kw_only=True)
class _ImageFolder1(ImageFolder, _Stored):
    layout: ClassVar[FolderLayout] = _FolderLayout1()
    scales_depth: ClassVar[bool] = False

    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        """A pretrained model's own way to squash or pad an image is not followed."""
        return replace(super().adapt(preprocess), fit="center")


@dataclass(kw_only=True)
class _ImageNetVal2(ImageNetVal, _Stored):
    """Format 2 found ImageNet's images as the current format does."""


@dataclass(kw_only=True)
class _ImageNetVal1(ImageNetVal, _Stored):
    """Takes the first class folders that it finds, even those of the training images."""

    scales_depth: ClassVar[bool] = False

    def skips(self, folder: Path) -> bool:
        return False

    def labelled(self, root: Path, folders: list[Path]) -> list[tuple[ImageRef, str]]:
        return by_class_folder(folders) or by_label_file(flat_images(folders), folders)

    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        return replace(super().adapt(preprocess), fit="center")


_OLD_SOURCES: dict[tuple[type, Any], Any] = {
    (TableSource, 1): _TableSource1,
    (TableSource, 2): _TableSource2,
    (ImageFolder, 1): _ImageFolder1,
    (ImageFolder, 2): _ImageFolder2,
    (ImageNetVal, 1): _ImageNetVal1,
    (ImageNetVal, 2): _ImageNetVal2,
}
