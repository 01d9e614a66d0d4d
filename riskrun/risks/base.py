"""What every risk is, linear combinations of risks, and the evaluation of many at once."""

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.risks.sample import Sample, Sorted

#: A function of three tensors for one batch: its current losses, the losses last stored for those
#: examples, and their masses (weights that sum to 1 over all examples). It returns each example's
#: ∂ρ/∂ℓ divided by its mass. See :meth:`Risk.influence`.
Influence = Callable[[Tensor, Tensor, Tensor], Tensor]


class Holder(NamedTuple):
    """|ρ(F) − ρ(G)| ≤ constant · (sup |F − G|)^exponent."""

    constant: float
    exponent: float = 1.0


def shortest(number: float) -> str:
    """A number as it stands in a risk's name: ``1``, ``0.5``."""
    return repr(float(number) + 0.0).removesuffix(".0")


class Terms(NamedTuple):
    """Two risks to add up: ``plain`` applies to the losses, ``of_means`` to the groups' means."""

    plain: "Risk | None"
    of_means: "Risk | None"


class Risk(ABC):
    """A differentiable map from a 1-D tensor of losses to a scalar on the same device.

    A subclass implements :meth:`of_sample`. A family of risks, such as CVaR, is a frozen dataclass
    whose fields are its parameters. ``family`` and their values make a risk's name: ``cvar_0.05``.

    Setting ``monotone`` promises that the risk never falls when a loss rises, and gives it
    certified intervals. A risk that reads the sample's groups sets ``needs_groups``. A concave
    distortion risk may set ``takes_smoothing``, so that it accepts the key ``smoothing``.
    """

    family: ClassVar[str] = "custom"
    monotone: ClassVar[bool] = False
    takes_smoothing: ClassVar[bool] = False

    def __call__(self, losses: Any, weights: Any = None, groups: Any = None) -> Tensor:
        """The risk of ``losses`` (shape ``[n]``, or a :class:`Sample`), which stay unchanged.

        ``weights`` are non-negative constants that count like repeats. A NaN loss gives NaN.
        The result is float32 for half-precision losses, and otherwise of their own float type.
        """
        sample = Sample.of(losses, weights, groups)
        return sample.returned(self.of_sample(sample))

    @abstractmethod
    def of_sample(self, sample: Sample) -> Tensor:
        """The risk, differentiable in ``sample.losses``."""

    def of_sorted(self, distribution: Sorted) -> Tensor:
        """The risk in float64, with no gradient. Values ``[..., n]`` give results ``[...]``."""
        rows = distribution.values.reshape(-1, distribution.values.shape[-1])
        values = torch.stack([self(row, distribution.mass) for row in rows])
        return values.reshape(distribution.values.shape[:-1])

    @property
    def parameters(self) -> dict[str, Any]:
        if not dataclasses.is_dataclass(self):
            return {}
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def name(self) -> str:
        """The family and its parameters, joined by ``_``."""
        return self._cached_name if self.is_immutable else self._full_name()

    def _full_name(self) -> str:
        return "_".join([self.family, *map(shortest, self.parameters.values())])

    @cached_property
    def _cached_name(self) -> str:
        return self._full_name()

    @cached_property
    def is_immutable(self) -> bool:
        """Whether it is a built-in family. A user's parameters may change, so nothing is cached."""
        return type(self).__module__.startswith("riskrun.") and dataclasses.is_dataclass(self)

    @property
    def needs_groups(self) -> bool:
        """Whether it depends on the examples' groups, and not on the losses' distribution alone."""
        return False

    @property
    def has_gradient(self) -> bool:
        """Whether it can be an objective."""
        return True

    @property
    def loss_power(self) -> int:
        """p such that scaling small losses by c scales the risk by c^p: 2 for the variance."""
        return 1

    def split(self) -> Terms:
        """The term that ignores groups, and the term that depends only on the groups' means."""
        return Terms(self, None)

    def holder(self, bound: float) -> Holder | None:
        """The Hölder constant for losses in [0, ``bound``], or None if there is none."""
        return None

    def extremes(self, best: Sorted, worst: Sorted) -> tuple[float, float]:
        """Bounds on the risk of any distribution stochastically between two others."""
        if not self.monotone or self.needs_groups:
            return -math.inf, math.inf
        if not type(self).__module__.startswith("riskrun."):
            _check_monotone(self, float(worst.values[-1]))
        return float(self.of_sorted(best)), float(self.of_sorted(worst))

    def between(self, lower: Any, upper: Any) -> tuple[float, float]:
        """Bounds on the risk of equally weighted values, from bounds on each of them."""
        return self.extremes(Sample(lower).sorted(), Sample(upper).sorted())

    def gradient(self, losses: Any, weights: Any = None, groups: Any = None) -> Tensor:
        """∂ρ/∂ℓ, detached from autograd. The arguments are those of :meth:`__call__`."""
        sample = Sample.of(losses, weights, groups)
        return sample.returned(self.shares(sample))

    def shares(self, sample: Sample) -> Tensor:
        """∂ρ/∂ℓ for a sample: each example's share of the risk. A closed form may override it."""
        require_gradient(self)
        tracked = copy.copy(sample)
        with torch.enable_grad():
            tracked.losses = sample.losses.detach().requires_grad_()
            return torch.autograd.grad(self.of_sample(tracked), tracked.losses)[0]

    def effective_size(self, distribution: Sorted) -> float:
        """About how many examples determine the risk: Σ|∂ρ/∂ℓ| divided by the largest |∂ρ/∂ℓ|."""
        return effective_count(self.gradient(distribution.values, distribution.mass))

    def influence(self, table: Sorted) -> Influence:
        """The gradient of the risk of a whole ``table`` of losses, as a function of one batch.

        ``estimator=memory`` uses it to rank a batch against all the training examples.
        """
        raise InputError(f"estimator=memory does not support {self.name}. Use estimator=batch.")

    def _check(self, parameter: str, allowed: Callable[[float], bool], expected: str) -> None:
        """Refuse a parameter that is not a finite, ``allowed`` number.

        ``expected`` describes the allowed values for the message, as in "a positive number".
        """
        value = getattr(self, parameter)
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and math.isfinite(value) and allowed(value)):
            raise InputError(
                f"{parameter}={value} is not valid for {self.family}: {parameter} must be "
                f"{expected}, such as {parameter}={shortest(getattr(type(self), parameter))}."
            )

    def __add__(self, other: "Risk") -> "Risk":
        if not isinstance(other, Risk):
            return NotImplemented
        return Combination([(1.0, self), (1.0, other)])

    def __sub__(self, other: "Risk") -> "Risk":
        return self + -1.0 * other

    def __mul__(self, factor: float) -> "Risk":
        if not isinstance(factor, Real):
            return NotImplemented
        return Combination([(factor, self)])

    __rmul__ = __mul__

    def __str__(self) -> str:
        return self.name


