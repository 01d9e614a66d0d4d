"""Approximate intervals, from resampling the same examples for every model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from riskrun.progress import Progress
from riskrun.risks import Risk, Sorted

#: With fewer examples than this behind a risk, the bootstrap's coverage collapses.
MIN_CARRIERS = 30
#: Resampled losses held at once.
BLOCK = 1 << 19


@dataclass
class Bootstrap:
    """``values[model, risk]``, ``draws[resample, model, risk]``, and where the tail is too thin."""

    values: np.ndarray
    draws: np.ndarray
    thin: np.ndarray

    def intervals(self, delta: float) -> np.ndarray:
        """Percentile intervals ``[model, risk, 2]``, each taken on its own."""
        ends = np.moveaxis(np.quantile(self.draws, [delta / 2, 1 - delta / 2], axis=0), 0, -1)
        # No spread among the resamples is a lack of evidence, not certainty.
        unusable = self.thin | np.isclose(ends[..., 0], ends[..., 1], rtol=1e-12, atol=0)
        return np.where(unusable[..., None], [-np.inf, np.inf], ends)

    def margins(self, delta: float) -> np.ndarray:
        """Half-widths ``[a, b, risk]`` for the differences a − b, for all pairs and risks at once.

        They come from the largest standardised deviation in each resample.
        """
        deviations = self.draws - self.values
        spread = np.zeros((len(self.values), *self.values.shape))
        unusable = self.thin[:, None] | self.thin[None]
        largest = np.zeros(len(deviations))
        for a in range(len(self.values)):
            gaps = deviations[:, a : a + 1] - deviations
            spread[a] = np.sqrt(np.square(gaps).mean(0))
            scale = np.where(unusable[a] | (spread[a] == 0), np.inf, spread[a])
            largest = np.maximum(largest, (np.abs(gaps) / scale).max((1, 2)))
        return np.where(unusable, np.inf, np.quantile(largest, 1 - delta, method="higher") * spread)


def bootstrap(
    losses: np.ndarray, risks: Sequence[Risk], resamples: int = 1000, seed: int = 0
) -> Bootstrap:
    """Resample the columns of ``losses[model, example]``."""
    losses = np.asarray(losses, np.float64)
    orders, n = losses.argsort(1), losses.shape[1]
    ranked = np.take_along_axis(losses, orders, 1)

    def evaluate(values: np.ndarray) -> np.ndarray:
        sample = Sorted(torch.from_numpy(values))
        return torch.stack([risk.of_sorted(sample) for risk in risks], -1).numpy()

    rng, draws = np.random.default_rng(seed), np.empty((resamples, len(losses), len(risks)))
    with Progress("Bootstrap", resamples, "resamples") as progress:
        for start in range(0, resamples, step := max(1, BLOCK // n)):
            size = min(step, resamples - start)
            picks = rng.integers(n, size=(size, n)) + n * np.arange(size)[:, None]
            counts = np.bincount(picks.ravel(), minlength=size * n).reshape(size, n)
            for model, (order, values) in enumerate(zip(orders, ranked, strict=True)):
                # Repeating sorted losses by their counts gives each resample already sorted.
                resampled = np.tile(values, size).repeat(counts.take(order, 1).ravel())
                draws[start : start + size, model] = evaluate(resampled.reshape(size, n))
            progress.advance(size)
    carriers = [[risk.carriers(Sorted(torch.from_numpy(x))) for risk in risks] for x in ranked]
    return Bootstrap(evaluate(ranked), draws, ~(np.array(carriers) >= MIN_CARRIERS - 1e-6))
