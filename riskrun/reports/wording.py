"""Which risks lead a page or the terminal, and what they are called there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from riskrun import risks
from riskrun.errors import InputError
from riskrun.reports.tables import WARNED, number_format
from riskrun.risks import KL, ChiSquare, CVaR, DistortionRisk, Grouped, Risk, Smoothed

MEAN, TAIL = "mean", "cvar_0.05"
ABOUT_ROOTS = "A root is in the target's own units. That of the mean is the RMSE."
#: What the mean of a 0/1 loss is, if not an error rate.
_RATES = {"false_negative": "false-negative rate", "false_positive": "false-positive rate"}
#: The rates that a rule may limit, by their names in ``change.csv``.
_OF_RULES = {
    f"mean of {loss}": f"the rule's {rate}"
    for loss, rate in (_RATES | {"zero_one": "error rate", "miss": "miss rate"}).items()
}


def loss_label(name: str) -> str:
    return f"{name.replace('_', ' ')} loss".strip()


def as_risk(name: str) -> Risk | None:
    """None for an accuracy, and for a user's own risk, which cannot be made from its name."""
    try:
        return risks.parse(name)
    except InputError:
        return None


def as_method(label: str) -> str:
    """A setting's label for a sentence, where its objective could pass for the risk in question."""
    first = label.split(", ")[0].removesuffix(f" {WARNED}")
    return label if as_risk(first) is None else f"objective={label}"


def were_named(names: Iterable[str]) -> bool:
    """Whether a user chose these risks, which are otherwise the defaults and a few more."""
    return not set(risks.DEFAULT_RISKS) <= set(names)


def leading(
    names: Sequence[str], objectives: Sequence[str] = (), binary: bool = False
) -> list[str]:
    """The few of the risks ``names`` to show first, or all of them if a user named them.

    Each default risk of a ``binary`` loss is a function of its mean, and so says nothing more.
    """
    if were_named(names):
        return list(names)
    added = [name for name in names if name not in risks.DEFAULT_RISKS]
    tails = [] if binary else [*(name for name in objectives if name in names), TAIL]
    return list(dict.fromkeys([MEAN, *tails, *added]))


def root(values: ArrayLike) -> np.ndarray:
    """An end of an interval that lies below 0 becomes 0, unless it is missing."""
    squares = np.asarray(values, float)
    return np.where(np.isfinite(squares), np.sqrt(squares.clip(0)), squares)


def root_name(risk: str) -> str:
    return f"root of {risk}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def percent(share: float) -> str:
    """No share above 0 reads as 0."""
    if not np.isfinite(share):
        return "" if np.isnan(share) else f"{share}"
    return f"{100 * share:z.2g}%" if 0 < abs(share) < 1e-4 else f"{share:z.2%}"


@dataclass(frozen=True)
class Units:
    """How to name and write the risks of a ``loss``. A ``binary`` one is only ever 0 or 1."""

    loss: str = ""
    binary: bool = False

    def is_rate(self, risk: str) -> bool:
        return risk in _OF_RULES or (self.binary and risk in (MEAN, "group_max"))

    def name(self, risk: str) -> str:
        if risk in _OF_RULES or not self.is_rate(risk):
            return _OF_RULES.get(risk, risk)
        rate = _RATES.get(self.loss, "error rate")
        return rate if risk == MEAN else f"worst group's {rate}"

    def has_root(self, risk: str) -> bool:
        """Whether it is an average of squared errors, whose root is in the target's units."""
        found = as_risk(risk) if self.loss == "squared" else None
        while isinstance(found, Grouped | Smoothed):
            found = found.risk
        return isinstance(found, DistortionRisk | ChiSquare | KL)

    def writer(self, risk: str, values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
        return percent if self.is_rate(risk) else number_format(values, digits)

    def plain(self, risk: str, values: ArrayLike) -> tuple[str, np.ndarray]:
        """The name and the ``values`` in their plainest form, which is the root if there is one."""
        if self.has_root(risk):
            return root_name(risk), root(values)
        return self.name(risk), np.asarray(values, float)

    def sizes(self, losses: np.ndarray) -> tuple[str, np.ndarray]:
        """An axis's label, and the ``losses`` on it: in the target's units if they can be."""
        if self.loss == "squared":
            return "size of the error (root of the squared loss)", root(losses)
        return loss_label(self.loss), losses

    def meaning(self, risk: str) -> str:
        """A risk in plain words, where a few words say it. Otherwise nothing.

        >>> Units("squared").meaning("cvar_0.05")
        'the mean squared loss of the worst 5%'
        """
        found = as_risk(risk)
        if type(found) is CVaR and found.alpha < 1:
            return f"the mean {loss_label(self.loss)} of the worst {100 * found.alpha:g}%"
        is_worst_group = risk == "group_max" and not self.binary
        return f"the worst group's mean {loss_label(self.loss)}" if is_worst_group else ""

    def glossary(self, names: Sequence[str]) -> str:
        """What the first of these risks that has a plain meaning is, and what any roots are."""
        meanings = [f"{name} is {text}." for name in names if (text := self.meaning(name))]
        roots = [ABOUT_ROOTS] if any(map(self.has_root, names)) else []
        return " ".join([*meanings[:1], *roots])
