"""The two forms in which a risk sees losses.

A :class:`Sample` keeps the examples' order and their autograd graph. A :class:`Sorted` is their
distribution. A sample is sorted at most once, however many risks are evaluated on it.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.risks import sorting


def is_eager(tensor: Tensor) -> bool:
    """Whether ``tensor`` is ordinary, and not being traced by torch.compile or torch.func."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not torch._C._are_functorch_transforms_active()
    )


def expectation(values: Tensor, mass: Tensor | None) -> Tensor:
    """The mean along the last axis. A value of mass zero is left out, even if infinite."""
    if mass is None:
        return values.mean(-1)
    return (torch.where((mass == 0) & values.isinf(), 0, values) * mass).sum(-1)


@dataclass(frozen=True)
class Sorted:
    """A discrete distribution: float64 ``values`` that ascend along the last axis, NaN last.

    Leading axes hold separate distributions. ``mass`` is 1-D and sums to 1; None is uniform.
    """

    values: Tensor
    mass: Tensor | None = None

    @cached_property
    def survival(self) -> Tensor:
        """The n + 1 masses at or above each position, from exactly 1 down to exactly 0."""
        if self.mass is None:
            return uniform_survival(self.values.shape[-1], self.values.device)
        above = torch.cat([self.mass.new_zeros(1), self.mass.flip(0).cumsum(0)]).flip(0)
        return above / above[0]

    @cached_property
    def known_finite(self) -> bool:
        """True if every value is finite. Always False on a GPU, to avoid a sync."""
        if not (self.values.is_cpu and is_eager(self.values)):
            return False
        return bool((self.values[..., -1] - self.values[..., 0]).isfinite().all())


def uniform_survival(n: int, device: torch.device) -> Tensor:
    """k/n for k from n down to 0, each by one division, so that 29/100 equals 0.29.

    The divisor is a tensor, as CUDA multiplies by a number's reciprocal, and 49·(1/49) < 1.
    """
    counts = torch.arange(n, -1, -1, dtype=torch.float64, device=device)
    return counts / counts[0]


class Sample:
    """Losses with their sample weights and groups.

    ``losses`` are float32 or float64, in their given order, with their autograd graph. ``mass`` is
    the weights scaled to sum to 1, or None if all examples count equally. ``groups`` has a label
    for each example, or is None.
    """

    def __init__(self, losses: Any, weights: Any = None, groups: Any = None) -> None:
        if not isinstance(losses, Tensor):
            losses = sorting.as_tensor(losses)
        self._home: Tensor | None = None
        if losses.is_mps:  # Apple's MPS has no float64, which the risks need
            self._home, losses = losses.new_empty(0, dtype=torch.float32), losses.cpu()
            weights, groups = (x.cpu() if isinstance(x, Tensor) else x for x in (weights, groups))
        if losses.ndim != 1 or losses.shape[0] == 0:
            raise InputError(
                "A risk takes a 1-D tensor with one loss per example, and got shape "
                f"{tuple(losses.shape)}. Compute the losses with reduction='none'."
            )
        if losses.dtype not in (torch.float32, torch.float64):
            if losses.is_complex():
                raise InputError("A risk takes real losses, and got complex ones.")
            losses = losses.float() if losses.is_floating_point() else losses.double()
        self.losses: Tensor = losses
        self.on_host = losses.is_cpu and is_eager(losses)
        self.mass = None if weights is None else self._normalise(weights)
        self.groups = groups
        self.memo: dict[str, Any] = {}
        if groups is not None and len(groups) != losses.shape[0]:
            raise InputError(f"groups has {len(groups)} labels, for {losses.shape[0]} losses.")

    @classmethod
    def of(cls, losses: Any, weights: Any = None, groups: Any = None) -> "Sample":
        """``losses`` itself if it is a sample already, and else a new one."""
        if not isinstance(losses, Sample):
            return cls(losses, weights, groups)
        if weights is not None or groups is not None:
            raise InputError("A Sample has its own weights and groups. Give no others beside it.")
        return losses

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean of one value for each example."""
        return expectation(values, self.mass)

    def returned(self, result: Tensor) -> Tensor:
        """A result on the device that the losses came from."""
        return result if self._home is None else result.float().to(self._home)

    def precise(self) -> "Sample":
        """The same examples, with float64 losses and no graph."""
        other = copy.copy(self)
        other.losses, other.memo = self.losses.detach().double(), {}
        return other

    def _normalise(self, weights: Any) -> Tensor:
        if not isinstance(weights, Tensor):
            weights = sorting.as_tensor(weights)
        mass = weights.detach().to(self.losses.device, torch.float64, non_blocking=not self.on_host)
        if mass.shape != self.losses.shape:
            raise InputError(
                f"weights has shape {tuple(mass.shape)}, but the losses have shape "
                f"{tuple(self.losses.shape)}. Give one weight per example."
            )
        total = mass.sum()
        bad = (mass < 0).any() | (total == 0) | total.isinf()
        if self.on_host and bad:
            raise InputError("weights must be finite and non-negative, and not all zero.")
        return torch.where(bad, torch.nan, mass / total)

    def ranked(self) -> tuple[Sorted, Tensor]:
        """The distribution of the losses, and the order that sorts them."""
        if "ranked" not in self.memo:
            losses = self.losses.detach()
            order = torch.from_numpy(losses.numpy().argsort()) if self.on_host else losses.argsort()
            mass = None if self.mass is None else self.mass[order]
            self.memo["ranked"] = Sorted(losses[order].double(), mass), order
        return self.memo["ranked"]

    def sorted(self) -> Sorted:
        """The distribution of the losses, by the quickest sort that the device has."""
        if self.on_host and self.mass is None:
            return Sorted(torch.from_numpy(sorting.sorted_values(self.losses.detach().numpy())))
        return self.ranked()[0]
