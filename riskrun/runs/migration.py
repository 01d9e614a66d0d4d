"""The one place that knows the formats in which runs and sweeps were stored.

The ``current_*`` functions take a file's parsed content, and return what the current format would
hold. They work in memory, so opening a folder never changes it. A run that is killed while it is
being resumed can leave files of two formats, so each file is judged by its own content.

Formats 1 to 3 also read a user's files in other ways. Saved facts cannot replace those: new rows
still have to be parsed as the training rows were, an interrupted run has saved no ids, and a job
of a sweep that never started has not even an encoder. So the second half of this module keeps
those ways, as subclasses that override what has changed since. A migrated configuration selects
one by ``dataset.stored_format``, and a migrated preprocessing by ``reader``.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from riskrun.data.examples import FITTED
from riskrun.data.images.decoding import ImageRef, ImageTransform, subfolders
from riskrun.data.images.folder import FolderLayout, ImageFolder, named_exactly
from riskrun.data.images.imagenet import ImageNetVal, by_class_folder, by_label_file, flat_images
from riskrun.data.keys import ColumnKeys, ReadKeys
from riskrun.data.tables.cells import Columns, Factorized, is_padded, label_numbers
from riskrun.data.tables.delimited import most_regular_delimiter
from riskrun.data.tables.dialect import Dialect
from riskrun.data.tables.familiar import round_range
from riskrun.data.tables.header import HeaderVerdict, is_all_decimals
from riskrun.data.tables.labels import (
    KnownLabels,
    Spellings,
    counts_from_start,
    float_key,
    fold_case,
    is_counter,
    is_named_as_id_or_index,
    is_text_id,
)
from riskrun.data.tables.layout import Layout, closing_rows, count_titles, usually_filled
from riskrun.data.tables.numbers import match_number, parse_numbers, to_number
from riskrun.data.tables.reader import READERS, TableReader
from riskrun.data.tables.rows import SAMPLE, RawRows, Row
from riskrun.data.tables.source import TableSource
from riskrun.data.tables.table import Kind, Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, MissingData
from riskrun.models.backbones import BackboneLoader, TextHubLoader
from riskrun.models.embeddings import Embedder, Normalise, Recipe, named_poolings
from riskrun.models.tokeniser import Tokeniser
from riskrun.options import Options, key
from riskrun.runs.targets import is_unknown_special

T = TypeVar("T")
Saved = dict[str, Any]

FORMAT_VERSION = 4
#: The kinds of dataset whose files formats 1 to 3 read in their own ways.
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
    if version < 4 and record.get("backbone"):
        record = record | {"backbone": record["backbone"] | _TextLoader3.marks}
    if version == 1 and record.get("status") == "done":  # its runs could not stop early
        return {"last_epoch": record.get("epochs")} | record
    return record


def _current_dataset_keys(keys: Saved, prefix: str = "") -> Saved:
    """Replace the key ``rules``, which formats 2 and 3 set to the format that a run began in.

    Format 1 has no such key. It differs from the current format in having no ``folds`` either, so
    the result always has that key, and migrating it again changes nothing.
    """
    keys = dict(keys)
    rules = keys.pop(f"{prefix}rules", None if f"{prefix}folds" in keys else 1)
    keys.setdefault(f"{prefix}folds", None)
    kind = keys[prefix.rstrip(".") or "kind"]
    if kind != "imagenet_val":  # until format 4, only keys split rows
        keys.setdefault(f"{prefix}infer", False)
    if kind == "table":  # and a model could save single rows
        keys.setdefault(f"{prefix}min_rows", 1)
    return keys if rules is None else keys | {f"{prefix}stored_format": rules}


def _without_ignored_keys(value: Any) -> Any:
    """Formats 1 to 3 ignored a key such as ``_partal_`` beside a ``_target_``.

    ``value`` is a nested or flat configuration, or a part of one.
    """
    if isinstance(value, list):
        return [_without_ignored_keys(item) for item in value]
    if not isinstance(value, dict):
        return value

    def is_ignored(name: str) -> bool:
        part, dot, last = name.rpartition(".")
        return is_unknown_special(last) and f"{part}{dot}_target_" in value

    return {k: _without_ignored_keys(x) for k, x in value.items() if not is_ignored(str(k))}


def current_config(config: Saved) -> Saved:
    """The content of ``config.yaml``."""
    config = _without_ignored_keys(config)
    dataset = config.get("dataset")
    if isinstance(dataset, dict) and dataset.get("kind") in _FILE_DATASETS:
        return config | {"dataset": _current_dataset_keys(dataset)}
    if isinstance(dataset, dict) and "_target_" in dataset:  # its splits were kept as they came
        return config | {"dataset": {"infer": False} | dataset}
    return config


def current_dataset(saved: Saved) -> Saved:
    """The content of ``dataset.json``."""
    splits, preprocessing = saved["splits"], saved["preprocessing"]
    if "min_rows" not in saved["task"]:  # up to format 3, a range's ends are single rows' values
        saved["task"]["min_rows"], ranges = 1, preprocessing.get("ranges", {})
        ranges |= {name: round_range(np.array(ends), 1) or ends for name, ends in ranges.items()}
    if all("uncertified_reason" in split for split in splits.values()):
        return saved
    for split in splits.values():  # format 1 gives no reasons
        is_training = split["identity"] == splits.get("train", {}).get("identity")
        reason = split.pop("unearned", None)
        split["uncertified_reason"] = reason or (FITTED if is_training else None)
    rules = preprocessing.pop("rules", None)
    if "table" in preprocessing:
        rules = rules or (1 if "delimiter" in preprocessing else 2)
        preprocessing["reader"] = f"format_{rules}"
        for feature in preprocessing["table"]:
            if "categories" in feature:
                feature.setdefault("matching", "loose")
    if "images" in preprocessing:
        preprocessing["scales_depth"] = preprocessing["guesses_depth"] = rules in (2, 3)
    return {"inherited_candidates": 0} | saved


def current_checkpoint(state: Saved, path: Path) -> Saved:
    """The content of ``checkpoint.pt``, which was read from ``path``."""
    if _version(state, path) == FORMAT_VERSION:
        return state
    identity, solver = state["identity"], state["stepper"]
    identity.setdefault("labels", None)
    identity["settings"] = _without_ignored_keys(identity["settings"])
    if identity["settings"].get("dataset") in _FILE_DATASETS:
        identity["settings"] = _current_dataset_keys(identity["settings"], "dataset.")
    if "dataset._target_" in identity["settings"]:
        identity["settings"].setdefault("dataset.infer", False)
    if "scores" in solver:  # trees and blends could save single rows
        solver["min_rows"] = 1
    if "members" in solver:  # finish a blend from format 2 as that release would have
        recipe = {"linear_limit": 1e3, "prefers_linear": False, "few_classes": math.inf}
        solver["recipe"] = recipe if solver.pop("as_released", True) else {}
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
    if isinstance(data, ColumnKeys) and spec.get("infer") is False:
        data = replace(data, infer=False)
    if isinstance(data, TableSource) and (spec.get("min_rows") == 1 or "stored_format" in spec):
        data = replace(data, min_rows=1)
    if (stored := stored_class(type(data), spec)) is type(data):
        return data
    return stored(**data.plain(), stored_format=spec["stored_format"])


# How format 3 read tables


class _Table3(Table):
    def refuse(self, doubt: str) -> None:
        """−999 is an amount, and a year of two digits comes last."""

    def meaningful_case(self, name: str, text: Factorized, merges: dict[str, str]) -> set[str]:
        return set()

    def guess_day_first(self, example: str, evident: bool | None) -> bool | None:
        return "/" not in example or self.dialect.delimiter == ";"


class _Layout3(Layout):
    """A short line lacks its last cells, even between spaces."""

    refuses_short_lines = False


class _Reader3(TableReader):
    name: str | None = "format_3"
    table_class = _Table3
    layout_class = _Layout3

    def read(self, path: Path, keys: ReadKeys, asked: Iterable[str] = ()) -> Table:
        """In the run's own files, any quote that starts a cell encloses it."""
        if isinstance(keys, _Stored) and keys.quotes == "auto":
            keys = replace(keys, quotes="doubled")
        return super().read(path, keys, asked)

    def remove_guards(self, table: Table) -> None:
        """``'+1 day`` keeps its apostrophe."""


