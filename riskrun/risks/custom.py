"""Distortion risks from a user's own distortion or spectrum."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riskrun.errors import InputError, first_line
from riskrun.risks.base import Holder
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.portable import call_anywhere

Elementwise = Callable[[Tensor], Tensor]

# Five-point Gauss–Lobatto on [0, 1]. It samples a cell's ends, so a jump cannot hide there.
_NODES = (0.0, 0.5 - math.sqrt(3 / 28), 0.5, 0.5 + math.sqrt(3 / 28), 1.0)
_WEIGHTS = (1 / 20, 49 / 180, 16 / 45, 49 / 180, 1 / 20)


def name_of(function: Elementwise, name: str | None, fallback: str) -> str:
    """``name``, else the function's own name, else ``fallback`` (for a lambda)."""
    own = getattr(getattr(function, "func", function), "__name__", "")
    return name or (own if own.isidentifier() else fallback)


def probe(function: Elementwise, grid: Tensor, role: str) -> Tensor:
    """Call a user's function on ``grid``, and explain if it does not work elementwise."""
    advice = f"{role} must map a tensor to a tensor of the same shape, using torch operations"
    try:
        values = call_anywhere(function, grid.clone())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{advice}. It raised: {first_line(error)}") from error
    if not isinstance(values, Tensor) or values.shape != grid.shape:
        raise InputError(f"{advice}.")
    return values.double()


class _Custom(DistortionRisk):
    def __init__(self, name: str, lipschitz: float | None) -> None:
        if lipschitz is not None and not 1 <= lipschitz < math.inf:
            raise InputError(f"lipschitz={lipschitz} cannot hold: a distortion's is at least 1.")
        self._name, self._lipschitz = name, lipschitz

    @property
    def name(self) -> str:
        return self._name

    def holder(self, bound: float) -> Holder | None:
        return None if self._lipschitz is None else Holder(bound * self._lipschitz)


class Distortion(_Custom):
    """The risk of your own ``g``: non-decreasing on [0, 1], with g(0) = 0 and g(1) = 1.

    ``lipschitz``, the largest slope of g, is needed only by the ``theorem`` intervals.

    >>> Distortion(torch.sqrt)([0.0, 0.0, 0.0, 1.0]).item()
    0.5
    """

    def __init__(
        self, g: Elementwise, name: str | None = None, lipschitz: float | None = None
    ) -> None:
        super().__init__(name_of(g, name, "distortion"), lipschitz)
        self._g = g
        values = probe(g, torch.linspace(0, 1, 4097, dtype=torch.float64), "A distortion")
        if not (abs(values[0]) < 1e-6 and abs(values[-1] - 1) < 1e-6):
            raise InputError(
                f"The distortion {self.name} must have g(0) = 0 and g(1) = 1, and has "
                f"g(0) = {values[0]:g} and g(1) = {values[-1]:g}."
            )
        if not (values.diff() >= -1e-12).all():
            raise InputError(f"The distortion {self.name} must be non-decreasing on [0, 1].")
        if lipschitz is not None and values.diff().max() * 4096 > lipschitz * (1 + 1e-6):
            raise InputError(f"The distortion {self.name} is steeper than lipschitz={lipschitz}.")

    def g(self, t: Tensor) -> Tensor:
        return call_anywhere(self._g, t).to(t.dtype)


class Spectral(_Custom):
    """The risk of your own spectrum ``h`` ≥ 0 on the quantile level, with ∫₀¹ h = 1.

    σᵢ is the integral of h over ((i−1)/n, i/n], by adaptive quadrature, so h may jump.
    ``lipschitz``, the largest value of h, is needed only by the ``theorem`` intervals.

    >>> round(Spectral(lambda u: 2 * u)(torch.arange(1.0, 11.0)).item(), 4)
    7.15
    """

    def __init__(
        self, h: Elementwise, name: str | None = None, lipschitz: float | None = None
    ) -> None:
        super().__init__(name_of(h, name, "spectral"), lipschitz)
        self._h = h
        values = probe(h, torch.linspace(0, 1, 4097, dtype=torch.float64)[1:-1], "A spectrum")
        if not (values >= 0).all():
            raise InputError(f"The spectrum {self.name} must be non-negative on (0, 1).")
        if lipschitz is not None and values.max() > lipschitz * (1 + 1e-6):
            raise InputError(f"The spectrum {self.name} exceeds lipschitz={lipschitz}.")
        edges = self._mesh()
        areas = torch.cat([edges.new_zeros(1), self._integral(edges[:-1], edges[1:]).cumsum(0)])
        self._total = float(areas[-1])
        if not abs(self._total - 1) < 1e-3:
            raise InputError(
                f"The spectrum {self.name} must integrate to 1 over [0, 1], and integrates to "
                f"{self._total:g}. Divide it by that."
            )
        self._tables = {edges.device: (edges, areas)}

    def _integral(self, start: Tensor, stop: Tensor) -> Tensor:
        """∫ h(1 − t) dt from ``start`` to ``stop``. h is never called at 0 or 1."""
        total = torch.zeros_like(start)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            level = (1 - torch.lerp(start, stop, node)).clamp(2**-53, 1 - 2**-53)
            total = total + weight * call_anywhere(self._h, level).to(total.dtype)
        return total * (stop - start)

    def _mesh(self) -> Tensor:
        """Halve cells until the rule agrees with itself on each."""
        edges = torch.linspace(0, 1, 4097, dtype=torch.float64)
        found, start, stop = [edges], edges[:-1], edges[1:]
        for _ in range(40):
            middle = (start + stop) / 2
            halves = self._integral(start, middle) + self._integral(middle, stop)
            rough = (halves - self._integral(start, stop)).abs() > 1e-14
            if not 0 < rough.sum() < 50_000:
                break
            found.append(middle[rough])
            start, stop = torch.cat([start[rough], found[-1]]), torch.cat([found[-1], stop[rough]])
        return torch.cat(found).sort().values

    def g(self, t: Tensor) -> Tensor:
        if t.device not in self._tables:
            edges, areas = self._tables[torch.device("cpu")]
            self._tables[t.device] = (
                edges.to(t.device, non_blocking=True),
                areas.to(t.device, non_blocking=True),
            )
        edges, areas = self._tables[t.device]
        cell = torch.searchsorted(edges, t, right=True) - 1
        return (areas[cell] + self._integral(edges[cell], t)) / self._total
