"""The role of each column in a file of predictions, and the reading of those columns.

:func:`split_by_model` first cuts a long file into a table for each model, because models may fill
different columns. :func:`find_prediction_columns` then finds each table's targets, predictions,
probabilities and ids: by the user's keys, by their usual names, and last by their values.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from riskrun.data.tables.roles import named_columns
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks.pooling import suggest_model_column
from riskrun.evaluation.classes import (
    RANGE_TOLERANCE,
    SUM_TOLERANCE,
    ClassifierOutputs,
    as_number,
    column_positions,
    respell,
)
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.long_frame import (
    has_fractions,
    has_repeats,
    read_ids,
    read_names,
    read_settings,
)
from riskrun.evaluation.keys import PredictionKeys
from riskrun.evaluation.loss_table import MAX_MODELS, check_model_count
from riskrun.progress import log

_LIKELIEST_IDS = ("id", "doc id", "example id")
#: What the table reader calls the index that pandas saves.
_SAVED_INDEX = "Unnamed: 0"
#: What comes before the class in ``p0``, and in ``.pred_cat``.
_PREFIXES = (re.compile(r"\D+(?=\d+$)"), re.compile(r"\W?[^_. ]+[_. ]"))
#: The class in ``cat_prob``, ``P(cat)`` and PyCaret's ``prediction_score_cat``.
_CLASS_IN_NAME = re.compile(
    r"(?P<a>.+)[_. ](?:prob|proba|probability)|P\((?P<b>.+)\)|prediction_score_(?P<c>.+)", re.I
)
#: The class in the name of a single column of probabilities, if the classes are words.
_WORD_IN_NAME = re.compile(r"(?:\W?(?:p|pred|predicted|prob|proba|score)[_. (])?(.+?)\)?", re.I)
#: That pattern for numeric classes. It is stricter, since the 0 in ``pred_0`` may number a model.
_NUMBER_IN_NAME = re.compile(r"(?:\.pred_|p(?=\d$)|P\(|prob(?:a|ability)?[_.])(.+?)\)?")
#: The names of resamples, which tidymodels saves in a column ``id``.
_RESAMPLE = re.compile(r"(Fold|Repeat|Bootstrap|Resample|Slice)\d+|Apparent")


@dataclass(eq=False)
class PredictionTable:
    """One model's predictions, or the truth, with the columns by their roles."""

    table: Table
    target: str | None = None
    prediction: str | None = None
    #: A single column of probabilities, whose name does not say which class they are for.
    probability: str | None = None
    #: Columns of probabilities, by the class or the number in their names.
    class_columns: dict[str, str] = field(default_factory=dict)
    #: The columns that may hold the ids, the likeliest first.
    id_candidates: list[str] = field(default_factory=list)
    #: What the rows were matched by, if not by position.
    id: str | None = None
    #: Each example's row, once they are matched. The methods below read only these rows.
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))

    @property
    def output_columns(self) -> list[str]:
        """The columns of predictions and probabilities. A table of the truth has none."""
        return [*filter(None, [self.prediction, self.probability]), *self.class_columns.values()]

    @property
    def source(self) -> str:
        return str(self.table.path)

    def labels(self, name: str) -> np.ndarray:
        """A column of classes. Among words, ``None`` or ``NA`` is a class like any other."""
        read = self.table.text if self.table.numbers(name).mostly_numeric else self.table.cells
        codes, distinct = pd.factorize(read(name)[self.rows])
        labels = np.array([" ".join(label.split()) for label in distinct])[codes]
        self._refuse_missing(labels == "", name)
        return labels

    def numbers(self, name: str, advice: str = "This loss needs numbers.") -> np.ndarray:
        values = self.table.strict_numbers(name, advice)[self.rows]
        self._refuse_missing(np.isnan(values), name)
        return values

    def probabilities(self, name: str) -> np.ndarray:
        values = self.numbers(name, f"Give one probability in a cell, or set 'drop=[{name}]'.")
        if (outside := (values < -RANGE_TOLERANCE) | (values > 1 + RANGE_TOLERANCE)).any():
            raise InputError(
                f"{self.table.where(self.rows[outside.argmax()], name)}: "
                f"{values[outside.argmax()]:g} is not a probability, as it is outside [0, 1]. "
                f"Convert logits or percentages first, or ignore the column with 'drop=[{name}]'."
            )
        return values.clip(0, 1)

    def _refuse_missing(self, missing: np.ndarray, name: str) -> None:
        if missing.any():
            raise InputError(
                f"{self.table.where(self.rows[missing.argmax()], name)}: the value is missing, as "
                f"in {missing.sum():,} row(s) in all. Every example needs one."
            )

    def outputs(self) -> ClassifierOutputs:
        single = None if self.class_columns else self.probability
        return ClassifierOutputs(
            self.source,
            self.labels(self.prediction) if self.prediction else None,
            self.probabilities(single) if single else None,
            {label: self.probabilities(column) for label, column in self.class_columns.items()},
        )

    def has_fractions(self, name: str | None) -> bool:
        """Whether the column holds numbers, and not only whole ones."""
        if name is None or not self.table.numbers(name).mostly_numeric:
            return False
        return has_fractions(self.table, name)

    def reassign_if_binary(self, classes: Sequence[str]) -> None:
        """With two classes, treat fractional predictions as probabilities.

        The column's name may give their class.
        """
        if len(classes) != 2 or any((as_number(name) or 0) % 1 for name in classes):
            return
        if not self.probability and self.has_fractions(self.prediction):
            self.prediction, self.probability = None, self.prediction
        if self.probability is None or self.class_columns:
            return
        pattern = _WORD_IN_NAME if as_number(classes[0]) is None else _NUMBER_IN_NAME
        match = pattern.fullmatch(self.probability)
        if match and respell(np.array([match[1]]), classes)[0] in classes:
            self.probability, self.class_columns = None, {match[1]: match[0]}

    def describe(self, assigned_to: str = "") -> str:
        """Which column was taken for what. ``assigned_to`` names the probabilities' classes."""
        roles = {"target": self.target, "prediction": self.prediction}
        of = assigned_to and f" (of {assigned_to})"
        if self.class_columns:
            roles["probabilities"] = listing(self.class_columns.values(), 3) + of
        elif self.probability:
            roles["probability"] = self.probability + of
        columns = "".join(f"{role}: {name}; " for role, name in roles.items() if name)
        return f"{columns}rows matched by {self.id or 'position'}."