def stored_loader(loader: BackboneLoader, fingerprint: Saved) -> BackboneLoader:
    """``loader``, as the run that saved this fingerprint of its backbone uses it."""
    if isinstance(loader, TextHubLoader) and "stored_format" in fingerprint:
        return _TextLoader3(loader.name, loader.max_tokens)
    return loader


# How format 3 embedded texts


class _TextLoader3(TextHubLoader):
    """Only a model's pooling and normalisation are followed, and texts are cut at 512 tokens.

    They are cut and padded on the right, and a file that cannot be fetched counts as absent.
    """

    marks: ClassVar[Saved] = {"stored_format": 3}

    def _json(self, name: str) -> Any:
        with suppress(MissingData):
            return self.hub.json_file(name) or {}
        return {}

    def network(self, probe: Any) -> Embedder:
        hub, modules = self.hub, self._json("modules.json")
        folders = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        recipe = Recipe(layers=[Normalise()] if "Normalize" in folders else [])
        if "Pooling" in folders:
            recipe.poolings = named_poolings(hub, self._json(f"{folders['Pooling']}/config.json"))
        at_most = self._json("sentence_bert_config.json").get("max_seq_length") or 512
        length = hub.load("AutoTokenizer").model_max_length
        state = hub.tokeniser(self.max_tokens, length, at_most).state | {"cut_side": "right"}
        return Embedder(hub.encoder(), Tokeniser(state), recipe)


