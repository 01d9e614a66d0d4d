"""Risks of the groups' mean losses. ``group_max`` is the objective of group DRO."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.risks.base import Combination, Risk, Terms, require_gradient, require_groups
from riskrun.risks.sample import Sample, Sorted, is_eager

PREFIX = "group_"


class _Grouping(NamedTuple):
    """Each example's group and weight, each group's weight, and which groups have any.

    ``present`` is None if all groups have weight. An empty group's total is 1, to avoid dividing by
    0.
    """

    codes: Tensor
    mass: Tensor
    totals: Tensor
    present: Tensor | None


def _numbered(groups: Any) -> tuple[np.ndarray, int]:
    """Labels as numbers from 0, in the labels' order, and how many there are."""
    labels = groups.numpy(force=True) if isinstance(groups, Tensor) else np.asarray(groups)
    if labels.ndim > 1:  # each combination of the columns is a group
        columns = [_numbered(column)[0] for column in labels.reshape(len(labels), -1).T]
        labels = np.unique(np.stack(columns, 1), return_inverse=True, axis=0)[1].reshape(-1)
    if labels.dtype == object:  # None, NaN and mixed types have no order
        labels = labels.astype(str)
    if labels.dtype.kind == "i" and 0 <= labels.min() <= labels.max() < max(labels.size, 1024):
        used = np.bincount(labels) > 0
        return (used.cumsum() - 1)[labels], int(used.sum())
    found, codes = np.unique(labels, return_inverse=True)
    return codes, len(found)


def _grouping(sample: Sample) -> _Grouping:
    if "grouping" in sample.memo:
        return sample.memo["grouping"]
    groups, device = sample.groups, sample.losses.device
    readable = not isinstance(groups, Tensor) or (groups.is_cpu and is_eager(groups))
    if readable:
        numbers, count = _numbered(groups)
        codes = torch.from_numpy(numbers).to(device, non_blocking=not sample.on_host)
    else:
        if groups.ndim != 1:
            raise InputError("Off the CPU, groups must be a 1-D tensor of integers.")
        # Counting the groups would wait for the GPU, so each is numbered by its first position in
        # sorted order.
        labels = groups.to(device).long() if groups.dtype == torch.bool else groups.to(device)
        codes, count = torch.searchsorted(labels.sort().values, labels.contiguous()), len(labels)
    mass = torch.ones_like(codes, dtype=torch.float64) if sample.mass is None else sample.mass
    totals = mass.new_zeros(count).index_add(0, codes, mass)
    present = None if readable and sample.mass is None else totals != 0
    sample.memo["grouping"] = _Grouping(codes, mass, torch.where(totals == 0, 1, totals), present)
    return sample.memo["grouping"]


def group_means(sample: Sample) -> Sample:
    """The groups' mean losses, in float64 and in their labels' order, each counting once.

    A group whose examples all have weight 0 gets weight 0.
    """
    codes, mass, totals, present = _grouping(sample)
    losses = sample.losses.double()
    if sample.mass is not None:
        losses = torch.where((mass == 0) & losses.isinf(), 0, losses)
    # Summing offsets keeps the groups of constant losses exactly tied, whatever their sizes.
    origin = totals.new_zeros(()).clamp(*losses.detach().nan_to_num(0, 0, 0).aminmax())
    offsets = torch.zeros_like(totals).index_add(0, codes, (losses - origin) * mass)
    return Sample(origin + offsets / totals, present)


@dataclass(frozen=True)
class Grouped(Risk):
    """A risk of the groups' mean losses, each group counting once.

    >>> from riskrun.risks import Max
    >>> Grouped(Max())([1.0, 2.0, 4.0, 6.0], groups=["a", "a", "b", "b"]).item()
    5.0
    """

    risk: Risk
    family = "group"

    def __post_init__(self) -> None:
        if not isinstance(self.risk, Risk) or self.risk.needs_groups:
            raise InputError("Grouped takes a risk that has no groups itself, such as risks.Max().")

    @property
    def name(self) -> str:
        if isinstance(self.risk, Combination):
            return Combination((factor, Grouped(risk)) for factor, risk in self.risk.terms).name
        return PREFIX + self.risk.name

    @property
    def parameters(self) -> dict[str, Any]:
        return self.risk.parameters

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        return self.risk.monotone

    @property
    def needs_groups(self) -> bool:
        return True

    @property
    def has_gradient(self) -> bool:
        return self.risk.has_gradient

    @property
    def loss_power(self) -> int:
        return self.risk.loss_power

    def split(self) -> Terms:
        return Terms(None, self.risk)

    def of_sample(self, sample: Sample) -> Tensor:
        require_groups([self], sample.groups)
        return self.risk.of_sample(group_means(sample)).to(sample.losses.dtype)

    def shares(self, sample: Sample) -> Tensor:
        require_groups([self], sample.groups)
        require_gradient(self)
        with torch.no_grad():
            means = group_means(sample)
        codes, mass, totals, _ = _grouping(sample)
        return ((self.risk.shares(means) / totals)[codes] * mass).to(sample.losses.dtype)

    def extremes(self, best: Sorted, worst: Sorted) -> tuple[float, float]:
        """The risk's range if every group's mean may be anywhere in the range of the losses."""
        return self.risk.extremes(Sorted(best.values[:1]), Sorted(worst.values[-1:]))