def free_columns(table: Table, keys: PredictionKeys, *taken: str | None) -> list[str]:
    """The columns that are not ``taken``, dropped, or named by a key such as ``group``."""
    named = [*(keys.drop or []), *named_columns(keys), keys.id, *taken]
    matched = {table.match(name) for name in named if name is not None}
    return [name for name in table.columns if name not in matched]


def split_by_model(tables: Mapping[str, Table], keys: PredictionKeys) -> dict[str, Table]:
    """The tables by model, with each long one cut into a table for each of its models."""
    if keys.model and tables and not any(table.match(keys.model) for table in tables.values()):
        next(iter(tables.values())).find(keys.model, "model")  # raises, with suggestions
    for find_models in (_models_by_column, _models_by_tuning):
        parts = {}
        for file, table in tables.items():
            free = free_columns(table, keys, keys.target, keys.prediction, keys.probability)
            columns, models = find_models(table, keys, free)
            if not models:
                parts[file] = table
            for model, rows in models.items():
                name = f"{file} / {model}" if len(tables) > 1 else model
                part = parts[name] = table.take(rows)
                part.path = f"{table.path} ({model})"
                for column in columns:
                    del part.columns[column]
        tables = parts
    return dict(tables)


#: The columns that name a table's models, and each model's rows. Both are empty if it has just one.
_Models = tuple[list[str], dict[str, np.ndarray]]


def _rows_by_name(names: np.ndarray) -> dict[str, np.ndarray]:
    return pd.Series(names).groupby(names, sort=False).indices