# How format 2 read tables


class _Spellings2(Spellings):
    """Kinds of quotes and dashes, and invisible marks, tell categories apart."""

    def canonical(self, label: str) -> str:
        return fold_case(label).rstrip(". ") or label

    def with_plain_digits(self, label: str) -> str:
        return label


def _parse_numbers_2(cells: np.ndarray, mark: str) -> np.ndarray:
    """``--5`` is −5, and a percentage with an exponent is not divided by 100."""
    values = parse_numbers(cells, mark)
    for k, cell in enumerate(cells):
        may_differ = math.isnan(values[k]) or not {"%", "％"}.isdisjoint(cell)
        if may_differ and (match := match_number(cell, mark)):
            has_percent = match["percent"] and "e" not in match["body"].lower()
            value = to_number(match["body"] + ("%" if has_percent else ""), mark)
            is_negative = match["open"] or "-" in match.group("sign", "inner", "after")
            values[k] = -value if is_negative else value
    return values


class _Table2(_Table3):
    spellings: Spellings = _Spellings2()
    parse_numbers = staticmethod(_parse_numbers_2)

    def date_hint(self, name: str) -> str:
        """Numbers near 45,000 are dates under any name that ends in ``date``."""
        return name

    def are_row_numbers(self, name: str, values: np.ndarray) -> bool:
        """A counter may have lost only a tenth of its rows."""
        return is_counter(name, values, 0.9)

    def are_amounts(self, name: str, values: np.ndarray) -> bool:
        """Each value of a numeric group column is a group."""
        return False


class _Reader2(_Reader3):
    name: str | None = "format_2"
    table_class = _Table2


# How format 1 read tables


