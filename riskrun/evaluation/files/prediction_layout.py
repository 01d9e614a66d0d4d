"""Which column of a file of predictions is what, and reading those columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.matching import DESCRIBED_BY, named_columns, read_ids
from riskrun.evaluation.scoring.answers import OVERSHOOT, ROUNDING, Outputs, column_positions
from riskrun.evaluation.scoring.labels import as_number, respell
from riskrun.keys.assessment import PredictionKeys

_LIKELIEST_IDS = ("id", "doc id", "example id")
#: What comes before the class in ``p0`` and in ``.pred_cat``.
_PREFIXES = (re.compile(r"\D+(?=\d+$)"), re.compile(r"\W?[^_. ]+[_. ]"))
#: The same in ``cat_prob``, ``P(cat)`` and PyCaret's ``prediction_score_cat``.
_FRAMED = re.compile(
    r"(?P<a>.+)[_. ](?:prob|proba|probability)|P\((?P<b>.+)\)|prediction_score_(?P<c>.+)", re.I
)
#: A lone probability's name, around its class. A number may be a model's, unless a tool wrote it.
_OF_A_WORD = re.compile(r"(?:\W?(?:p|pred|predicted|prob|proba|score)[_. (])?(.+?)\)?", re.I)
_OF_A_NUMBER = re.compile(r"(?:\.pred_|p(?=\d$)|P\(|prob(?:a|ability)?[_.])(.+?)\)?")
#: What tidymodels calls the resamples, in a column ``id``.
_RESAMPLE = re.compile(r"(Fold|Repeat|Bootstrap|Resample|Slice)\d+|Apparent")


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
        return bool(self.answers)

    @property
    def answers(self) -> list[str]:
        """The columns that hold the model's results."""
        return [*filter(None, [self.prediction, self.probability]), *self.chances.values()]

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
        if (outside := (values < -OVERSHOOT) | (values > 1 + OVERSHOOT)).any():
            raise InputError(
                f"{self.table.where(self.rows[outside.argmax()], name)}: "
                f"{values[outside.argmax()]:g} is no probability, as it is outside [0, 1]. Convert "
                f"logits or percentages first, or ignore the column with 'drop=[{name}]'."
            )
        return values.clip(0, 1)

    def outputs(self) -> Outputs:
        """The columns of a classifier."""
        has_lone = self.probability and not self.chances
        return Outputs(
            self.source,
            self.labels(self.prediction) if self.prediction else None,
            self.probabilities(str(self.probability)) if has_lone else None,
            {label: self.probabilities(column) for label, column in self.chances.items()},
        )

    def has_fractions(self, name: str | None) -> bool:
        """Whether the column holds numbers, and not only whole ones."""
        if name is None or not (numbers := self.table.numbers(name)).mostly_numeric:
            return False
        return bool((np.nan_to_num(numbers.values) % 1 != 0).any())

    def settle_lone(self, classes: Sequence[str]) -> None:
        """Of two classes, predictions with fractions are a probability. Its name may say whose."""
        if len(classes) != 2 or any((as_number(name) or 0) % 1 for name in classes):
            return
        if not self.probability and self.has_fractions(self.prediction):
            self.prediction, self.probability = None, self.prediction
        if self.probability is None or self.chances:
            return
        pattern = _OF_A_WORD if as_number(classes[0]) is None else _OF_A_NUMBER
        match = pattern.fullmatch(self.probability)
        if match and respell(np.array([match[1]]), classes)[0] in classes:
            self.probability, self.chances = None, {match[1]: match[0]}

    def describe(self, whose: str = "") -> str:
        """``whose`` names the classes of the probabilities, where the columns do not."""
        roles = {"target": self.target, "prediction": self.prediction}
        of = whose and f" (of {whose})"
        if self.chances:
            roles["probabilities"] = listing(self.chances.values(), 3) + of
        elif self.probability:
            roles["probability"] = self.probability + of
        told = "".join(f"{role}: {name}; " for role, name in roles.items() if name)
        return f"{told}rows matched by {self.id or 'position'}."


def names_resamples(table: Table, name: str) -> bool:
    return all(_RESAMPLE.fullmatch(str(cell)) for cell in pd.unique(table.columns[name]))


