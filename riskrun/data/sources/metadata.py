"""Images that a table lists, with their targets, groups, splits, clusters and weights."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from riskrun.data.columns.roles import read_clusters, read_groups, read_weights
from riskrun.data.columns.table import Table
from riskrun.data.encoding.targets import describe_task, find_classes, read_targets
from riskrun.data.examples import SPLITS
from riskrun.data.given import SPLIT_WORDS, read_splits, warn_of_unused_split
from riskrun.data.images.decoding import SUFFIXES, ImageRef, subfolders
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.reading.reader import read_table
from riskrun.data.sources.image_source import Listing
from riskrun.errors import InputError, MissingData, listing
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.data import MetadataKeys
from riskrun.progress import log

#: The names under which a folder holds its own table.
TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
#: The column of paths in Hugging Face's layout, and in Waterbirds'.
_FILE_COLUMNS = ("file_name", "img_filename")


@dataclass
class Sheet:
    """A table with a row for each image, whose path is in the column ``file``.

    ``part`` is the split, if the table is all of one.
    """

    table: Table
    file: str
    refs: list[ImageRef]
    part: str | None = None

    def rows_of(self, names: np.ndarray) -> np.ndarray | None:
        """The row of each of these images, if it has them all."""
        row_of = {ref.name: row for row, ref in enumerate(self.refs)}
        return np.array([row_of[name] for name in names]) if row_of.keys() >= {*names} else None

    def described(self, keys: MetadataKeys, rows: np.ndarray) -> Metadata:
        without = [self.file, keys.target, keys.split, keys.cluster]
        return Metadata.by(TableRows.of(self.table, without, rows=rows))


def _file_column(table: Table, named: str | None) -> str:
    if named is not None:
        return table.find(named, "dataset.file")
    found = [column for name in _FILE_COLUMNS if (column := table.match(name))][:1]
    found = found or [
        name for name in table.columns if str(table.cells(name)[0]).lower().endswith(SUFFIXES)
    ]
    if len(found) != 1:
        raise InputError(
            f"Set dataset.file to the column of {table.path} that holds the images' paths: one of "
            f"{listing(found or table.columns, 50)}."
        )
    log.info("Column %r holds the images' paths (dataset.file overrules this).", found[0])
    return found[0]


def _below(folder: Path, cell: str) -> str | None:
    """A cell's path from ``folder``, with forward slashes. None if that has no such file."""
    path = PurePath(os.path.normpath(folder / cell.replace("\\", "/")))
    for base in (os.path.normpath(folder), folder.resolve()):
        if path.is_relative_to(base) and os.path.isfile(path):  # noqa: PTH113 (Path's may raise)
            return path.relative_to(base).as_posix()
    return None


