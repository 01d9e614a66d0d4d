"""Distortion risks: ρ = Σ σᵢ xᵢ over the sorted losses, σᵢ = g(1 − (i−1)/n) − g(1 − i/n)."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from riskrun.risks import sorting
from riskrun.risks.base import Influence, Risk, effective_count
from riskrun.risks.sample import Sample, Sorted, expectation, is_eager, uniform_survival

#: How many sample sizes' weights a risk caches: two batch sizes, three splits, and one more.
CACHED_SIZES = 6
_CPU = torch.device("cpu")
#: Long vectors of weights are made in blocks that fit the CPU's cache.
BLOCK = 1 << 16


class _Profile:
    """A distortion's weights for n equally weighted examples."""

    def __init__(self, levels: Tensor, sigma: Tensor) -> None:
        self.levels, self.sigma = levels, sigma

    @cached_property
    def arrays(self) -> tuple[np.ndarray, dict[torch.dtype, np.ndarray]]:
        sigma = self.sigma.numpy()
        return self.levels.numpy(), {torch.float64: sigma, torch.float32: sigma.astype("float32")}

    @cached_property
    def window(self) -> tuple[int, int]:
        """The first and last positions of non-zero weight."""
        weighted = self.sigma.numpy() != 0
        return int(weighted.argmax()), len(weighted) - 1 - int(weighted[::-1].argmax())


