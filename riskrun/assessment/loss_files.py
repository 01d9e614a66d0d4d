"""A loss table from a user's file: CSV, TSV, Parquet, ``.npy`` or ``.npz``."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from riskrun.assessment.loss_table import (
    Column,
    Examples,
    LossTable,
    check_model_count,
    check_shapes,
)
from riskrun.data.delimited import MAX_ROWS
from riskrun.data.numbers import is_number
from riskrun.data.reader import Table, name_key, read_table
from riskrun.data.table_source import read_groups, read_weights
from riskrun.errors import InputError, MissingData, first_line, listing
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

_ID_NAMES = re.compile(r"(.* )?(ids?|example|sample|image|file|filename|path|name|key|item)")
_OTHER_NAMES = ("weight", "weights", "sample weight", "fold", "split", "seed", "epoch")
_CLASS_NAMES = ("label", "labels", "class", "target", "y", "y true")


@dataclass(kw_only=True)
class LossFile(LossFileKeys):
    """Which columns of ``losses`` are what. By default, every other numeric one is a model."""

    def read(self) -> LossTable:
        if self.losses is None:
            raise InputError("Set losses=FILE, with a row per example and a column per model.")
        if self.losses.suffix.lower() in (".npy", ".npz"):
            return self._interpret(_read_arrays(self.losses))
        table = read_table(self.losses, self.decimal)
        names = list(table.columns)
        if not table.has_header:
            log.warning("%s has no header, so its columns are %s.", table.path, listing(names, 3))
        return self._interpret(table)

    def _interpret(self, table: Table) -> LossTable:
        chosen = [table.find(name, "columns") for name in self.columns or []]
        taken = {table.find(name, "drop") for name in self.drop or []}
        examples, rows = Examples(np.arange(1, len(table) + 1)), np.arange(len(table))
        if self.weight is not None:
            taken.add(name := table.find(self.weight, "weight"))
            examples.weights = read_weights(table, name, rows)
        if (group := self.group or table.match("group")) is not None and group not in chosen:
            taken.add(name := table.find(group, "group"))
            examples.groups = read_groups(table, name)

        others = [name for name in table.columns if name not in taken and name not in chosen]
        labels = [
            name for name in others if name_key(name) in _CLASS_NAMES and _is_discrete(table, name)
        ]
        ids = [name for name in others if name not in labels and _is_id(table, name)]
        words = [
            name
            for name in others
            if name not in labels + ids
            and (_is_text(table, name) or name_key(name) in _OTHER_NAMES)
        ]
        if labels:
            examples.classes = read_groups(table, labels[0])
        if named := [name for name in ids if not name.startswith("Unnamed")]:
            examples.ids = table.text(named[0]).astype(str)
        if not chosen and (passed := labels + ids + words):
            log.warning(
                "%s: not assessed, as they do not look like losses: %s. columns= overrules this.",
                *(table.path, listing(passed)),
            )
        models = chosen or [name for name in others if name not in labels + ids + words]
        if not models:
            raise InputError(
                f"{table.path} has no column of losses among {listing(table.columns)}."
            )
        check_model_count(len(models))
        if not chosen and _could_be_losses(models) and "Unnamed: 0" not in table.columns:
            raise InputError(
                f"{table.path} starts with {listing(models, 5)}, which could be names or losses. "
                f"Add a header row, or confirm the names with 'columns=[{','.join(models)}]'."
            )
        columns = {}
        for name in models:
            losses = table.strict_numbers(name)
            if len(gaps := np.flatnonzero(np.isnan(losses))):
                cell = str(table.columns[name][gaps[0]])
                raise InputError(
                    f"{table.where(gaps[0], name)}: {f'{cell!r} is no loss' if cell else 'a gap'}. "
                    "Every model needs a loss for every example: fill it in, or remove the row."
                )
            columns[name] = Column(losses, examples, where=partial(table.where, name=name))
        return LossTable(columns)


def _could_be_losses(names: list[str]) -> bool:
    """Numbers, other than the 0, 1, 2, … that pandas gives to unnamed columns."""
    return all(map(is_number, names)) and names != [str(k) for k in range(len(names))]


def _is_text(table: Table, name: str) -> bool:
    numbers = table.numbers(name)
    return bool(numbers.words.any()) and np.isfinite(numbers.values).mean() < 0.1


def _is_discrete(table: Table, name: str) -> bool:
    values = table.numbers(name).values
    return _is_text(table, name) or bool((values == values.round()).all())


def _is_id(table: Table, name: str) -> bool:
    """A column that tells examples apart. A text column with numbers in it is a damaged model."""
    if not _is_discrete(table, name) or (len(table.columns) == 1 and name_key(name) != "id"):
        return False
    is_first, key = name == next(iter(table.columns)), name_key(name)
    if (
        _ID_NAMES.fullmatch(key)
        or key.startswith("unnamed: 0")
        or (key.startswith("unnamed") and is_first)
    ):
        return True
    distinct = len(set(table.columns[name].tolist())) == len(table)
    if _is_text(table, name):
        return distinct
    # Whole-number losses repeat, unless the other models' are whole numbers too.
    rising = is_first and (np.diff(table.numbers(name).values) > 0).all()
    unlike = distinct and not all(_is_discrete(table, other) for other in table.columns)
    return bool(len(table) >= 20 and (rising or unlike)) or table.looks_like_id(name)


def _read_arrays(path: Path) -> Table:
    if not path.is_file():
        raise MissingData(f"{path} not found.")
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"model": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not a file of plain arrays: {first_line(error)}") from None
    if {"train", "train_ids"} <= set(arrays):
        raise InputError(
            f"{path} holds one run's splits, not models. Use: riskrun assess '{path.parent}'"
        )
    if len(arrays) == 1:
        ((stem, array),) = arrays.items()
        if array.dtype.names:
            arrays = {name: array[name] for name in array.dtype.names}
        elif array.ndim == 2 or (array.ndim == 1 and isinstance(loaded, np.ndarray)):
            columns = array.reshape(len(array), -1).T if array.size else [array]
            check_model_count(len(columns))
            arrays = {f"{stem}_{k + 1}": column for k, column in enumerate(columns)}
    check_shapes(arrays, path)
    if len(next(iter(arrays.values()))) > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    return Table(
        path,
        {
            name: np.array(a, np.float64)
            if a.dtype.kind in "biuf"
            else a.astype(str).astype(object)
            for name, a in arrays.items()
        },
    )
