"""The other columns of a file of predictions, which a rule may use as a model's inputs.

They feed the error model, and tell a row's group. Such a file often has columns that were computed
from the target too, such as a residual. Those would not be known for new rows, and are left out.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from riskrun.data.tables.encoder import Encoder, Numeric
from riskrun.data.tables.inputs import linear_combination
from riskrun.data.tables.labels import is_free_text
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.predictions import Predictions
from riskrun.progress import silenced

#: A column restates a quantity if it puts pairs of rows in the same order this consistently.
MAX_CONCORDANCE = 0.99
#: The most rows whose pairs are compared.
COMPARED_ROWS = 500


def fit_covariates(
    predictions: Predictions, free: Sequence[str], asked: list[str] | None, may_leak: bool
) -> tuple[Encoder, str]:
    """The encoder of the ``asked`` columns, or else of the ``free`` ones that are of use.

    ``predictions`` are the tuning rows. Also returns a sentence on the columns, or none.
    """
    table, rows = predictions.examples.tables[-1]
    if asked is not None:
        names, leaks = [table.find(name, "features") for name in asked], []
        if taken := [name for name in names if name not in free]:
            raise InputError(f"features names {listing(taken)}, which has another role here.")
    else:
        names = usable_columns(
            table, [x for x in free if usual.words(x) not in usual.BOOKKEEPING], rows
        )
        outcomes = np.asarray(predictions.decisions), predictions.targets
        leaks = _leaking_columns(table, names, rows, *outcomes) if may_leak and names else []
    names = [name for name in names if name not in leaks]
    sentences = [f"The error model also reads {listing(names, 8)}."] * bool(names)
    sentences += [f"It leaves out {listing(leaks, 8)}, which may restate the target."] * bool(leaks)
    sentences += ["features= overrules this."] * bool(sentences and asked is None)
    return encoder_of(table, names, rows), " ".join(sentences)


def encoder_of(table: Table, names: list[str], rows: np.ndarray) -> Encoder:
    with silenced():  # its advice is about keys of training
        return Encoder.fit(table, names, [], rows, keeps_missing=True) if names else Encoder([])


def usable_columns(table: Table, names: Sequence[str], rows: np.ndarray) -> list[str]:
    """Those of ``names`` that can be encoded from these ``rows``, and are no ids or free text."""

    def is_usable(name: str) -> bool:
        try:
            if table.kind(name) == "empty" or table.looks_like_id(name):
                return False
            return not is_free_text(table, name) and Encoder.fit(table, [name], [], rows).width > 0
        except InputError:
            return False

    with silenced():
        return [name for name in names if name not in table.unusable and is_usable(name)]


def _leaking_columns(
    table: Table, names: Sequence[str], rows: np.ndarray, values: np.ndarray, targets: np.ndarray
) -> list[str]:
    """Those of ``names`` that seem to restate the ``targets``, or the errors of the ``values``."""
    rows, values, targets = (x[:: 1 + len(x) // COMPARED_ROWS] for x in (rows, values, targets))
    errors = targets - values
    with np.errstate(all="ignore"):
        quantities = [targets, errors, abs(errors), errors / targets, abs(errors / targets)]
    features = encoder_of(table, list(names), rows).features
    numbers = {f.name: table.numbers(f.name).values[rows] for f in features if type(f) is Numeric}

    def restates(name: str, quantity: np.ndarray) -> bool:
        if (column := numbers.get(name)) is None:  # a category ranks as its mean
            by_label = pd.Series(quantity).groupby(table.labels(name)[rows])
            if by_label.ngroups > len(rows) / 5:
                return False
            column = by_label.transform("mean").to_numpy()
        return _concordance(column, quantity) > MAX_CONCORDANCE

    found = {x for x in names if _has_name_of_outcome(x) or any(restates(x, q) for q in quantities)}
    others = {name: column for name, column in numbers.items() if name not in found}
    found |= set(linear_combination(others | {"": values}, targets))
    if (is_positive := targets > 0).any():  # a product, such as a price per area times the area
        factors = {name: x[is_positive] for name, x in (others | {"": values}).items()}
        logs = {name: np.log(x) for name, x in factors.items() if (x > 0).all()}
        found |= set(linear_combination(logs, np.log(targets[is_positive])))
    return [name for name in names if name in found]


def _has_name_of_outcome(name: str) -> bool:
    words = usual.words(name)
    is_target = words in usual.TARGETS and words != "y"  # which may be a coordinate
    return is_target or usual.is_loss(name) or bool(re.search(r"\b(resid(uals?)?|m?ape)\b", words))


@np.errstate(invalid="ignore")
def _concordance(first: np.ndarray, second: np.ndarray) -> float:
    """The size of Goodman and Kruskal's gamma, or 0 if too few pairs differ in both."""
    signs = np.nan_to_num(np.sign(first[:, None] - first) * np.sign(second[:, None] - second))
    pairs = np.count_nonzero(signs)
    return abs(signs.sum()) / pairs if pairs > 8 * len(first) else 0.0


def encode_covariates(encoder: Encoder, table: Table) -> Tensor:
    """``[rows, width]``. A table that lacks one of the columns is refused."""
    if missing := [name for name in encoder.names if table.match(name) is None]:
        raise InputError(
            f"{table.path} lacks {listing(missing, 8)}, which the rule uses. Add that, or run "
            f"control again with 'drop=[{','.join(missing[:8])}]'."
        )
    return encoder.encode(table)