def _models_by_column(table: Table, keys: PredictionKeys, free: list[str]) -> _Models:
    # In a workflow set of tidymodels, the column "model" has only each workflow's type.
    certain = keys.model or usual.first_of(["wflow id"], free)
    name = table.match(certain) if certain else usual.first_of(usual.MODELS, free)
    if name is None:
        return [], {}
    models = _rows_by_name(read_names(table, name))
    sizes = [*map(len, models.values())]
    if len(models) == 1 and not keys.model:
        return [], {}
    if not certain and (len(models) > MAX_MODELS or min(sizes) < max(2, 0.9 * max(sizes))):
        suggest_model_column(table, name)  # it may as well be a car's model
        return [], {}
    check_model_count(len(models))
    log.info("%s: the column %s names %d models. drop= ignores it.", table.path, name, len(models))
    return [name], models


def _models_by_tuning(table: Table, keys: PredictionKeys, free: list[str]) -> _Models:
    """R's caret and tidymodels save the held-out predictions of every candidate in one table."""
    if {"pred", "obs", "rowIndex"} <= set(table.columns):
        example, names = "rowIndex", [n for n in free if n not in ("pred", "obs", "Resample")]
    else:
        example, names = ".row", [n for n in free if n == ".config" and ".row" in table.columns]
    if not (names := [name for name in names if _has_every_example(table, name, example)]):
        return [], {}
    models = _rows_by_name(read_settings(table, names, " "))
    check_model_count(len(models))
    log.info(
        f"{table.path}: each of {len(models)} tuning candidates is a model, as with "
        f"model={' and '.join(names)}. drop= ignores a column."
    )
    return names, models


def _has_every_example(table: Table, name: str, example: str) -> bool:
    """Whether the column varies, and each of its values was tried on nearly all the examples."""
    pairs = pd.DataFrame({"id": table.columns[example], "value": table.columns[name]})
    ids, values = pairs.nunique()
    return bool(values > 1 and len(pairs.drop_duplicates()) >= 0.9 * ids * values)


def find_prediction_columns(
    table: Table, keys: PredictionKeys, predicts: bool = True, has_truth: bool = False
) -> PredictionTable:
    """Each column's role: by a key if the table has that column, and otherwise by usual names.

    ``predicts`` is false for a table of the truth. ``has_truth`` says that the targets are known
    from another source.
    """
    outputs = (keys.prediction, keys.probability) if predicts else ()
    free = free_columns(table, keys, keys.target, *outputs)

    def claim(given: str | None, usual_names: tuple[str, ...]) -> str | None:
        name = (given and table.match(given)) or usual.first_of(usual_names, free)
        if name in free:
            free.remove(name)
        return name

    found = PredictionTable(table, claim(keys.target, usual.TARGETS))
    if predicts:
        is_mlr = found.target == "truth"  # outside R's mlr, a response is as often the target
        found.prediction = claim(keys.prediction, usual.PREDICTIONS + ("response",) * is_mlr)
        found.probability = claim(keys.probability, usual.PROBABILITIES)
        if found.target in (found.prediction, found.probability):  # both keys name it
            found.target = None
        if not (keys.probability and table.match(keys.probability)):
            matches = filter(None, map(usual.CLASS_PROBABILITY.fullmatch, free))
            found.class_columns = {match[1]: match[0] for match in matches}
            free = [name for name in free if name not in found.class_columns.values()]
    given_id = keys.id and table.match(keys.id)
    found.id_candidates = [given_id] if given_id else _id_candidates(table, free)
    rest = [name for name in free if name not in (*found.id_candidates, _SAVED_INDEX)]
    if not predicts:
        if len(rest) == 1 and not (found.target or has_truth):
            found.target = rest[0]
        return found

    if not (found.probability or found.class_columns):
        found.class_columns = _columns_that_sum_to_one(found, rest, keys.classes is not None)
    if found.output_columns:
        return found
    is_submitted = found.target and (keys.target or usual.words(found.target) in usual.SUBMITTED)
    if len(rest) == 1:
        found.prediction = rest[0]
    elif has_truth and is_submitted and not rest:
        found.prediction, found.target = found.target, None
    else:
        raise InputError(
            f"{table.path} has no column of predictions by a usual name, among "
            f"{listing(table.columns)}. Name it with prediction= or probability=; each model needs "
            "a file, or rows, of its own. For losses or scores, use losses= or scores=."
        )
    return found


