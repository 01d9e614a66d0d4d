"""Which column of a file of predictions is what, and reading those columns."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from riskrun.assessment.files import column_names as usual
from riskrun.assessment.files.matching import (
    DESCRIBED_BY,
    POOLED,
    named_columns,
    read_ids,
    read_names,
)
from riskrun.assessment.loss_table import MAX_MODELS, check_model_count
from riskrun.assessment.scoring.predictions import ROUNDING, respell
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import PredictionKeys
from riskrun.progress import log

_LIKELIEST_IDS = ("id", "doc id", "example id")


@dataclass
class Sheet:
    """A table of predictions or of the truth, with its columns by their role.

    ``ids`` has the columns that might identify the rows, the likeliest first. ``rows`` brings the
    rows into the order of the examples, once they are matched.
    """

    table: Table
    target: str | None = None
    prediction: str | None = None
    probability: str | None = None
    chances: dict[str, str] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)
    id: str | None = None
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))

    @property
    def predicts(self) -> bool:
        return bool(self.prediction or self.probability or self.chances)

    @property
    def source(self) -> str:
        return str(self.table.path)

    def _refuse_missing(self, missing: np.ndarray, name: str) -> None:
        if missing.any():
            raise InputError(
                f"{self.table.where(self.rows[missing.argmax()], name)}: the value is missing, as "
                f"in {missing.sum():,} row(s) in all. Every example needs one."
            )

    def labels(self, name: str) -> np.ndarray:
        """Among words, ``None`` or ``NA`` is a class like any other."""
        read = self.table.text if self.table.numbers(name).mostly_numeric else self.table.cells
        codes, found = pd.factorize(read(name)[self.rows])
        labels = np.array([" ".join(label.split()) for label in found])[codes]
        self._refuse_missing(labels == "", name)
        return labels

    def numbers(self, name: str, advice: str = "This loss needs numbers.") -> np.ndarray:
        values = self.table.strict_numbers(name, advice)[self.rows]
        self._refuse_missing(np.isnan(values), name)
        return values

    def probabilities(self, name: str) -> np.ndarray:
        values = self.numbers(name, f"Give one probability in a cell, or set 'drop=[{name}]'.")
        if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
            raise InputError(
                f"{self.table.where(self.rows[outside.argmax()], name)}: "
                f"{values[outside.argmax()]:g} is no probability, as it is outside [0, 1]. Convert "
                f"logits or percentages first, or ignore the column with 'drop=[{name}]'."
            )
        return values.clip(0, 1)

    def has_fractions(self, name: str | None) -> bool:
        """Whether the column holds numbers, and not only whole ones."""
        if name is None or not (numbers := self.table.numbers(name)).mostly_numeric:
            return False
        return bool((np.nan_to_num(numbers.values) % 1 != 0).any())

    def describe(self, whose: str = "") -> str:
        """``whose`` names the classes of the probabilities, where the columns do not."""
        roles, of = (
            {"target": self.target, "prediction": self.prediction},
            whose and f" (of {whose})",
        )
        if self.chances:
            roles["probabilities"] = listing(self.chances.values(), 3) + of
        elif self.probability:
            roles["probability"] = self.probability + of
        told = "".join(f"{role}: {name}; " for role, name in roles.items() if name)
        return f"{told}rows matched by {self.id or 'position'}."


def _id_columns(table: Table, free: list[str]) -> list[str]:
    named = [
        name
        for name in free
        if usual.ID.fullmatch(key := usual.words(name))
        and (not usual.OTHER_ID.fullmatch(key) or key == "sample id")
        and not (np.nan_to_num(table.numbers(name).values) % 1 != 0).any()
        and len(set(table.columns[name].tolist())) > 1
    ]
    named.sort(key=lambda name: usual.words(name) not in _LIKELIEST_IDS)
    # An index of 0, 1, 2, … says no more than the position does.
    if "Unnamed: 0" in free and (table.text("Unnamed: 0") != "").all():
        index = read_ids(table, "Unnamed: 0")
        counts = np.array_equal(index, np.arange(len(table)).astype(str))
        if not counts and len(set(index)) == len(index):
            named.append("Unnamed: 0")
    return named


def _unnamed_chances(sheet: Sheet, free: list[str]) -> dict[str, str]:
    """Columns that add up to 1 in every row, by what is left of their names without a prefix.

    Beside predictions, they must be named after those classes: they might be inputs.
    """
    table, shares = sheet.table, {}
    for name in free:
        with suppress(InputError):  # it is no concern here how another column's numbers are written
            if ((x := table.numbers(name).values) >= 0).all() and (x <= 1).all():
                shares[name] = x
    if len(shares) < 2 or (abs(np.sum([*shares.values()], 0) - 1) > ROUNDING).any():
        return {}
    if not table.has_header:
        return {str(k): name for k, name in enumerate(shares)}
    options = [{name: name for name in shares}]
    for prefix in (r"\D+(?=\d+$)", r"\W?[^_. ]+[_. ]"):
        found = {match and match[0] for name in shares for match in [re.match(prefix, name)]}
        if len(found) == 1 and (start := found.pop()):
            options.append({name.removeprefix(start): name for name in shares})
            break
    if labelled := sheet.prediction or sheet.target:
        labels = pd.unique(table.cells(labelled)).astype(str)
        fitting = [own for own in options if set(respell(labels, [*own])) <= set(own)]
        if fitting or sheet.prediction:
            return next(iter(fitting), {})
    return options[-1]


def _unclaimed(table: Table, keys: PredictionKeys, *claimed: str | None) -> list[str]:
    described = [name for role in DESCRIBED_BY for name in named_columns(keys, role)]
    named = [*(keys.drop or []), *described, keys.id, *claimed]
    taken = {table.match(name) for name in named if name is not None}
    return [name for name in table.columns if name not in taken]


def lay_out(
    table: Table, keys: PredictionKeys, predicts: bool = True, has_truth: bool = False
) -> Sheet:
    """A key names its column in those files that have it. The others use the usual names.

    ``has_truth`` says that the targets are known from elsewhere.
    """
    answers = (keys.prediction, keys.probability) if predicts else ()
    free = _unclaimed(table, keys, keys.target, *answers)

    def column(given: str | None, names: tuple[str, ...]) -> str | None:
        found = (given and table.match(given)) or usual.first_of(names, free)
        if found in free:
            free.remove(found)
        return found

    sheet = Sheet(table, column(keys.target, usual.TARGETS))
    if predicts:
        sheet.prediction = column(keys.prediction, usual.PREDICTIONS)
        sheet.probability = column(keys.probability, usual.PROBABILITIES)
        if sheet.target in (sheet.prediction, sheet.probability):  # both keys name it
            sheet.target = None
        if not (keys.probability and table.match(keys.probability)):
            found = (usual.CLASS_PROBABILITY.fullmatch(name) for name in free)
            sheet.chances = {match[1]: match[0] for match in found if match}
            free = [name for name in free if name not in sheet.chances.values()]
    given = keys.id and table.match(keys.id)
    sheet.ids = [given] if given else _id_columns(table, free)
    rest = [name for name in free if name not in sheet.ids and name != "Unnamed: 0"]
    if not predicts:
        if len(rest) == 1 and not (sheet.target or has_truth):
            sheet.target = rest[0]
        return sheet
    if not (sheet.probability or sheet.chances):
        sheet.chances = _unnamed_chances(sheet, rest)
    if sheet.predicts:
        return sheet
    is_answer = sheet.target and (keys.target or usual.words(sheet.target) in usual.ANSWERS)
    if len(rest) == 1:
        sheet.prediction = rest[0]
    elif has_truth and is_answer and not rest:
        sheet.prediction, sheet.target = sheet.target, None
    else:
        raise InputError(
            f"{table.path} has no column of predictions by a usual name, among "
            f"{listing(table.columns)}. Name it with prediction= or probability=; each model needs "
            "a file, or rows, of its own. For losses or scores, use losses= or scores=."
        )
    return sheet


def _rows_by_model(table: Table, keys: PredictionKeys) -> tuple[str, dict[str, np.ndarray]] | None:
    free = _unclaimed(table, keys, keys.target, keys.prediction, keys.probability)
    name = table.match(keys.model) if keys.model else usual.first_of(usual.MODELS, free)
    if name is None:
        return None
    rows = pd.Series(cells := read_names(table, name)).groupby(cells, sort=False).indices
    sizes = [*map(len, rows.values())]
    if keys.model:
        check_model_count(len(rows))
    elif len(rows) == 1:
        return None
    elif len(rows) > MAX_MODELS or min(sizes) < max(2, 0.9 * max(sizes)):
        log.warning(POOLED, table.path, name, name)
        return None
    log.info("%s: the column %s names %d models. drop= ignores it.", table.path, name, len(rows))
    return name, rows


def by_model(tables: Mapping[str, Table], keys: PredictionKeys) -> dict[str, Table]:
    """The tables, with each long one cut into a table for each of its models."""
    if keys.model and tables and not any(table.match(keys.model) for table in tables.values()):
        next(iter(tables.values())).find(keys.model, "model")
    found = {}
    for file, table in tables.items():
        if (long := _rows_by_model(table, keys)) is None:
            found[file] = table
            continue
        for model, rows in long[1].items():
            found[f"{file} / {model}" if len(tables) > 1 else model] = replace(
                table,
                path=f"{table.path} ({model})",
                columns={name: x[rows] for name, x in table.columns.items() if name != long[0]},
                nested={name: x[rows] for name, x in table.nested.items()},
                lines=None if table.lines is None else table.lines[rows],
            )
    return found