class DistortionRisk(Risk):
    """A risk given by a distortion ``g`` of the survival probability.

    Equal losses share their weight, in proportion to their sample weights, so that no result
    depends on the order of the examples.
    """

    monotone = True
    #: Whether g is one linear ramp or step, so that selection can replace sorting.
    is_ramp = False

    @abstractmethod
    def g(self, t: Tensor) -> Tensor:
        """The distortion of float64 probabilities ``t``: non-decreasing, g(0) = 0, g(1) = 1."""

    def levels(self, t: Tensor) -> Tensor:
        """``g``, with g(0) exactly 0 and g(1) exactly 1."""
        return torch.where(t <= 0, 0.0, torch.where(t >= 1, 1.0, self.g(t.clamp(0, 1))))

    def levels_near(self, t: Tensor) -> Tensor:
        """:meth:`levels` for sums of masses, which rounding may have moved off 0 or 1."""
        return self.levels(torch.where(t > 1 - 1e-14, 1.0, t * (t > 1e-14)))

    @property
    def is_concave(self) -> bool:
        """Whether a higher loss never has a lower weight. It is judged on a grid."""
        small = 2.0 ** torch.arange(-60, -12, dtype=torch.float64, device=_CPU)
        even = torch.linspace(0, 1, 4097, dtype=torch.float64, device=_CPU)
        t = torch.cat([even[:1], small, even[1:]])
        g = self.levels(t)
        chords = torch.lerp(g[:-2], g[2:], (t[1:-1] - t[:-2]) / (t[2:] - t[:-2]))
        return bool((g[1:-1] >= chords - 1e-12).all())

    def _new_profile(self, n: int, device: torch.device, eager: bool) -> _Profile:
        if not (eager and device.type == "cpu" and n > BLOCK):
            levels = self.levels(uniform_survival(n, device))
            return _Profile(levels, levels[:-1] - levels[1:])
        # NumPy's allocator asks for huge pages, which avoids most of the page faults.
        levels, sigma = torch.from_numpy(np.empty(n + 1)), torch.from_numpy(np.empty(n))
        steps = torch.arange(BLOCK, dtype=torch.float64, device=device)
        for start in range(1, n, BLOCK):
            inner = (n - start - steps[: n - start]).div_(n)
            levels[start : start + len(inner)] = self.g(inner)
        levels[0], levels[n] = 1, 0
        return _Profile(levels, torch.sub(levels[:-1], levels[1:], out=sigma))

    def _profile(self, n: int, device: torch.device, eager: bool = True) -> _Profile:
        if not eager:
            return self._new_profile(n, device, eager)
        if not self.is_immutable:
            with torch.no_grad():
                return self._new_profile(n, device, eager)
        cache = self.__dict__.setdefault("_profiles", {})
        if (profile := cache.get((n, device))) is None:
            if len(cache) >= CACHED_SIZES:
                cache.clear()
            with torch.inference_mode(False), torch.no_grad():
                profile = cache[n, device] = self._new_profile(n, device, eager)
        return profile

    def _uniform(self, values: Tensor) -> _Profile:
        return self._profile(values.shape[-1], values.device, is_eager(values))

    def _levels_of(self, distribution: Sorted) -> Tensor:
        if distribution.mass is None:
            return self._uniform(distribution.values).levels
        return self.levels(distribution.survival)

    def position_weights(self, distribution: Sorted) -> Tensor:
        """The weight of each position, before equal losses share theirs."""
        if distribution.mass is None:
            return self._uniform(distribution.values).sigma
        return -self._levels_of(distribution).diff()

    def _host_shares(self, sample: Sample) -> Tensor | None:
        """The CPU fast path, for finite unweighted losses. None for any others."""
        if not sample.on_host or sample.mass is not None:
            return None
        x = sample.losses.numpy(force=True)
        profile = self._profile(x.size, _CPU)
        levels, sigma = profile.arrays
        if self.is_ramp and x.size > sorting.SMALL:
            shares = sorting.shares_by_selection(x, *profile.window, levels)
            return None if shares is None else torch.from_numpy(shares)
        if "ranking" not in sample.memo:
            sample.memo["ranking"] = sorting.rank(x)
        if (ranking := sample.memo["ranking"]) is None:
            return None
        return torch.from_numpy(
            sorting.shares_by_ranking(ranking, sigma[sample.losses.dtype], levels)
        )

    def _device_shares(self, sample: Sample) -> Tensor:
        """The general path: any device and any input, with no wait for a GPU."""
        distribution, order = sample.ranked()
        x, mass = distribution.values, distribution.mass
        start, stop = torch.searchsorted(x, x), torch.searchsorted(x, x, right=True)
        levels = self._levels_of(distribution)
        if mass is None:
            shares = (levels[start] - levels[stop]) / (stop - start)
        else:
            tied = torch.zeros_like(levels).index_add(0, start, mass)[start]
            shares = (levels[start] - levels[stop]) * torch.where(mass == 0, 0, mass / tied)
        shares = torch.where(x[-1].isnan(), torch.nan, shares).to(sample.losses.dtype)
        return torch.empty_like(shares).scatter(0, order, shares)

    def of_sample(self, sample: Sample) -> Tensor:
        if (shares := self._host_shares(sample)) is None:
            return expectation(sample.losses, self._device_shares(sample))
        if shares.shape[0] <= sorting.SMALL:
            return torch.dot(sample.losses, shares)
        return (sample.losses * shares).sum()  # more accurate than a long float32 dot product

    def shares(self, sample: Sample) -> Tensor:
        shares = self._host_shares(sample)
        return self._device_shares(sample) if shares is None else shares

    def of_sorted(self, distribution: Sorted) -> Tensor:
        sigma = self.position_weights(distribution)
        if distribution.known_finite:
            return distribution.values @ sigma
        return expectation(distribution.values, sigma)

    def effective_size(self, distribution: Sorted) -> float:
        return effective_count(self.position_weights(distribution))

    def influence(self, table: Sorted) -> Influence:
        survival = table.survival

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            # The mass of the *other* examples at or above the current loss, and strictly above.
            at = survival[torch.searchsorted(table.values, current)] - mass * (stored >= current)
            above = survival[torch.searchsorted(table.values, current, right=True)]
            ends = torch.stack([at + mass, above - mass * (stored > current)])
            top, bottom = self.levels_near(ends)
            return torch.where(mass > 0, (top - bottom) / (ends[0] - ends[1]), 0.0)

        return slope

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in self.__dict__.items() if key != "_profiles"}
