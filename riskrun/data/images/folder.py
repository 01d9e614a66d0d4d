"""``dataset=image_folder``: a user's images, labelled by a table or by their folders.

A table has a row for each image, with its target and any group, split, cluster or weight. Without
one, there is a folder for each class, perhaps below ``train``, ``val`` and ``test``.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, ClassVar

import numpy as np

from riskrun.data.examples import SPLITS
from riskrun.data.images.decoding import (
    SUFFIXES,
    ImageRef,
    ImageTransform,
    is_hidden,
    list_images,
    subfolders,
)
from riskrun.data.images.source import ImageSource, Listing
from riskrun.data.keys import MetadataKeys, ReadKeys
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.tables.reader import TableReader, read_table
from riskrun.data.tables.roles import (
    SPLIT_WORDS,
    describe_task,
    find_classes,
    read_roles,
    read_splits,
    read_targets,
)
from riskrun.data.tables.structure import infer_keys
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, MissingData, listing
from riskrun.progress import log

#: The names under which a folder holds its own table.
TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
#: The column of paths in Hugging Face's layout, and in Waterbirds'.
_FILE_COLUMNS = ("file_name", "img_filename")


@dataclass
class ImageTable:
    """A table with a row for each image, whose path is in the column ``file``.

    ``part`` names the split, if all the table's rows belong to one.
    """

    table: Table
    file: str
    refs: list[ImageRef]
    part: str | None = None

    def rows_of(self, names: np.ndarray) -> np.ndarray | None:
        """The row of each of these images, if it has them all."""
        row_of = {ref.name: row for row, ref in enumerate(self.refs)}
        return np.array([row_of[name] for name in names]) if row_of.keys() >= {*names} else None

    def metadata(self, keys: MetadataKeys, rows: np.ndarray) -> Metadata:
        without = [self.file, keys.target, keys.split, keys.cluster]
        return Metadata.by(TableRows.of(self.table, without, rows=rows))


def _file_column(table: Table, named: str | None, folder: Path) -> str:
    if named is not None:
        return table.find(named, "dataset.file")
    found = [column for name in _FILE_COLUMNS if (column := table.match(name))][:1]
    found = found or [
        name for name in table.columns if str(table.cells(name)[0]).lower().endswith(SUFFIXES)
    ]
    found = found or [x for x in table.columns if _Finder(folder)(str(table.cells(x)[0]))]
    if len(found) != 1:
        raise InputError(
            f"Set dataset.file to the column of {table.path} that holds the images' paths: one of "
            f"{listing(found or table.columns, 50)}."
        )
    log.info("Column %r holds the images' paths (dataset.file overrules this).", found[0])
    return found[0]


def _below(folder: Path, cell: str) -> str | None:
    """A cell's path relative to ``folder``, with forward slashes. None if no such file exists."""
    path = PurePath(os.path.normpath(folder / cell.replace("\\", "/")))
    for base in (os.path.normpath(folder), folder.resolve()):
        if path.is_relative_to(base) and os.path.isfile(path):  # noqa: PTH113 (Path's may raise)
            return path.relative_to(base).as_posix()
    return None


class _Finder:
    """Finds the images below a folder by their paths, whose endings may be left out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_stem: dict[Path, dict[str, list[str]]] = {}

    def __call__(self, cell: str) -> list[str]:
        """The paths from the folder of the files that a cell could mean."""
        if name := _below(self._folder, cell):
            return [name]
        parent, _, stem = cell.replace("\\", "/").rpartition("/")
        if (folder := self._folder / parent) not in self._by_stem:
            by_stem = self._by_stem.setdefault(folder, {})
            for file in _images_directly_in(folder) if os.path.isdir(folder) else ():  # noqa: PTH112
                by_stem.setdefault(file.stem, []).append(file.suffix)
        suffixes = sorted(self._by_stem[folder].get(stem, ()))
        return [name for suffix in suffixes if (name := _below(self._folder, cell + suffix))]


def _refs(table: Table, column: str, folder: Path) -> list[ImageRef]:
    """Each row's image. Its path is relative to ``folder``."""
    refs, first_row, find = [], dict[str, int](), _Finder(folder)
    for row, cell in enumerate(map(str, table.cells(column))):
        if len(names := find(cell)) > 1:
            raise InputError(
                f"{table.where(row, column)}: {cell!r} could be {' or '.join(names)}. Write the "
                "name with its ending."
            )
        if (name := next(iter(names), None)) is None:
            raise MissingData(
                f"{table.where(row, column)}: {cell[:200]!r} is not a file under {folder}. Correct "
                "or remove the row, or set dataset.root to the folder that the paths start from."
            )
        if first_row.setdefault(name, row) != row:
            raise InputError(
                f"{table.where(row, column)}: {name} is in row {first_row[name] + 1} too. Give "
                "each image one row."
            )
        refs.append(ImageRef(name, str(folder / name)))
    return refs


