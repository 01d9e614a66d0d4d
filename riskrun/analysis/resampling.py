"""The units that are independent of one another: single examples, clusters, or blocks of time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.randomness import generator
from riskrun.errors import InputError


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
    """A mask of a random ``share`` of the examples, in whole units. ``source`` names them."""
    units = units_of(examples)
    units = np.arange(len(examples.ids)) if units is None else units
    order = generator(seed, "set aside").permutation(units.max() + 1)
    if len(order) < 2:
        raise InputError(f"There are too few rows, or clusters, in {source} to set any aside.")
    return np.isin(units, order[: max(1, round(share * len(order)))])


def describe_units(models: Sequence[ModelLosses]) -> str:
    """What was resampled for these models, which share their examples, and what that assumes."""
    examples = models[0].examples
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
    means = np.bincount(units, np.mean([m.losses for m in models], 0)) / np.bincount(units)
    means -= means.mean()
    if means[1:] @ means[:-1] > 2 / np.sqrt(count) * (means @ means):
        text += " Here neighbouring blocks are alike, so the intervals are probably too narrow."
    return text
