"""Which risks lead a page or the terminal, and what they are called there."""

from collections.abc import Iterable, Sequence

import numpy as np

from riskrun import risks
from riskrun.errors import InputError
from riskrun.reports.text_tables import loss_label
from riskrun.risks import CVaR, DistortionRisk, Grouped, Risk

MEAN, TAIL = "mean", "cvar_0.05"
ABOUT_ROOTS = "A root is in the target's own units. That of the mean is the RMSE."
#: What the mean of a 0/1 loss is, if not an error rate.
_RATES = {"false_negative": "false-negative rate", "false_positive": "false-positive rate"}


def as_risk(name: str) -> Risk | None:
    """None for an accuracy, and for a user's own risk, which cannot be made from its name."""
    try:
        return risks.parse(name)
    except InputError:
        return None


def were_named(names: Iterable[str]) -> bool:
    """Whether a user chose these risks, which are otherwise the defaults and a few more."""
    return not set(risks.DEFAULT_RISKS) <= set(names)


def leading(names: Sequence[str], objective: str = "", binary: bool = False) -> list[str]:
    """The few of the risks ``names`` to show first, or all if they were named.

    Each default risk of a ``binary`` loss is a function of its mean, and so says nothing more.
    """
    first = [objective] if objective else []
    if were_named(names):
        return list(dict.fromkeys([*first, *names]))
    added = [name for name in names if name not in risks.DEFAULT_RISKS]
    return list(dict.fromkeys([*first, MEAN, *([] if binary else [TAIL]), *added]))


def has_root(risk: str, loss: str) -> bool:
    """Whether it is an average of squared errors, whose root is in the target's units."""
    found = as_risk(risk) if loss == "squared" else None
    inner = found.risk if isinstance(found, Grouped) else found
    return isinstance(inner, DistortionRisk)


def root(values: np.ndarray) -> np.ndarray:
    """An end of an interval that lies below 0 becomes 0, unless it is missing."""
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), np.sqrt(values.clip(0)), values)


def root_name(risk: str) -> str:
    return f"root of {risk}"


def rate_name(loss: str) -> str:
    """What the mean of a 0/1 loss is called."""
    return _RATES.get(loss, "error rate")


def meaning(risk: str, loss: str) -> str:
    """A risk in plain words, where a few words say it. Otherwise nothing.

    >>> meaning("cvar_0.05", "squared")
    'the mean squared loss of the worst 5%'
    """
    found = as_risk(risk)
    if type(found) is CVaR and found.alpha < 1:
        return f"the mean {loss_label(loss)} of the worst {100 * found.alpha:g}%"
    return f"the worst group's mean {loss_label(loss)}" if risk == "group_max" else ""


def glossary(names: Iterable[str], loss: str) -> str:
    """What the first of these risks that has a plain meaning is, and what any roots are."""
    names = list(names)
    meanings = [f"{name} is {text}." for name in names if (text := meaning(name, loss))]
    roots = [ABOUT_ROOTS] if any(has_root(name, loss) for name in names) else []
    return " ".join([*meanings[:1], *roots])
