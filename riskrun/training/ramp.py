"""``ramp``: an objective that starts as the mean, and becomes the risk over the last steps.

A network that is trained under a tail risk from its first step learns to predict a constant. One
that has first learnt the task under the mean does not.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from riskrun import risks
from riskrun.errors import InputError
from riskrun.risks import Combination, Mean, Risk, Smoothed
from riskrun.training.estimators import Estimator
from riskrun.training.settings import Settings

#: A family's parameters at the progress s. At s = 0 each would give the mean. The radii are those
#: at which a ball just holds every tail of the share α^s.
_PATHS: dict[type[Risk], Callable[[Any, float], dict[str, float]]] = {
    Mean: lambda risk, s: {},
    risks.CVaR: lambda risk, s: {"alpha": risk.alpha**s},
    risks.InvertedCVaR: lambda risk, s: {"alpha": risk.alpha**s},
    risks.DORO: lambda risk, s: {"alpha": risk.alpha**s, "epsilon": s * risk.epsilon},
    risks.Trimmed: lambda risk, s: {"alpha": s * risk.alpha},
    risks.HRM: lambda risk, s: {"b": risk.b**s},
    risks.Extremile: lambda risk, s: {"order": risk.order**s},
    risks.Power: lambda risk, s: {"exponent": risk.exponent**s},
    risks.CPT: lambda risk, s: {"exponent": risk.exponent**s},
    risks.Exponential: lambda risk, s: {"aversion": s * risk.aversion},
    risks.Wang: lambda risk, s: {"aversion": s * risk.aversion},
    risks.Entropic: lambda risk, s: {"aversion": s * risk.aversion},
    risks.ChiSquare: lambda risk, s: {"radius": math.expm1(s * math.log1p(risk.radius))},
    risks.KL: lambda risk, s: {"radius": s * risk.radius},
}


def milder(risk: Any, s: float) -> Risk | None:
    """The risk of the same form that is ``s`` of the way from the mean, if it has such a path.

    >>> milder(risks.parse("0.5*mean+0.5*cvar_0.04"), 0.5).name
    '0.5*mean+0.5*cvar_0.2'
    """
    if type(risk) in _PATHS:
        return replace(risk, **_PATHS[type(risk)](risk, s))
    if type(risk) is Smoothed and (inner := milder(risk.risk, s)):
        return replace(risk, risk=inner)
    if type(risk) is Combination and abs(sum(factor for factor, _ in risk.terms) - 1) < 1e-9:
        terms = [(factor, mild) for factor, term in risk.terms if (mild := milder(term, s))]
        return Combination(terms) if len(terms) == len(risk.terms) else None
    return None


def ramps(objective: Risk, ramp: float) -> bool:
    """Whether the key ``ramp`` changes anything under this objective."""
    return ramp > 0 and type(objective) is not Mean


class Ramp(Estimator):
    """Moves ``inner`` from the mean to its risk ρ, over the last share ``ramp`` of ``total`` steps.

    A risk without a :func:`milder` form becomes (1 − s)·mean + s·ρ. The progress s rises in
    hundredths, so that an estimator rebuilds its tables at most a hundred times.

    ``unit`` is the loss's. The gradient of a risk such as the variance is divided by a power of it,
    so the mean is scaled to keep the steps that it takes alone.
    """

    def __init__(self, inner: Estimator, settings: Settings, total: int, unit: float) -> None:
        super().__init__(inner.risk, inner.split)
        if settings.patience:
            raise InputError(
                f"patience would stop the run before ramp={settings.ramp:g} has reached "
                f"{self.risk}, at the last step. Leave out patience, or set ramp=0."
            )
        self._inner, self._total, self._length = inner, total, settings.ramp * total
        self._has_path, self._progress = milder(self.risk, 0.5) is not None, 1.0
        self._mean_factor = min(unit, 1) ** (self.risk.loss_power - 1)
        weights = self.split.weight_tensor
        self._weights = None if weights is None else weights / weights.mean()

    def progress(self, step: int) -> float:
        """s at ``step``, counted from 0. It is 1 at the last step."""
        return round(max(0.0, 1 - (self._total - 1 - step) / self._length), 2)

    def prepare(self, step: int, all_losses: Callable[[], Tensor]) -> None:
        before, s = self._progress, self.progress(step)
        self._progress = s
        if self._has_path and s != before:
            self._inner.aim_at((s and milder(self.risk, s)) or Mean())
        self._inner.prepare(step, all_losses)

    def shares(self, losses: Tensor, index: Tensor) -> Tensor:
        shares = self._inner.shares(losses, index)
        if self._has_path:
            return shares
        weights = torch.ones_like(shares) if self._weights is None else self._weights[index]
        of_mean = self._mean_factor * weights.to(shares.dtype) / len(index)
        return torch.lerp(of_mean, shares, self._progress)

    def state_dict(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._inner.load_state_dict(state)
