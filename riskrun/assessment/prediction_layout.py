"""Which column of a file of predictions is what, and reading those columns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskrun.assessment import column_names as usual
from riskrun.assessment.matching import DESCRIBED_BY, named_columns, read_ids
from riskrun.data.reader import Table, name_key
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import PredictionKeys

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

    def numbers(self, name: str) -> np.ndarray:
        values = self.table.strict_numbers(name, "This loss needs numbers.")[self.rows]
        self._refuse_missing(np.isnan(values), name)
        return values

    def probabilities(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        if (outside := (values < -1e-6) | (values > 1 + 1e-6)).any():
            raise InputError(
                f"{self.table.where(self.rows[outside.argmax()], name)}: "
                f"{values[outside.argmax()]:g} is no probability, as it is outside [0, 1]. Convert "
                f"the column, or ignore it with 'drop=[{name}]'."
            )
        return values.clip(0, 1)

    def has_fractions(self, name: str | None) -> bool:
        """Whether the column holds numbers, and not only whole ones."""
        if name is None or not (numbers := self.table.numbers(name)).mostly_numeric:
            return False
        return bool((np.nan_to_num(numbers.values) % 1 != 0).any())

    def describe(self, lone: str = "") -> str:
        roles = {"target": self.target, "prediction": self.prediction}
        if self.chances:
            roles["probabilities"] = listing(self.chances.values(), 3)
        elif self.probability:
            roles["probability"] = self.probability + (f" (of {lone})" if lone else "")
        told = "".join(f"{role}: {name}; " for role, name in roles.items() if name)
        return f"{told}rows matched by {self.id or 'position'}."


def _id_columns(table: Table, free: list[str]) -> list[str]:
    named = [
        name
        for name in free
        if usual.ID.fullmatch(key := name_key(name))
        and (not usual.OTHER_ID.fullmatch(key) or key == "sample id")
        and not (np.nan_to_num(table.numbers(name).values) % 1 != 0).any()
        and len(set(table.columns[name].tolist())) > 1
    ]
    named.sort(key=lambda name: name_key(name) not in _LIKELIEST_IDS)
    # An index of 0, 1, 2, … says no more than the position does.
    if "Unnamed: 0" in free and (table.text("Unnamed: 0") != "").all():
        index = read_ids(table, "Unnamed: 0")
        counts = np.array_equal(index, np.arange(len(table)).astype(str))
        if not counts and len(set(index)) == len(index):
            named.append("Unnamed: 0")
    return named


def lay_out(table: Table, keys: PredictionKeys, predicts: bool = True) -> Sheet:
    """A key names its column in those files that have it. The others use the usual names."""
    spoken_for = [*(keys.drop or []), keys.target, keys.prediction, keys.probability, keys.id]
    spoken_for += [name for role in DESCRIBED_BY for name in named_columns(keys, role)]
    taken = {table.match(name) for name in spoken_for if name is not None}
    free = [name for name in table.columns if name not in taken]

    def column(given: str | None, names: tuple[str, ...]) -> str | None:
        found = (given and table.match(given)) or usual.first_of(names, free)
        if found in free:
            free.remove(found)
        return found

    sheet = Sheet(table, column(keys.target, usual.TARGETS))
    if predicts:
        sheet.prediction = column(keys.prediction, usual.PREDICTIONS)
        sheet.probability = column(keys.probability, usual.PROBABILITIES)
        if not (keys.probability and table.match(keys.probability)):
            found = (usual.CLASS_PROBABILITY.fullmatch(name) for name in free)
            sheet.chances = {match[1]: match[0] for match in found if match}
            free = [name for name in free if name not in sheet.chances.values()]
    given = keys.id and table.match(keys.id)
    sheet.ids = [given] if given else _id_columns(table, free)
    if predicts and not (sheet.prediction or sheet.probability or sheet.chances):
        rest = [name for name in free if name not in sheet.ids and name != "Unnamed: 0"]
        if len(rest) != 1:
            raise InputError(
                f"{table.path} has no column of predictions by a usual name, among "
                f"{listing(table.columns)}. Name it with prediction= or probability=."
            )
        sheet.prediction = rest[0]
    return sheet
