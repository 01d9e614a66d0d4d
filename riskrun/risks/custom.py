"""Risks made from a user's function: a distortion, a spectrum, or the φ of a certainty equivalent.

Each function maps a tensor elementwise, and is checked on a grid when the risk is made.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from riskrun.errors import InputError, first_line
from riskrun.risks.base import Holder, Influence, Risk
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.sample import Sample, Sorted, expectation


def _device_wanted(error: Exception, tried: torch.device) -> torch.device | None:
    """The other device that torch's error names.

    That is the only way to find the device of a closure's tensors.
    """
    message = str(error)
    named = re.findall(r"\b(?:cpu|cuda:\d+)\b", message) if "device" in message else []
    return next((torch.device(name) for name in named if name != str(tried)), None)


def call_anywhere(function: Callable[..., Any], *tensors: Tensor) -> Any:
    """Call a user's function, which may hold tensors on another device than its arguments'.

    In that case it is computed there, and the result is moved back.
    """
    try:
        result = function(*tensors)
    except (RuntimeError, TypeError) as error:
        if (wanted := _device_wanted(error, tensors[0].device)) is None:
            raise
        result = function(*(tensor.to(wanted) for tensor in tensors))
    return result.to(tensors[0].device) if isinstance(result, Tensor) else result


Elementwise = Callable[[Tensor], Tensor]

# Five-point Gauss–Lobatto on [0, 1]. It samples a cell's ends, so it detects a jump near them.
_NODES = (0.0, 0.5 - math.sqrt(3 / 28), 0.5, 0.5 + math.sqrt(3 / 28), 1.0)
_WEIGHTS = (1 / 20, 49 / 180, 16 / 45, 49 / 180, 1 / 20)


def _name_of(function: Elementwise, name: str | None, fallback: str) -> str:
    """``name``, else the function's own name, else ``fallback`` (for a lambda)."""
    own = getattr(getattr(function, "func", function), "__name__", "")
    return name or (own if own.isidentifier() else fallback)


