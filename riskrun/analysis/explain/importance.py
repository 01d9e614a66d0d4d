"""Permutation importance: how much each risk rises when one input's values are shuffled.

Rows, or whole clusters, swap values only within small random *circles* of two to five. The circles
are independent of one another, so the delta method over circles gives each rise an interval.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.intervals import Interval
from riskrun.bounds.approximate import delta_method
from riskrun.data.examples import Examples
from riskrun.data.inputs import Inputs, TensorInputs
from riskrun.data.metadata import WIDEST_ARRAY
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.randomness import generator
from riskrun.data.tables.encoder import Encoder
from riskrun.data.text_inputs import TextInputs
from riskrun.progress import Progress
from riskrun.risks import Risk
from riskrun.training.losses import Loss

MAX_CIRCLE_SIZE = 5
#: Circles are made smaller, down to pairs, until there are this many circles.
MIN_CIRCLES = 100


@dataclass
class WatchedRisk:
    """A ``risk`` whose increase is measured. Its ``loss`` is clipped to ``bound``, if given."""

    risk: Risk
    loss: Loss
    bound: float | None

    def losses(self, outputs: torch.Tensor, examples: Examples) -> np.ndarray:
        losses = self.loss(outputs, examples.targets).detach().double().numpy()
        return losses if self.bound is None else losses.clip(0, self.bound)


@dataclass
class Permutations:
    """Row ``rows[k]`` takes a value from row ``donors[k]``. Both are in circle ``circles[k]``."""

    rows: np.ndarray
    donors: np.ndarray
    circles: np.ndarray

    @classmethod
    def draw(cls, units: np.ndarray, counted: np.ndarray, budget: int, seed: int) -> "Permutations":
        """About ``budget`` pairs. Each row takes a value from every other unit in its circle.

        ``units`` numbers each row's cluster, or the row itself, from 0. Only the rows in the mask
        ``counted`` take values, though any row may give one.
        """
        rng = generator(seed, "importance")
        size = min(1 + budget // counted.sum(), (units.max() + 1) // MIN_CIRCLES)
        size = int(np.clip(size, 2, MAX_CIRCLE_SIZE))
        # After renumbering the units at random, each run of ``size`` numbers is a circle.
        units = rng.permutation(units.max() + 1)[units]
        rows_by_unit, counts = np.argsort(units, kind="stable"), np.bincount(units)
        starts = counts.cumsum() - counts
        rows = np.flatnonzero(counted & (units < len(counts) // size * size))
        rows = np.sort(rng.permutation(rows)[:budget])
        shifts = np.repeat(np.arange(1, size), len(rows))
        rows = np.tile(rows, size - 1)
        circles = units[rows] // size
        donor_units = circles * size + (units[rows] + shifts) % size
        donors = rows_by_unit[starts[donor_units] + rng.integers(counts[donor_units])]
        return cls(rows, donors, np.unique(circles, return_inverse=True)[1])


@dataclass
class InputPositions:
    """Where one column went: its indices among the encoded ``numbers``, and among the ``texts``."""

    numbers: list[int] = field(default_factory=list)
    texts: list[int] = field(default_factory=list)


def input_positions(preprocessor: Preprocessor, inputs: Inputs) -> dict[str, InputPositions]:
    """The positions of each input column. Images and wide arrays have no columns."""
    if (encoder := preprocessor.encoder) is None:
        values = inputs.values if isinstance(inputs, TensorInputs) else torch.zeros(0)
        width = values.shape[1] if values.ndim == 2 and values.shape[1] <= WIDEST_ARRAY else 0
        names = preprocessor.saved.get("columns") or [f"input_{k + 1}" for k in range(width)]
        return {name: InputPositions([index]) for index, name in enumerate(names)}
    return encoded_positions(encoder)


def encoded_positions(encoder: Encoder) -> dict[str, InputPositions]:
    positions, start = {name: InputPositions() for name in encoder.names}, 0
    for feature in encoder.features:
        positions[feature.name].numbers.extend(range(start, start + feature.width))
        start += feature.width
    for index, text in enumerate(encoder.texts):
        positions[text.name].texts.append(index)
    return positions


def importance(
    examples: Examples,
    positions: dict[str, InputPositions],
    predict: Callable[[Examples], torch.Tensor],
    risks: list[WatchedRisk],
    permutations: Permutations,
    delta: float,
) -> pd.DataFrame:
    """``importance.csv``: for each of the ``risks``, the columns from the largest increase down.

    Each interval is approximate, and aims at ``delta`` on its own.
    """
    rows, donors = examples.take(permutations.rows), examples.inputs.take(permutations.donors)
    original = predict(rows)
    original_losses = [watched.losses(original, rows) for watched in risks]
    increases: list[dict[str, Interval]] = [{} for _ in risks]
    with Progress("Shuffling", len(positions), "columns") as progress:
        for column in positions:
            shuffled = predict(
                replace(rows, inputs=_swapped(rows.inputs, donors, positions[column]))
            )
            for by_column, watched, before in zip(increases, risks, original_losses, strict=True):
                if torch.equal(shuffled, original):  # the model does not use the column
                    by_column[column] = Interval(0.0, 0.0, 0.0)
                    continue
                after = watched.losses(shuffled, rows)
                by_column[column] = _increase(watched, before, after, permutations.circles, delta)
            progress.advance()
    records = [
        (column, watched.risk.name, *increase, watched.loss.name, float(watched.risk(before)))
        for by_column, watched, before in zip(increases, risks, original_losses, strict=True)
        for column, increase in sorted(by_column.items(), key=lambda pair: -pair[1].value)
    ]
    columns = ["column", "risk", "increase", "lower", "upper", "loss", "before"]
    return pd.DataFrame(records, columns=columns)


def _swapped(inputs: Inputs, donors: Inputs, positions: InputPositions) -> Inputs:
    """``inputs`` with the ``donors``' values in one column."""
    if isinstance(inputs, TextInputs) and isinstance(donors, TextInputs):
        texts = inputs.texts.copy()
        texts[:, positions.texts] = donors.texts[:, positions.texts]
        return TextInputs(_swapped_numbers(inputs.columns, donors.columns, positions), texts)
    assert isinstance(inputs, TensorInputs) and isinstance(donors, TensorInputs)
    return _swapped_numbers(inputs, donors, positions)


def _swapped_numbers(
    inputs: TensorInputs, donors: TensorInputs, positions: InputPositions
) -> TensorInputs:
    values = inputs.values.clone()
    values[:, positions.numbers] = donors.values[:, positions.numbers]
    return replace(inputs, values=values)


def _increase(
    watched: WatchedRisk, before: np.ndarray, after: np.ndarray, circles: np.ndarray, delta: float
) -> Interval:
    if np.array_equal(before, after) and watched.bound is not None and watched.risk.name == "mean":
        # No loss changed, so bound the probability of a change, as the rule of three does.
        margin = watched.bound * np.log(2 / delta) / (circles.max() + 1)
        return Interval(0.0, -margin, margin)
    return Interval(*delta_method(np.stack([after, before]), watched.risk, delta, circles))