class _Table1(_Table2):
    """Dates and booleans are text, numbers are never codes, and each spelling is a category."""

    def infer_kind(self, name: str) -> Kind:
        if name in self.named_in("dates"):
            return "date"
        if self.numbers(name).gaps.all():
            return "empty"
        return "number" if self.numbers(name).mostly_numeric else "category"

    def is_exact(self, name: str) -> bool:
        return False

    def is_boolean(self, name: str) -> bool:
        return False

    def codes_among_gaps(self, name: str, gaps: set[str], others: np.ndarray) -> set[str]:
        return set()

    def warn_if_no_amount(self, name: str) -> None:
        pass

    def read_labels(self, name: str, exact: bool) -> Factorized:
        """2.10 is the category 2.1."""
        text, numbers = self.coded_text(name), self.numbers(name)
        if numbers.words.any() or any(map(is_padded, text.values)):
            return text
        return Factorized.of(label_numbers(numbers.values))

    def find_labels(self, name: str, known: KnownLabels) -> tuple[np.ndarray, list[str]]:
        """A new spelling matches by its value, or else without case and a final full stop."""

        def key(label: str) -> str:
            return float_key(label) or fold_case(label).rstrip(".")

        text, by_key = self.column(name).text, {key(x): k for x, k in known.positions.items()}
        is_gap = text.among(self.dialect.gaps)
        labels = np.where(is_gap, "", self.labels(name)[text.example_rows()])
        positions = np.array([known.positions.get(x, by_key.get(key(x), -1)) for x in labels])
        return positions[text.codes], sorted(set(labels[positions < 0]) - {""})

    def find_classes(self, name: str, classes: list[str]) -> tuple[np.ndarray, list[str]]:
        """A class matches only in its own spelling."""
        index, labels = {label: k for k, label in enumerate(classes)}, self.labels(name)
        return np.array([index.get(x, -1) for x in labels]), sorted(set(labels) - {"", *classes})

    def looks_like_id(self, name: str) -> bool:
        """By its values only a counter from 0 or 1 is an id, but by its name any ``…_index`` is."""
        if name in self.named_in("keep"):
            return False
        numbers, has_name = self.numbers(name), is_named_as_id_or_index(name)
        if not numbers.mostly_numeric:
            return is_text_id(self.coded_text(name), has_name)
        values = numbers.values[~numbers.gaps]
        if (values != values.round()).any():
            return False
        if counts_from_start(values):
            return True
        distinct = len(np.unique(values)) / len(values)
        return distinct > 0.5 if has_name else distinct == 1 and name.lower().endswith("id")

    def may_measure(self, name: str) -> bool:
        return False

    def id_columns(
        self, inputs: Collection[str], target: str, ids: Collection[str]
    ) -> dict[str, np.ndarray]:
        used, skipped = (
            set(map(self.match, inputs)),
            ("Unnamed", "row", "prediction", "probability"),
        )
        others = (x for x in self.columns if x not in used and not x.startswith(skipped))
        return {name: self.text(name) for name in others if self.looks_like_id(name)}


_SUMMARY_1 = re.compile(
    r"((grand )?totals?|sum|count|average|mean|median|std|st\.? ?dev|min|max)( ?:)?", re.IGNORECASE
)


class _Layout1(_Layout3):
    """The first row below any title is the header, unless it is all numbers with decimals."""

    def __init__(self, path: Path, raw: RawRows, dialect: Dialect) -> None:
        super().__init__(path, raw, dialect)
        self.filled = self.width = usually_filled(self.rows[:SAMPLE])

    def first_row(self) -> int:
        return count_titles(self.rows, self.filled)

    def judge(self, at: int) -> HeaderVerdict:
        return HeaderVerdict(not is_all_decimals(self.rows[at].cells), sure=True)

    def names_in(self, header: Row) -> list[str]:
        return header.cells

    def names_above(self, start: int) -> None:
        return None

    def is_comment(self, row: Row) -> bool:
        return row.cells[0].startswith("# ") and row.filled < max(self.filled, 2)

    def cannot_be_data(self, header: list[str], rows: list[Row]) -> bool:
        return True

    def dashed_lines(self, rows: list[Row]) -> set[int]:
        return set()

    def footer(self, raw: RawRows, dropped: set[int]) -> list[Row]:
        """Any closing row that starts like a row of totals, even if it could be data."""
        if (count := self.dialect.keys.footer) is None:
            return closing_rows(raw, self.filled, _SUMMARY_1)
        return raw.rows[max(len(raw.rows) - count, 0) :]

    def align_names(self, names: list[str], data: RawRows) -> list[str]:
        return names

    def numbered_columns(self, filled: list[int]) -> list[int]:
        return filled


class _Reader1(_Reader3):
    name: str | None = "format_1"
    table_class = _Table1
    layout_class = _Layout1

    @staticmethod
    def find_delimiter(lines: list[str], dialect: Dialect) -> str:
        return most_regular_delimiter(lines)

    @staticmethod
    def tidy_spaces(text: bytes) -> bytes:
        return text

    @staticmethod
    def load_parquet(path: Path, opened: Any, dialect: Dialect) -> Table:
        """Every number as a float, and everything else as pandas prints it."""
        check_size(path, rows=opened.metadata.num_rows)
        columns = {
            str(name).strip(): column.to_numpy(np.float64, na_value=np.nan)
            if column.dtype.kind in "iuf"
            else column.astype(str).str.strip().where(column.notna(), "").to_numpy(object)
            for name, column in opened.read().to_pandas().items()
        }
        return Table(path, Columns(columns), None, dialect)

    def preview(self, path: Path, keys: ReadKeys) -> None:
        return None

    def read_test_file(
        self, path: Path, train: Table, keys: ReadKeys, saved: Mapping[str, Any]
    ) -> Table:
        """A test file inherits no settings from the training file."""
        return self.read(path, keys)


