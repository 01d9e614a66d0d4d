"""What the bootstrap draws: single examples, whole clusters, or blocks of time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.bounds.bootstrap import Bootstrap
from riskrun.data.randomness import generator
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import Examples, ModelLosses
from riskrun.risks import Risk


def units_of(examples: Examples) -> np.ndarray | None:
    """Each example's cluster or block, numbered from 0. None if the examples are independent.

    Blocks follow one another in time, and split neither a cluster nor equal times. There are about
    2∛n of them: long ones hold more of the dependence, and Student's t allows for their being few.
    """
    clusters, times = examples.clusters, examples.times
    if times is None:
        return None if clusters is None else np.unique(clusters, return_inverse=True)[1]
    if clusters is not None:
        times = pd.Series(times).groupby(clusters).transform("min").to_numpy()
    _, codes, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    blocks = (middles * round(2 * len(times) ** (1 / 3))).astype(int)
    return np.unique(blocks, return_inverse=True)[1][codes]


def random_share(examples: Examples, share: float, seed: int, source: str) -> np.ndarray:
    """Marks a share of the examples of ``source``, in whole clusters or blocks of time."""
    units = units_of(examples)
    units = np.arange(len(examples.ids)) if units is None else units
    order = generator(seed, "set aside").permutation(units.max() + 1)
    if len(order) < 2:
        raise InputError(f"There are too few rows, or clusters, in {source} to set any aside.")
    return np.isin(units, order[: max(1, round(share * len(order)))])


def resample(
    columns: Sequence[ModelLosses], risks: Sequence[Risk], count: int, seed: int
) -> Bootstrap:
    """The bootstrap of models that share their examples."""
    losses, examples = np.stack([column.losses for column in columns]), columns[0].examples
    return bounds.bootstrap(losses, risks, count, seed, examples.groups, units_of(examples))


def within_range(
    ends: np.ndarray, columns: Sequence[ModelLosses], risks: Sequence[Risk], bound: float | None
) -> np.ndarray:
    """Approximate ``ends[model, risk, 2]``, cut to what the risks of these losses can be."""
    ends = ends.copy()
    if min(column.losses.min() for column in columns) >= 0:
        for r, risk in enumerate(risks):
            if risk.monotone and (known := np.isfinite(ends[:, r, 0])).any():
                least, most = bounds.risk_range(risk, bound or 1.0)
                ends[known, r] = ends[known, r].clip(least, most if bound else None)
    return ends


def describe_units(columns: Sequence[ModelLosses]) -> str:
    """What was resampled for these models, which share their examples, and what that assumes."""
    examples = columns[0].examples
    if (units := units_of(examples)) is None:
        return ""
    count = units.max() + 1
    if examples.times is None:
        text = f"Whole clusters were resampled, {count:,} in all, which must be independent."
        return text + (" With fewer than 30, the intervals are rough." if count < 30 else "")
    text = (
        f"{count:,} blocks of time were resampled, which assumes that the losses neither drift "
        "nor depend on one another for longer than a block."
    )
    means = np.bincount(units, np.mean([c.losses for c in columns], 0)) / np.bincount(units)
    means -= means.mean()
    if means[1:] @ means[:-1] > 2 / np.sqrt(count) * (means @ means):
        text += " Here neighbouring blocks are alike, so the intervals are probably too narrow."
    return text