def _may_be_ids(table: Table, name: str) -> bool:
    key = usual.words(name)
    if not usual.is_id(name) or (usual.OTHER_ID.fullmatch(key) and key != "sample id"):
        return False
    has_fractions = (np.nan_to_num(table.numbers(name).values) % 1 != 0).any()
    varies = len(pd.unique(table.columns[name])) > 1
    return varies and not has_fractions and not names_resamples(table, name)


def _id_columns(table: Table, free: list[str]) -> list[str]:
    named = [name for name in free if _may_be_ids(table, name)]
    named.sort(key=lambda name: usual.words(name) not in _LIKELIEST_IDS)
    # An index of 0, 1, 2, … says no more than the position does.
    if "Unnamed: 0" in free and (table.text("Unnamed: 0") != "").all():
        index = read_ids(table, "Unnamed: 0")
        counts = np.array_equal(index, np.arange(len(table)).astype(str))
        if not counts and len(set(index)) == len(index):
            named.append("Unnamed: 0")
    return named


def _shares(table: Table, names: list[str]) -> dict[str, np.ndarray]:
    """Those of the columns that lie between 0 and 1. A few damaged cells are refused later."""
    shares = {}
    for name in names:
        with suppress(InputError):  # it is no concern here how another column's numbers are written
            values = table.numbers(name).values
            known = values[~np.isnan(values)]
            if len(known) > 0.8 * len(values) and (abs(known - 0.5) <= 0.5 + OVERSHOOT).all():
                shares[name] = values
    return shares


def _families(shares: dict[str, np.ndarray], classes: list[str]) -> Iterator[list[str]]:
    """Columns that may belong together. A setting or an input may lie among them."""
    names = list(shares)
    yield names
    named = np.isin(respell(np.array(names), classes), classes)
    yield [name for k, name in enumerate(names) if named[k] or np.nanstd(shares[name]) > 1e-12]
    for prefix in _PREFIXES:
        starts = [match and match[0] for name in names for match in [prefix.match(name)]]
        for start in dict.fromkeys(filter(None, starts)):
            yield [name for name, own in zip(names, starts, strict=True) if own == start]
    yield [name for k, name in enumerate(names) if named[k]]


def _namings(names: list[str]) -> Iterator[dict[str, str]]:
    """The columns by their names, and then by what is left of those without a common part."""
    yield {name: name for name in names}
    if all(framed := [_FRAMED.fullmatch(name) for name in names]):
        yield {match[str(match.lastgroup)]: match[0] for match in framed if match}
        return
    for prefix in _PREFIXES:
        starts = {match and match[0] for name in names for match in [prefix.match(name)]}
        if len(starts) == 1 and (start := starts.pop()):
            yield {name.removeprefix(start): name for name in names}
            return


def _unnamed_chances(sheet: Sheet, free: list[str], has_order: bool) -> dict[str, str]:
    """Columns that add up to 1 in every row, by their classes.

    Beside predictions they might be inputs, so they must be named after those classes, or be
    numbered where the user ``has_order`` for them.
    """
    table = sheet.table
    if len(shares := _shares(table, free)) < 2:
        return {}
    labelled = [name for name in (sheet.prediction, sheet.target) if name]
    seen = [pd.unique(table.cells(name)).astype(str) for name in labelled]
    for names in _families(shares, sorted({label for labels in seen for label in labels})):
        if len(names) < 2 or np.any(abs(sum(shares[name] for name in names) - 1) > ROUNDING):
            continue
        if not table.has_header:
            return {str(k): name for k, name in enumerate(names)}
        namings = list(_namings(names))
        for labels, own in product(seen, namings):
            if set(respell(labels, list(own))) <= set(own):
                return own
        if not sheet.prediction or (has_order and column_positions(list(namings[-1]))):
            return namings[-1]
    return {}


def unclaimed(table: Table, keys: PredictionKeys, *claimed: str | None) -> list[str]:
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
    free = unclaimed(table, keys, keys.target, *answers)

    def column(given: str | None, names: tuple[str, ...]) -> str | None:
        found = (given and table.match(given)) or usual.first_of(names, free)
        if found in free:
            free.remove(found)
        return found

    sheet = Sheet(table, column(keys.target, usual.TARGETS))
    if predicts:
        is_mlr = sheet.target == "truth"  # elsewhere, a response is as often the target
        sheet.prediction = column(keys.prediction, usual.PREDICTIONS + ("response",) * is_mlr)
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
        sheet.chances = _unnamed_chances(sheet, rest, keys.classes is not None)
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