def _refs(table: Table, column: str, folder: Path) -> list[ImageRef]:
    """Each row's image. Its path starts from ``folder``."""
    refs, first_row = [], dict[str, int]()
    for row, cell in enumerate(map(str, table.cells(column))):
        name = _below(folder, cell)
        if name is None:
            raise MissingData(
                f"{table.where(row, column)}: {cell[:200]!r} is no file below {folder}. Correct "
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


def _read_sheet(path: Path, root: Path, keys: MetadataKeys) -> Sheet:
    table = read_table(path, keys, asked=_FILE_COLUMNS)
    column = _file_column(table, keys.file)
    return Sheet(table, column, _refs(table, column, root))


def new_sheet(source: object, keys: PredictionKeys, spec: Mapping[str, Any]) -> Sheet | None:
    """The table that ``data=`` is or holds, for a run whose dataset has this configuration.

    Its paths start from its own folder if the first one does, and else from the run's root.
    """
    if not isinstance(source, Path):
        return None
    path = source if source.is_file() else keys.target and table_in(source)
    if not path:
        return None
    table = read_table(path, keys, asked=[spec.get("file") or "", *_FILE_COLUMNS])
    column = _file_column(table, table.match(spec.get("file") or ""))
    folder = path.parent
    if spec.get("root") and _below(folder, str(table.cells(column)[0])) is None:
        folder = Path(spec["root"])
    log.info("The paths in %s start from %s.", path, folder)
    return Sheet(table, column, _refs(table, column, folder))


def _sheets_of_splits(root: Path, keys: MetadataKeys) -> list[Sheet]:
    """Hugging Face's layout, in which each split's folder has its own table."""
    found: dict[str, Sheet] = {}
    for folder in subfolders(root):
        part, path = SPLIT_WORDS.get(folder.name.lower()), table_in(folder)
        if part is None or path is None or part in found:
            log.warning("%s is left out, as it is no split with a table of its own.", folder)
            continue
        sheet = _read_sheet(path, folder, keys)
        if part != "train" and keys.target and sheet.table.match(keys.target) is None:
            log.warning("%s has no column %r, so its images are left out.", path, keys.target)
            continue
        refs = [ref._replace(name=f"{folder.name}/{ref.name}") for ref in sheet.refs]
        found[part] = replace(sheet, refs=refs, part=part)
    return [found[part] for part in SPLITS if part in found]


def find_sheets(root: Path, keys: MetadataKeys) -> list[Sheet]:
    """The table that ``keys`` name, or else those that ``root`` holds."""
    if not root.is_dir():
        raise InputError(f"dataset.root={root} is a file. Give the folder that holds the images.")
    if path := keys.metadata or table_in(root):
        return [_read_sheet(path, root, keys)]
    if not any(table_in(sub) for sub in subfolders(root) if sub.name.lower() in SPLIT_WORDS):
        raise MissingData(
            f"These keys name columns, and {root} holds no {TABLE_NAMES[0]}. Set dataset.metadata "
            "to a table with a row for each image."
        )
    if keys.split is not None:
        raise InputError(f"The folders in {root} are the splits. Leave out dataset.split.")
    return _sheets_of_splits(root, keys)


def _classes(sheets: list[Sheet], target: str, task: str) -> list[str] | None:
    """Unlike a table's, whole numbers are classes however many there are."""
    first, *others = (sheet.table for sheet in sheets)
    if task == "auto":
        values = first.numbers(target).values
        task = "auto" if (np.nan_to_num(values) % 1).any() else "classification"
    later: list[Table | None] = [*others] if others else [None]
    found = [find_classes(first, target, task, other) for other in later]
    return max(found, key=lambda classes: len(classes or ()))


def _parts_by_folder(sheets: list[Sheet], refs: list[ImageRef]) -> dict[str, np.ndarray]:
    """The splits of images that all lie in folders such as ``train/`` and ``test/``."""
    tops = np.array([SPLIT_WORDS.get(ref.name.partition("/")[0].lower(), "") for ref in refs])
    if "" in tops or (len(set(tops)) == 1 and sheets[0].part is None):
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
    """``class`` stands for the target, as in a folder of classes, unless a column has that name."""
    names = [group] if isinstance(group, str) else group or []
    return [target if name == "class" and not table.match(name) else name for name in names]


def _listed(sheet: Sheet, keys: MetadataKeys, classes: list[str] | None) -> Listing:
    """A sheet's labelled images in the order of their names, so that the rows' has no effect."""
    table = sheet.table
    targets, known = read_targets(table, str(keys.target), classes)
    rows = np.array(sorted(known, key=lambda row: sheet.refs[row].name))
    found = Listing([sheet.refs[row] for row in rows], targets[rows], classes)
    found.described = sheet.described(keys, rows)
    if keys.weight is not None:
        found.weights = read_weights(table, table.find(keys.weight, "dataset.weight"), rows)[rows]
    if keys.group:
        names = group_columns(table, keys.group, str(keys.target))
        found.groups = read_groups(table, names, "dataset.group", keys.cuts)[rows]
    if keys.cluster is not None:
        clusters = read_clusters(table, keys.cluster, "dataset.cluster")[rows]
        lone = np.char.startswith(clusters, "(row ") & (sheet.part is not None)
        found.clusters = np.where(lone, np.char.add(clusters, f" of {sheet.part}"), clusters)
    if keys.split is not None:
        given = read_splits(table, keys.split, known)
        found.parts = {part: np.flatnonzero(np.isin(rows, own)) for part, own in given.items()}
    return found


def _joined(parts: list[Listing]) -> Listing:
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "weights", "groups", "clusters")
        if getattr(parts[0], name) is not None
    }
    refs = [ref for part in parts for ref in part.refs]
    described = Metadata.stacked([part.described or Metadata() for part in parts])
    return replace(parts[0], refs=refs, described=described, **columns)  # type: ignore[arg-type]


def list_by_metadata(root: Path, keys: MetadataKeys) -> Listing:
    sheets = find_sheets(root, keys)
    if not sheets:
        raise MissingData(f"No table in {root} has the column {keys.target!r}.")
    table = sheets[0].table
    if keys.target is None:
        raise InputError(f"Set dataset.target to one of: {listing(table.columns, 50)}.")
    target = table.find(keys.target, "dataset.target")
    classes = _classes(sheets, target, keys.task)
    for sheet in sheets:
        sheet.table.dialect.cuts = table.dialect.cuts
    found = _joined([_listed(sheet, keys, classes) for sheet in sheets])
    found.cuts = table.dialect.cuts
    if keys.split is None:
        found.parts = _parts_by_folder(sheets, found.refs)
        if not found.parts:
            warn_of_unused_split(table)
    log.info("%s, from %s images.", describe_task(table, target, classes), f"{len(found.refs):,}")
    return found
