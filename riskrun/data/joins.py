"""Rows that a join multiplied: they share a target and several inputs, and differ in the rest.

A customer's rows, one for each order, all have that customer's income, age and target. A model can
look the target up by those inputs, although no two rows are equal.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from riskrun.data.copies import never_repeats, values_of
from riskrun.data.examples import Examples
from riskrun.data.text_inputs import TextInputs

#: A column that tells the joined things apart has at least so many values.
MANY_VALUES = 30
#: A column goes with another if, among rows that share the other, this much of its variety is gone.
STEADY = 0.8
#: The share of a split from which joined rows matter, and the fewest rows that show anything.
MANY_ROWS, FEWEST_ROWS = 0.1, 10
#: At most so many of the training rows' numbers are looked at.
CELLS = 1_000_000


def _start(split: Examples, share: float) -> np.ndarray:
    """``[column, example]`` for the table's first rows, as a join keeps its copies together."""
    count = max(int(share * len(split)), 1)
    return np.ascontiguousarray(values_of(split, np.argsort(split.ids, kind="stable")[:count]))


def _is_steady(own: np.ndarray, same: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Whether rows agree with those of the ``same`` value far more than with the ``near`` ones.

    So a column that merely changes slowly with the value is not steady.
    """
    apart = (own != near).sum(-1)
    return (apart >= FEWEST_ROWS) & ((own != same).sum(-1) <= (1 - STEADY) * apart)


def _first_rows(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """As ``np.unique``'s ``return_index``, without its slow stable sort."""
    return np.minimum.reduceat(values.argsort(), counts.cumsum() - counts)


def _places(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """As ``among.searchsorted(values)``, which is far quicker for values in order."""
    order, places = values.argsort(), np.empty(len(values), int)
    places[order] = among.searchsorted(values[order])
    return places


def _joined_by(column: int, held: np.ndarray, train: np.ndarray) -> float:
    """The share of ``held`` that repeats training's target and two inputs, this one among them."""
    distinct, counts = np.unique(train[column], return_counts=True)
    if len(distinct) < MANY_VALUES:
        return 0
    first = _first_rows(train[column], counts)
    at = _places(held[column], distinct).clip(max=len(distinct) - 1)
    rows = (distinct[at] == held[column]) & (counts[at] <= train.shape[1] / MANY_VALUES)
    same, near = first[at[rows]], first[at[rows] - 1]
    if not _is_steady(held[-1, rows], train[-1, same], train[-1, near]):
        return 0
    own = held[:, rows]
    steady, agrees = _is_steady(own, train[:, same], train[:, near]), own == train[:, same]
    if steady[:-1].sum() < 2:
        return 0
    # Rows that are equal throughout are judged as copies.
    return float((agrees[steady].all(0) & ~agrees.all(0)).sum() / len(rows))


def _without_texts(split: Examples) -> Examples:
    """A text's words go together by themselves, so they would pass for a join."""
    inputs = split.inputs
    return replace(split, inputs=inputs.columns) if isinstance(inputs, TextInputs) else split


def is_joined(split: Examples, train: Examples) -> bool:
    """Whether many of the split's rows are training rows but for some of their columns."""
    split, train = _without_texts(split), _without_texts(train)
    is_table = split.inputs.resident and train.inputs.resident and split.targets.ndim == 1
    if not is_table or len(train) < MANY_VALUES or never_repeats(split):
        return False
    share = min(CELLS / (len(values_of(train, np.arange(1))) * len(train)), 1)
    held, used = _start(split, share), _start(train, share)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        shares = pool.map(lambda column: _joined_by(column, held, used), range(len(held) - 1))
        return any(joined > MANY_ROWS for joined in shares)