def names_resamples(table: Table, name: str) -> bool:
    """Whether the column holds tidymodels' ``Fold1``, ``Fold2``, … or the like."""
    return all(_RESAMPLE.fullmatch(str(cell)) for cell in pd.unique(table.columns[name]))


def _id_candidates(table: Table, free: list[str]) -> list[str]:
    def may_be_ids(name: str) -> bool:
        if not (usual.is_example_id(name) or usual.words(name) == "sample id"):
            return False
        varies = len(pd.unique(table.columns[name])) > 1
        return varies and not has_fractions(table, name) and not names_resamples(table, name)

    names = sorted(filter(may_be_ids, free), key=lambda n: usual.words(n) not in _LIKELIEST_IDS)
    if _SAVED_INDEX in free and (table.text(_SAVED_INDEX) != "").all():
        index = read_ids(table, _SAVED_INDEX)
        # An index of 0, 1, 2, … adds nothing to the rows' positions.
        if not (np.array_equal(index, np.arange(len(table)).astype(str)) or has_repeats(index)):
            names.append(_SAVED_INDEX)
    return names


def _columns_that_sum_to_one(
    found: PredictionTable, free: list[str], has_stated_order: bool
) -> dict[str, str]:
    """Columns of probabilities without a usual name, by their classes. Empty if there are none.

    Beside a column of predictions, such columns might be inputs. There they must be named after
    the classes, or else be numbered while the user has stated the order of the classes.
    """
    table = found.table
    if len(shares := _within_unit_interval(table, free)) < 2:
        return {}
    with_labels = filter(None, (found.prediction, found.target))
    label_sets = [pd.unique(table.cells(name)).astype(str) for name in with_labels]
    for names in _subsets(shares, sorted({label for labels in label_sets for label in labels})):
        if len(names) < 2 or np.any(abs(sum(shares[name] for name in names) - 1) > SUM_TOLERANCE):
            continue
        if not table.has_header:
            return {str(k): name for k, name in enumerate(names)}
        namings = list(_namings(names))
        for labels, naming in product(label_sets, namings):
            if set(respell(labels, list(naming))) <= set(naming):
                return naming
        if not found.prediction or (has_stated_order and column_positions(list(namings[-1]))):
            return namings[-1]
    return {}


def _within_unit_interval(table: Table, names: list[str]) -> dict[str, np.ndarray]:
    """The values of the columns that lie between 0 and 1. A few damaged cells are refused later."""
    shares = {}
    for name in names:
        with suppress(InputError):  # an unclear decimal mark in an unrelated column does no harm
            values = table.numbers(name).values
            known = values[~np.isnan(values)]
            if len(known) > 0.8 * len(values) and (abs(known - 0.5) <= 0.5 + RANGE_TOLERANCE).all():
                shares[name] = values
    return shares


def _subsets(shares: dict[str, np.ndarray], classes: list[str]) -> Iterator[list[str]]:
    """Sets of columns that may belong together, since a setting or an input may lie among them."""
    names = list(shares)
    yield names
    is_class = dict(zip(names, np.isin(respell(np.array(names), classes), classes), strict=True))
    yield [name for name in names if is_class[name] or np.nanstd(shares[name]) > 1e-12]
    for pattern in _PREFIXES:
        yield from _by_prefix(names, pattern).values()
    yield [name for name in names if is_class[name]]


def _namings(names: list[str]) -> Iterator[dict[str, str]]:
    """The columns by their whole names, and then by the part of each name that is its class."""
    yield {name: name for name in names}
    if all(matches := [_CLASS_IN_NAME.fullmatch(name) for name in names]):
        yield {match[str(match.lastgroup)]: match[0] for match in matches if match}
        return
    for pattern in _PREFIXES:
        for prefix, sharing in _by_prefix(names, pattern).items():
            if sharing == names:
                yield {name.removeprefix(prefix): name for name in names}
                return


def _by_prefix(names: list[str], pattern: re.Pattern[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for match in filter(None, map(pattern.match, names)):
        groups.setdefault(match[0], []).append(match.string)
    return groups