def table_in(folder: Path) -> Path | None:
    return next((folder / name for name in TABLE_NAMES if (folder / name).is_file()), None)


def _read_image_table(path: Path, root: Path, keys: MetadataKeys) -> ImageTable:
    table = getattr(keys, "reader", TableReader()).read(path, keys, _FILE_COLUMNS)
    column = _file_column(table, keys.file, root)
    return ImageTable(table, column, _refs(table, column, root))


def new_image_table(
    source: object, keys: ReadKeys, target: str | None, spec: Mapping[str, Any]
) -> ImageTable | None:
    """The table of new images that ``data=`` names or contains, for a run of the dataset ``spec``.

    A folder's table is used only if there is a ``target`` column to look for. Its paths are
    relative to its own folder if the first image is there, and otherwise to the run's root.
    """
    if not isinstance(source, Path):
        return None
    path = source if source.is_file() else target and table_in(source)
    if not path:
        return None
    table = read_table(path, keys, asked=[spec.get("file") or "", *_FILE_COLUMNS])
    folder = path.parent
    column = _file_column(
        table, table.match(spec.get("file") or ""), Path(spec.get("root") or folder)
    )
    if spec.get("root") and not _Finder(folder)(str(table.cells(column)[0])):
        folder = Path(spec["root"])
    log.info("The paths in %s start from %s.", path, folder)
    return ImageTable(table, column, _refs(table, column, folder))


def _tables_of_splits(root: Path, keys: MetadataKeys) -> list[ImageTable]:
    """Hugging Face's layout, in which each split's folder has its own table."""
    found: dict[str, ImageTable] = {}
    for folder in subfolders(root):
        part, path = SPLIT_WORDS.get(folder.name.lower()), table_in(folder)
        if part is None or path is None or part in found:
            log.warning("%s is left out, as it is not a split with its own table.", folder)
            continue
        listed = _read_image_table(path, folder, keys)
        if part != "train" and keys.target and listed.table.match(keys.target) is None:
            log.warning("%s has no column %r, so its images are left out.", path, keys.target)
            continue
        refs = [ref._replace(name=f"{folder.name}/{ref.name}") for ref in listed.refs]
        found[part] = replace(listed, refs=refs, part=part)
    return [found[part] for part in SPLITS if part in found]


def find_image_tables(root: Path, keys: MetadataKeys) -> list[ImageTable]:
    """The table that ``keys`` name, or else those that ``root`` holds."""
    if not root.is_dir():
        raise InputError(f"dataset.root={root} is a file. Give the folder that holds the images.")
    if path := keys.metadata or table_in(root):
        return [_read_image_table(path, root, keys)]
    if not any(table_in(sub) for sub in subfolders(root) if sub.name.lower() in SPLIT_WORDS):
        raise MissingData(
            f"These keys name columns, and {root} holds no {TABLE_NAMES[0]}. Set dataset.metadata "
            "to a table with a row for each image."
        )
    if keys.split is not None:
        raise InputError(f"The folders in {root} are the splits. Leave out dataset.split.")
    return _tables_of_splits(root, keys)


def _classes(tables: list[ImageTable], target: str, task: str) -> list[str] | None:
    """The classes, or None for a regression. For images, whole numbers are always classes."""
    first, *others = (listed.table for listed in tables)
    if task == "auto":
        values = first.numbers(target).values
        task = "auto" if (np.nan_to_num(values) % 1).any() else "classification"
    later: list[Table | None] = [*others] if others else [None]
    found = [find_classes(first, target, task, other) for other in later]
    return max(found, key=lambda classes: len(classes or ()))


def _parts_by_folder(tables: list[ImageTable], refs: list[ImageRef]) -> dict[str, np.ndarray]:
    """The splits of images that all lie in folders such as ``train/`` and ``test/``."""
    tops = np.array([SPLIT_WORDS.get(ref.name.partition("/")[0].lower(), "") for ref in refs])
    if "" in tops or (len(set(tops)) == 1 and tables[0].part is None):
        return {}
    parts = {part: np.flatnonzero(tops == part) for part in SPLITS if part in tops}
    if "val" in parts and "test" not in parts:
        log.info("The val folder is the test split, as there is no test folder.")
        parts["test"] = parts.pop("val")
    log.info(
        "The folders split the images: %s.", listing(f"{len(v):,} {k}" for k, v in parts.items())
    )
    return parts


def group_columns(table: Table, group: str | list[str] | None, target: str) -> list[str]:
    """The columns that ``group`` names.

    ``class`` means the target, unless a column has that name.
    """
    names = [group] if isinstance(group, str) else group or []
    return [target if name == "class" and not table.match(name) else name for name in names]