def _probe(function: Elementwise, grid: Tensor, role: str) -> Tensor:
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
        super().__init__(_name_of(g, name, "distortion"), lipschitz)
        self._g = g
        values = _probe(g, torch.linspace(0, 1, 4097, dtype=torch.float64), "A distortion")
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
        super().__init__(_name_of(h, name, "spectral"), lipschitz)
        self._h = h
        values = _probe(h, torch.linspace(0, 1, 4097, dtype=torch.float64)[1:-1], "A spectrum")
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
        self._grid = edges[:: 1 + len(edges) // 256][1:-1]
        self._on_grid = _probe(h, self._grid, "A spectrum")

    def _check_unchanged(self) -> None:
        """h was integrated once, so a later change in it cannot take effect."""
        if not torch.allclose(_probe(self._h, self._grid, "A spectrum"), self._on_grid, 1e-6, 0):
            raise InputError(f"The spectrum {self.name} has changed. Make a new Spectral of it.")

    def _integral(self, start: Tensor, stop: Tensor) -> Tensor:
        """∫ h(1 − t) dt from ``start`` to ``stop``. h is never called at 0 or 1."""
        total = torch.zeros_like(start)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            level = (1 - torch.lerp(start, stop, node)).clamp(2**-53, 1 - 2**-53)
            total = total + weight * call_anywhere(self._h, level).to(total.dtype)
        return total * (stop - start)

    def _mesh(self) -> Tensor:
        """Halve the cells until the quadrature of each equals that of its two halves."""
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
        if not torch.compiler.is_compiling():
            self._check_unchanged()
        if t.device not in self._tables:
            edges, areas = self._tables[torch.device("cpu")]
            self._tables[t.device] = (
                edges.to(t.device, non_blocking=True),
                areas.to(t.device, non_blocking=True),
            )
        edges, areas = self._tables[t.device]
        cell = torch.searchsorted(edges, t, right=True) - 1
        return (areas[cell] + self._integral(edges[cell], t)) / self._total


#: A fixed number of steps avoids a convergence test, which would wait for the GPU. It resolves
#: 10⁻²⁴ of the range.
BISECTIONS = 80


class OCE(Risk):
    """inf over λ of λ + E φ(ℓ − λ), for a convex, non-decreasing ``phi``.

    φ(0) is 0, and 1 is a slope of φ at 0. φ may have kinks; the gradient is still exact.

    >>> cvar = OCE(lambda x: x.relu() / 0.25)
    >>> round(cvar(torch.arange(1.0, 11.0)).item(), 4)
    9.2
    """

    monotone = True
    _sign = 1.0

    def __init__(self, phi: Elementwise, name: str | None = None) -> None:
        self._phi = phi
        self._name = _name_of(phi, name, "oce" if self._sign > 0 else "inverted_oce")
        grid = torch.arange(-256, 257, dtype=torch.float64) / 256
        values = _probe(phi, grid, "phi")
        slack = 1e-9 * (1 + values.abs())
        convex = (values.diff(n=2) >= -slack[2:]).all() and (values.diff() >= -slack[1:]).all()
        if not (convex and abs(values[256]) < 1e-9 and (values >= grid - slack).all()):
            raise InputError(
                f"phi of {self._name} must be convex and non-decreasing, with phi(0) = 0 and "
                "phi(x) >= x."
            )

    @property
    def name(self) -> str:
        return self._name

    def phi(self, x: Tensor) -> Tensor:
        return call_anywhere(self._phi, x)

    def slopes(self, x: Tensor) -> Tensor:
        """φ′, elementwise."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = x.detach().clone().requires_grad_()
            return torch.autograd.grad(self.phi(leaf).sum(), leaf)[0]

    def _solve(self, x: Tensor, mass: Tensor | None) -> list[tuple[Tensor, Tensor]]:
        """Two λ that bracket the optimum, with the shares that make the mean slope exactly 1.

        At a kink the optimum is one of the losses, and neither side's slopes sum to 1 alone.
        """
        x = x.detach()

        def mean_slope(shift: Tensor) -> Tensor:
            return expectation(self.slopes(x - shift), mass)[..., None]

        finite = x.nan_to_num(0, 0, 0)
        low, high = finite.amin(-1, True), finite.amax(-1, True)
        margin = 1e-9 * (low.abs() + high.abs()) + 1e-100
        low, high = low - margin, high + margin
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            rises = mean_slope(middle) > 1
            low, high = torch.where(rises, middle, low), torch.where(rises, high, middle)
        steep, flat = mean_slope(low), mean_slope(high)
        share = ((1 - flat) / (steep - flat)).nan_to_num(0.5).clamp(0, 1)
        return [(share, low), (1 - share, high)]

    def _value(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        x = self._sign * losses
        if mass is not None:  # φ must not overflow on an example that does not count
            x = torch.where((mass == 0) & ~x.isnan(), x.detach().amin(-1, True), x)
        low, high = (
            share[..., 0] * (shift[..., 0] + expectation(self.phi(x - shift), mass))
            for share, shift in self._solve(x, mass)
        )
        value = torch.where(low.isinf() | high.isinf(), math.inf, low + high)
        return torch.where(x.isnan().any(-1), math.nan, self._sign * value)

    def of_sample(self, sample: Sample) -> Tensor:
        return self._value(sample.losses.double(), sample.mass).to(sample.losses.dtype)

    def of_sorted(self, distribution: Sorted) -> Tensor:
        return self._value(distribution.values, distribution.mass)

    def holder(self, bound: float) -> Holder | None:
        constant = float(self.phi(torch.tensor([bound], dtype=torch.float64)))
        return Holder(constant) if math.isfinite(constant) else None

    def influence(self, table: Sorted) -> Influence:
        bracket = self._solve(self._sign * table.values, table.mass)

        def slope(current: Tensor, stored: Tensor, mass: Tensor) -> Tensor:
            low, high = (share * self.slopes(self._sign * current - at) for share, at in bracket)
            return torch.minimum(low + high, 1 / mass)  # no example's share exceeds 1

        return slope


class InvertedOCE(OCE):
    """sup over λ of λ − E φ(λ − ℓ), the risk-seeking mirror image of :class:`OCE`."""

    _sign = -1.0