READERS.update({reader.name: reader for reader in (_Reader1(), _Reader2(), _Reader3())})


# How formats 1 and 2 found images


class _FolderLayout2(FolderLayout):
    def class_roots(self, parts: dict[str, Path]) -> dict[str, Path]:
        """``test/test/`` is entered only if the training classes lie a level down too."""
        roots = super().class_roots(parts)
        return parts if roots["train"] == parts["train"] else roots


class _FolderLayout1(_FolderLayout2):
    def split_folders(self, top: list[Path]) -> dict[str, Path]:
        """``train_set`` and ``seg_test`` are not recognised as splits."""
        return named_exactly(top)

    def class_folders(self, root: Path) -> list[Path]:
        """In the system's order of paths, which ignores case on Windows."""
        return sorted(subfolders(root))


# The datasets of formats 1 to 3


@dataclass(kw_only=True)
class _Stored(Options):
    """Keeps the format among a dataset's keys, so that a resumed run saves it again."""

    stored_format: Literal[1, 2, 3] = key(1, "the format of the folder that this run began in")


@dataclass(kw_only=True)
class _TableSource3(TableSource, _Stored):
    reader: ClassVar[TableReader] = _Reader3()


@dataclass(kw_only=True)
class _TableSource2(_TableSource3):
    reader: ClassVar[TableReader] = _Reader2()
    pools_if_large: ClassVar[bool] = False


@dataclass(kw_only=True)
class _TableSource1(_TableSource2):
    reader: ClassVar[TableReader] = _Reader1()

    def rows_to_fit(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Rows of weight 0 count in the encoding."""
        return rows


@dataclass(kw_only=True)
class _ImageFolder3(ImageFolder, _Stored):
    guesses_depth: ClassVar[bool] = True
    reader: ClassVar[TableReader] = _Reader3()


@dataclass(kw_only=True)
class _ImageFolder2(_ImageFolder3):
    layout: ClassVar[FolderLayout] = _FolderLayout2()


@dataclass(kw_only=True)
class _ImageFolder1(_ImageFolder3):
    layout: ClassVar[FolderLayout] = _FolderLayout1()
    scales_depth: ClassVar[bool] = False

    def adapt(self, preprocess: ImageTransform | None) -> ImageTransform:
        """Ignores a pretrained model's own way to squash or pad an image."""
        return replace(super().adapt(preprocess), fit="center")


@dataclass(kw_only=True)
class _ImageNetVal2(ImageNetVal, _Stored):
    """Formats 2 and 3 found ImageNet's images as the current format does."""

    guesses_depth: ClassVar[bool] = True


@dataclass(kw_only=True)
class _ImageNetVal1(ImageNetVal, _Stored):
    """Takes the first class folders that it finds, even those of the training images."""

    scales_depth: ClassVar[bool] = False

    def skips(self, folder: Path) -> bool:
        return False

    def labelled(self, root: Path, folders: list[Path]) -> list[tuple[ImageRef, str]]:
        return by_class_folder(folders) or by_label_file(flat_images(folders), folders)

    def adapt(self, preprocess: ImageTransform | None) -> ImageTransform:
        return replace(super().adapt(preprocess), fit="center")


_OLD_SOURCES: dict[tuple[type, Any], Any] = {
    (TableSource, 1): _TableSource1,
    (TableSource, 2): _TableSource2,
    (TableSource, 3): _TableSource3,
    (ImageFolder, 1): _ImageFolder1,
    (ImageFolder, 2): _ImageFolder2,
    (ImageFolder, 3): _ImageFolder3,
    (ImageNetVal, 1): _ImageNetVal1,
    (ImageNetVal, 2): _ImageNetVal2,
    (ImageNetVal, 3): _ImageNetVal2,
}