def _listing_of(listed: ImageTable, keys: MetadataKeys, classes: list[str] | None) -> Listing:
    """A table's labelled images, sorted by name so that the order of its rows has no effect."""
    table = listed.table
    targets, known = read_targets(table, str(keys.target), classes)
    rows = np.array(sorted(known, key=lambda row: listed.refs[row].name))
    found = Listing([listed.refs[row] for row in rows], targets[rows], classes)
    found.metadata = listed.metadata(keys, rows)
    keys = replace(keys, group=group_columns(table, keys.group, str(keys.target)))
    found.roles = {role: values[rows] for role, values in read_roles(table, keys, rows).items()}
    if listed.part and (clusters := found.roles.get("clusters")) is not None:
        is_lone = np.char.startswith(clusters, "(row ")  # each table numbers its own rows
        found.roles["clusters"] = np.where(is_lone, clusters + f" of {listed.part}", clusters)
    if keys.split is not None:
        given = read_splits(table, keys.split, known)
        found.parts = {part: np.flatnonzero(np.isin(rows, own)) for part, own in given.items()}
    return found


def _joined(parts: list[Listing]) -> Listing:
    refs = [ref for part in parts for ref in part.refs]
    labels = np.concatenate([part.labels for part in parts])
    roles = {role: np.concatenate([part.roles[role] for part in parts]) for role in parts[0].roles}
    metadata = Metadata.stacked([part.metadata or Metadata() for part in parts])
    return replace(parts[0], refs=refs, labels=labels, roles=roles, metadata=metadata)


def list_by_metadata(root: Path, keys: MetadataKeys) -> Listing:
    tables = find_image_tables(root, keys)
    if not tables:
        raise MissingData(f"No table in {root} has the column {keys.target!r}.")
    table = tables[0].table
    if keys.target is None:
        raise InputError(f"Set dataset.target to one of: {listing(table.columns, 50)}.")
    target = table.find(keys.target, "dataset.target")
    classes = _classes(tables, target, keys.task)
    for listed in tables:
        listed.table.dialect.cuts = table.dialect.cuts
    tops = {SPLIT_WORDS.get(ref.name.partition("/")[0].lower()) for ref in tables[0].refs}
    is_split = tables[0].part is not None or (None not in tops and len(tops) > 1)
    partial = [name for name in table.columns if not all(x.table.match(name) for x in tables)]
    inferred = infer_keys(table, keys, [tables[0].file, *partial], is_split=is_split)
    keys = replace(keys, **inferred)
    found = _joined([_listing_of(listed, keys, classes) for listed in tables])
    saved = {"cuts": table.dialect.cuts, "inferred": inferred, "target": keys.target}
    found.saved = {key: value for key, value in saved.items() if value}
    found.has_split_column = keys.split is not None
    if keys.split is None:
        found.parts = _parts_by_folder(tables, found.refs)
    log.info("%s, from %s images.", describe_task(table, target, classes), f"{len(found.refs):,}")
    return found


_FILLER = re.compile(r"(data)?set|data|images?|imgs?|split|seg|dir|folder")
_UNLABELLED = re.compile(r"unknown|unlabell?ed|images|test|all", re.IGNORECASE)

#: The side of the images, for a model that has no preprocessing of its own.
DEFAULT_SIZE = 64


def _part_named(folder: Path) -> str | None:
    """The split that a name such as ``train_set``, ``seg_test`` or ``Val2017`` means."""
    words = re.findall(r"[a-z]+", _FILLER.sub(" ", folder.name.lower()))
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 and subfolders(folder) else None


def _unwrapped(folder: Path) -> Path:
    """Descend through needless wrappers, such as the ``train/train/`` that unzipping leaves."""
    while len(inner := subfolders(folder)) == 1 and subfolders(inner[0]):
        leads_back = folder.resolve().is_relative_to(inner[0].resolve())
        if _images_directly_in(folder) or _images_directly_in(inner[0]) or leads_back:
            break
        folder = inner[0]
    return folder


def _is_unlabelled(folder: Path) -> bool:
    return bool(_UNLABELLED.fullmatch(folder.name)) or folder.name == folder.parent.name


def _images_directly_in(folder: Path) -> list[Path]:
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
            return {}  # here "train" is a class, like "car"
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


def list_by_folders(root: Path, layout: FolderLayout) -> Listing:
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
    hint = f" To use {table}, name its column of targets in dataset.target." if table else ""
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
        if loose := _images_directly_in(parts[part]):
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
        if self.task == "regression" and not self.names_columns:
            raise InputError("dataset.task=regression needs values. Give them in dataset.metadata.")

    def find(self, root: Path) -> Listing:
        if self.names_columns:
            return list_by_metadata(root, self)
        found = list_by_folders(root, self.layout)
        classes = found.classes or []
        log.info(
            "%d images in %d classes: %s.", len(found.refs), len(classes), listing(classes, 10)
        )
        return found

    def adapt(self, preprocess: ImageTransform | None) -> ImageTransform:
        return replace(preprocess or ImageTransform(DEFAULT_SIZE, DEFAULT_SIZE), upright=True)
