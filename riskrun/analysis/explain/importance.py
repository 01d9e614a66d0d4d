"""Which inputs matter: how much each risk rises when a column's values go to other rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.explain.margins import Estimate, by_influence
from riskrun.data.described import WIDEST_ARRAY
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.randomness import generator
from riskrun.data.split import Inputs, Split, TensorInputs
from riskrun.data.text_inputs import TextInputs
from riskrun.progress import Progress
from riskrun.risks import Risk

COLUMNS = ["column", "risk", "increase", "lower", "upper", "loss", "before"]
#: So many rows or clusters at most trade their values among themselves.
LARGEST_CIRCLE = 5
#: Circles are made smaller, down to pairs, to get so many of them.
FEWEST_CIRCLES = 100


@dataclass
class Measure:
    """A ``risk`` of the loss ``name``, which ``losses`` takes from a split's predictions."""

    risk: Risk
    name: str
    losses: Callable[[torch.Tensor, Split], np.ndarray]
    bound: float | None


@dataclass
class Permutations:
    """``rows[k]`` gets a value of ``donors[k]``. Rows of different ``circles`` are independent."""

    rows: np.ndarray
    donors: np.ndarray
    circles: np.ndarray

    @classmethod
    def of(cls, units: np.ndarray, counted: np.ndarray, most: int, seed: int) -> "Permutations":
        """About ``most``, for rows that are ``counted``. A unit takes from each in its circle."""
        rng = generator(seed, "importance")
        wanted = min(1 + most // counted.sum(), (units.max() + 1) // FEWEST_CIRCLES)
        size = int(np.clip(wanted, 2, LARGEST_CIRCLE))
        place = rng.permutation(units.max() + 1)[units]
        members = np.argsort(place, kind="stable")
        counts = np.bincount(place)
        starts = counts.cumsum() - counts
        rows = np.flatnonzero(counted & (place < len(counts) // size * size))
        rows = np.sort(rng.permutation(rows)[:most])
        shifts = np.repeat(np.arange(1, size), len(rows))
        rows = np.tile(rows, size - 1)
        circles = place[rows] // size
        giving = circles * size + (place[rows] + shifts) % size
        donors = members[starts[giving] + rng.integers(counts[giving])]
        return cls(rows, donors, np.unique(circles, return_inverse=True)[1])


@dataclass
class Places:
    """Where a column is among the encoded ``numbers``, and among the ``texts``."""

    numbers: list[int] = field(default_factory=list)
    texts: list[int] = field(default_factory=list)


def places_of(fitted: Preprocessor, inputs: Inputs) -> dict[str, Places]:
    """Images and wide arrays have no columns."""
    if (encoder := fitted.encoder) is None:
        values = inputs.values if isinstance(inputs, TensorInputs) else torch.zeros(0)
        width = values.shape[1] if values.ndim == 2 and values.shape[1] <= WIDEST_ARRAY else 0
        names = fitted.saved.get("columns") or [f"input_{k + 1}" for k in range(width)]
        return {name: Places([place]) for place, name in enumerate(names)}
    places, start = {name: Places() for name in encoder.names}, 0
    for feature in encoder.features:
        places[feature.name].numbers.extend(range(start, start + feature.width))
        start += feature.width
    for place, text in enumerate(encoder.texts):
        places[text.name].texts.append(place)
    return places


def _with_numbers(own: TensorInputs, given: TensorInputs, places: list[int]) -> TensorInputs:
    values = own.values.clone()
    values[:, places] = given.values[:, places]
    return replace(own, values=values)


def _traded(own: Inputs, given: Inputs, places: Places) -> Inputs:
    if isinstance(own, TextInputs) and isinstance(given, TextInputs):
        texts = own.texts.copy()
        texts[:, places.texts] = given.texts[:, places.texts]
        return TextInputs(_with_numbers(own.columns, given.columns, places.numbers), texts)
    assert isinstance(own, TensorInputs) and isinstance(given, TensorInputs)
    return _with_numbers(own, given, places.numbers)


def _increase(
    measure: Measure, losses: list[np.ndarray], circles: np.ndarray, delta: float
) -> Estimate:
    found = by_influence(measure.risk, losses, circles, delta)
    is_unchanged = np.array_equal(losses[0], losses[1])
    if is_unchanged and measure.bound is not None and measure.risk.name == "mean":
        rare = measure.bound * np.log(2 / delta) / (circles.max() + 1)  # a change may be this rare
        return Estimate(0.0, -rare, rare)
    return found


def importance(
    split: Split,
    places: dict[str, Places],
    predict: Callable[[Split], torch.Tensor],
    measures: list[Measure],
    trades: Permutations,
    delta: float,
) -> pd.DataFrame:
    """``importance.csv``, with the largest increase of each risk first.

    Each interval is approximate, and aims at ``delta`` on its own.
    """
    own, given = split.take(trades.rows), split.inputs.take(trades.donors)
    before = predict(own)
    kept = [measure.losses(before, own) for measure in measures]
    found: list[list[tuple]] = [[] for _ in measures]
    with Progress("Shuffling", len(places), "columns") as progress:
        for column, at in places.items():
            after = predict(replace(own, inputs=_traded(own.inputs, given, at)))
            for rows, measure, old in zip(found, measures, kept, strict=True):
                losses = [measure.losses(after, own), old]
                increase = Estimate(0.0, 0.0, 0.0)  # if the model does not use the column
                if not torch.equal(after, before):
                    increase = _increase(measure, losses, trades.circles, delta)
                rows.append(
                    (column, measure.risk.name, *increase, measure.name, float(measure.risk(old)))
                )
            progress.advance()
    ranked = [row for rows in found for row in sorted(rows, key=lambda row: -row[2])]
    return pd.DataFrame(ranked, columns=COLUMNS)
