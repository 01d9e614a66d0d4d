"""What a user asks for, checked against the task: a kind of rule, a loss, a risk and a limit."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from riskrun import risks
from riskrun.analysis.control.cases import CLASS, Cases
from riskrun.bounds.certified import risk_range
from riskrun.bounds.limits import UpperBound
from riskrun.bounds.single import needs_no_bound
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.keys.control import ControlKeys, DecisionKeys
from riskrun.models.rules import Abstain, AbstainOnValues, CutOff, HighCutOff, Interval, Rule, Set
from riskrun.risks import Risk
from riskrun.training.decisions import RATES, positive_class
from riskrun.training.losses import Loss, resolve_loss, with_decision_keys

#: The loss of a set or an interval that lacks the truth.
MISS = "miss"


@dataclass
class RiskConstraint:
    """With probability 1 − ``keys.delta``, ``risk`` of ``loss`` is at most ``limit``.

    ``loss`` is None for a miss. ``rule`` has no threshold yet.
    """

    keys: ControlKeys
    rule: Rule
    loss: Loss | None
    risk: Risk
    limit: float

    @classmethod
    def of(cls, keys: ControlKeys, task: Task) -> "RiskConstraint":
        assert keys.rule is not None and keys.limit is not None
        rule, loss = _RULES[keys.rule](keys, task)
        if loss is not None and loss.among is not None and CLASS in (keys.each or ()):
            raise InputError(f"loss={loss.name} is already a rate within classes. Leave out each.")
        return cls(keys, rule, loss, _monotone(keys.risk), keys.limit)

    @property
    def loss_name(self) -> str:
        return MISS if self.loss is None else self.loss.name

    @property
    def saved_loss(self) -> str:
        return MISS if self.loss is None else saved_name(self.loss)

    @property
    def is_binary(self) -> bool:
        """Whether the loss is known beforehand to be 0 or 1."""
        loss = self.loss
        counts_errors = loss is None or (loss.of_decisions is not None and loss.name != "cost")
        return counts_errors and (self.keys.loss_bound or 1) >= 1

    @property
    def is_rate(self) -> bool:
        return self.is_binary and self.risk.name == "mean"

    @property
    def loss_bound(self) -> float:
        own = 1.0 if self.loss is None else self.loss.bound
        return min(self.keys.loss_bound or math.inf, own or math.inf)

    @cached_property
    def upper(self) -> UpperBound:
        return UpperBound(self.risk, self.loss_bound, self.is_binary)

    def check(self) -> None:
        """Refuse a promise that no sample could certify, or that holds whatever the rule."""
        if self.keys.clip and self.keys.loss_bound is None:
            raise InputError("clip=true needs loss_bound, the value to clip at.")
        if math.isinf(self.loss_bound) and not needs_no_bound(self.risk):
            raise InputError(
                f"{self.risk} of loss={self.loss_name} cannot be certified, since that loss has no "
                "upper limit. Set loss_bound=D, with clip=true if a loss may exceed it. Or use "
                "risk=value_at_risk_0.1, which needs none, to keep 90% of them within the limit."
            )
        bound = self.loss_bound
        most = risk_range(self.risk, bound if math.isfinite(bound) else np.finfo(float).max)[1]
        if self.limit >= most:
            advice = f" For {self.limit:g}%, set limit={self.limit / 100:g}." if most == 1 else ""
            raise InputError(
                f"limit={self.limit:g} promises nothing: {self.risk} of loss={self.loss_name} "
                f"cannot exceed {most:g}.{advice}"
            )

    def own_losses(self, cases: Cases) -> np.ndarray:
        """The losses without any rule, if the rule only chooses among them."""
        if self.loss is None or not isinstance(self.rule, Abstain):
            return np.zeros(len(cases))
        return cases.losses(self.loss)

    def counted(self, cases: Cases) -> np.ndarray:
        """Whether the promise is about each row. A rate is only about some classes."""
        if self.loss is None or self.loss.among is None:
            return np.ones(len(cases), bool)
        return np.isin(cases.task.classes or [], self.loss.among)[cases.targets]


def saved_name(loss: Loss) -> str:
    """A user's own loss may have the name of a built-in one, and must not be remade as that."""
    return f"own {loss.name}" if loss.task == "any" else loss.name


def is_monotone(risk: Risk) -> bool:
    terms = getattr(risk, "terms", [(1.0, risk)])
    return all(factor > 0 and term.monotone for factor, term in terms)


def _monotone(given: str | Risk) -> Risk:
    (risk,) = risks.resolve(given if isinstance(given, Risk) else str(given))
    if risk.needs_groups:
        raise InputError(f"risk={risk} is about groups. To keep a limit in each, set each=COLUMN.")
    if not is_monotone(risk):
        raise InputError(
            f"risk={risk} may fall when a loss rises, so no rule can be certified under it. Use a "
            "monotone risk, such as mean, cvar_0.2 or value_at_risk_0.1."
        )
    return risk


def _named_loss(keys: ControlKeys, task: Task, default: str) -> Loss:
    given = default if isinstance(keys.loss, str) and keys.loss == "auto" else keys.loss
    return resolve_loss(with_decision_keys(given, DecisionKeys.pick(vars(keys))), task)


def _is_miss(keys: ControlKeys) -> bool:
    is_miss = isinstance(keys.loss, str) and keys.loss in ("auto", MISS, "zero_one")
    if is_miss:
        with_decision_keys(MISS, keys)  # refuses costs
    return is_miss


def _abstain(keys: ControlKeys, task: Task) -> tuple[Rule, Loss | None]:
    if task.classes is None:
        return AbstainOnValues(), _named_loss(keys, task, "absolute")
    return Abstain(), _named_loss(keys, task, "zero_one")


def _set(keys: ControlKeys, task: Task) -> tuple[Rule, Loss | None]:
    if task.classes is None:
        raise InputError("rule=set needs classes. For values, use rule=interval.")
    if not _is_miss(keys):
        raise InputError("A set's loss is a miss of the true class. Leave out loss.")
    return Set(), None


def _interval(keys: ControlKeys, task: Task) -> tuple[Rule, Loss | None]:
    if task.classes is not None:
        raise InputError("rule=interval needs values. For classes, use rule=set.")
    if _is_miss(keys):
        return Interval(), None
    if (loss := _named_loss(keys, task, "absolute")).task == "any":
        raise InputError(
            "An interval's loss must not rise as the interval grows, which is not known of your "
            "own. Use loss=miss, or a built-in one such as loss=absolute."
        )

    def of_values(nearest: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return loss(torch.from_numpy(nearest), torch.from_numpy(targets)).numpy()

    return Interval(loss=of_values), loss


def _threshold(keys: ControlKeys, task: Task) -> tuple[Rule, Loss | None]:
    if task.classes is None or len(task.classes) != 2:
        other = "interval" if task.classes is None else "set"
        raise InputError(f"rule=threshold needs two classes. Use rule={other} or rule=abstain.")
    if not (isinstance(keys.loss, str) and keys.loss in ("auto", *RATES)):
        raise InputError("rule=threshold limits loss=false_negative or loss=false_positive.")
    positive, loss = positive_class(keys.positive, task.classes), _named_loss(keys, task, RATES[0])
    return (CutOff if loss.name == "false_negative" else HighCutOff)(positive=positive), loss


_RULES = {"abstain": _abstain, "set": _set, "interval": _interval, "threshold": _threshold}