def require_gradient(risk: Risk) -> None:
    """Refuse an objective that cannot be minimised."""
    if not risk.has_gradient:
        raise InputError(
            f"{risk.name} has no gradient, so it cannot be an objective. Train under another, "
            f"such as objective=cvar, and keep the best epoch with select={risk.name}."
        )


def require_groups(risks: Iterable[Risk], groups: Any) -> None:
    """Refuse risks of groups if ``groups`` is None."""
    for risk in risks:
        if groups is None and risk.needs_groups:
            raise InputError(
                f"{risk.name} needs groups, and these examples have none. Name them with "
                "dataset.group=COLUMN, 'dataset.group=[A,B]' or, for images, dataset.group=class. "
                "For assess, use group=COLUMN, and in Python, groups=."
            )


def _check_monotone(risk: Risk, bound: float) -> None:
    """Test a user's claim that a risk is monotone, since a false claim would give wrong bounds."""
    draws = torch.rand(8, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    repeats, slack = torch.arange(12) % 4, 1e-9 * bound
    for losses in bound * draws ** torch.tensor([0.2, 1, 3, 9] * 2)[:, None]:
        repeated = losses.repeat_interleave(repeats)
        if not torch.isclose(risk(losses, repeats), risk(repeated), rtol=1e-6, atol=slack):
            raise InputError(
                f"The risk {risk} cannot be bounded, because it does not count sample weights "
                "like repeats. Average with sample.mean(...) in its of_sample."
            )
        raised = losses + torch.diag(bound - losses) / 8
        if any(risk(row) < risk(losses) - slack for row in raised):
            raise InputError(f"The risk {risk} says it is monotone, but falls when a loss rises.")


def effective_count(weights: Tensor) -> float:
    """Σ|w|/max|w|. Weights that are all zero favour no example, so all of them count."""
    largest = float(weights.abs().max())
    return float(weights.abs().sum()) / largest if largest else float(len(weights))


class WeightedSum(Risk):
    """Σ cₖ ρₖ over ``terms``. The terms share one sort."""

    @property
    @abstractmethod
    def terms(self) -> list[tuple[float, Risk]]:
        """Pairs of a non-zero coefficient and a risk."""

    @property
    def needs_groups(self) -> bool:
        return any(risk.needs_groups for _, risk in self.terms)

    @property
    def has_gradient(self) -> bool:
        return all(risk.has_gradient for _, risk in self.terms)

    @property
    def loss_power(self) -> int:
        return min(risk.loss_power for _, risk in self.terms)

    def split(self) -> Terms:
        if not self.needs_groups:
            return Terms(self, None)
        splits = [(factor, risk.split()) for factor, risk in self.terms]
        plain = [(factor, terms.plain) for factor, terms in splits if terms.plain]
        of_means = [(factor, terms.of_means) for factor, terms in splits if terms.of_means]
        return Terms(*(Combination(terms) if terms else None for terms in (plain, of_means)))

    def _sum(self, term: Callable[[Risk], Tensor]) -> Tensor:
        first, *rest = (factor * term(risk) for factor, risk in self.terms)
        return sum(rest, first)

    def of_sample(self, sample: Sample) -> Tensor:
        return self._sum(lambda risk: risk.of_sample(sample))

    def of_sorted(self, distribution: Sorted) -> Tensor:
        return self._sum(lambda risk: risk.of_sorted(distribution))

    def holder(self, bound: float) -> Holder | None:
        constant, exponent = 0.0, 1.0
        for factor, risk in self.terms:
            if (term := risk.holder(bound)) is None:
                return None
            constant += abs(factor) * term.constant
            exponent = min(exponent, term.exponent)  # CDFs differ by at most 1
        return Holder(constant, exponent)

    def extremes(self, best: Sorted, worst: Sorted) -> tuple[float, float]:
        ends = [[c * end for end in risk.extremes(best, worst)] for c, risk in self.terms]
        return sum(map(min, ends)), sum(map(max, ends))

    def effective_size(self, distribution: Sorted) -> float:
        return min(risk.effective_size(distribution) for _, risk in self.terms)

    def influence(self, table: Sorted) -> Influence:
        parts = {id(risk): risk.influence(table) for _, risk in self.terms}
        return lambda *examples: self._sum(lambda risk: parts[id(risk)](*examples))


def terms_of(risk: Risk) -> list[tuple[float, Risk]]:
    """A sum's coefficients and terms. Any other risk is its own one term."""
    return risk.terms if isinstance(risk, WeightedSum) else [(1.0, risk)]


class Combination(WeightedSum):
    """A linear combination of risks, usually written with ``*``, ``+`` and ``-``.

    >>> from riskrun.risks import CVaR, Mean
    >>> (0.9 * Mean() + 0.1 * CVaR(0.05)).name
    '0.9*mean+0.1*cvar_0.05'
    """

    def __init__(self, terms: Iterable[tuple[float, Risk]]) -> None:
        self._terms = [
            (float(factor * inner), part)
            for factor, risk in terms
            for inner, part in (risk.terms if isinstance(risk, Combination) else [(1.0, risk)])
            if factor != 0
        ]
        if not self._terms or not all(math.isfinite(factor) for factor, _ in self._terms):
            raise InputError("A combination of risks needs finite coefficients, not all zero.")

    @property
    def terms(self) -> list[tuple[float, Risk]]:
        return self._terms

    @property
    def name(self) -> str:
        return "".join(
            ("-" if c < 0 else "+") + ("" if abs(c) == 1 else f"{shortest(abs(c))}*") + risk.name
            for c, risk in self._terms
        ).removeprefix("+")

    def __repr__(self) -> str:
        return f"Combination({self._terms})"


def evaluate(
    risks: Iterable[Risk], losses: Any, weights: Any = None, groups: Any = None
) -> dict[str, Tensor]:
    """Several risks of the same losses, by name, from one sort.

    The values are differentiable if ``losses`` requires a gradient, and otherwise float64
    wherever the device has that.
    """
    sample = Sample.of(losses, weights, groups)
    if sample.losses.requires_grad and torch.is_grad_enabled():
        return {risk.name: sample.returned(risk.of_sample(sample)) for risk in risks}
    distribution, precise = sample.sorted(), cache(sample.precise)
    return {
        risk.name: sample.returned(
            risk.of_sample(precise()) if risk.needs_groups else risk.of_sorted(distribution)
        )
        for risk in risks
    }
