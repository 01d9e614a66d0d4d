"""How reports put risks into words.

``Units`` names a loss's risks and writes their values in the plainest form: as a percentage for a
0/1 loss, and as a root for a squared one. ``leading_risks`` picks the few to show first, and
``merge_warnings`` says each of the runs' problems once.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from riskrun import risks
from riskrun.analysis.sweep import MEAN, TAIL
from riskrun.reports.tables import WARNED, number_format
from riskrun.risks import KL, ChiSquare, CVaR, DistortionRisk, Grouped, Smoothed
from riskrun.risks.catalog import built_in, has_defaults

ABOUT_ROOTS = "A root is in the target's own units. The root of the mean is the RMSE."
#: What the mean of a 0/1 loss is called, if it is not the error rate.
_RATES = {"false_negative": "false-negative rate", "false_positive": "false-positive rate"}
#: The rates that a rule may limit, by their names in ``change.csv``.
_RULE_RATES = {
    f"mean of {loss}": f"the rule's {rate}"
    for loss, rate in (_RATES | {"zero_one": "error rate", "miss": "miss rate"}).items()
}
#: The most models that one warning's note lists.
MAX_WARNED = 6


def leading_risks(
    names: Sequence[str], objectives: Sequence[str] = (), binary: bool = False
) -> list[str]:
    """The few of the risks ``names`` to show first, or all of them if the user chose them.

    Every default risk of a ``binary`` loss is a function of its mean, so only the mean leads.
    """
    if not has_defaults(names):
        return list(names)
    added = [name for name in names if name not in risks.DEFAULT_RISKS]
    tails = [] if binary else [*(name for name in objectives if name in names), TAIL]
    return list(dict.fromkeys([MEAN, *tails, *added]))


def loss_label(loss: str) -> str:
    return f"{loss.replace('_', ' ')} loss".strip()


def marked(label: str, has_warning: bool) -> str:
    return f"{label} {WARNED}" if has_warning else label


def about_cut(count: int, shown: int, what: str) -> str:
    """A sentence to append to a note, if only ``shown`` of ``count`` are shown."""
    return f" Only the first {shown} of {count:,} {what} are shown." if count > shown else ""


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def percent(share: float) -> str:
    """Two decimal places, or more where a share above 0 would read as 0. NaN is left empty."""
    if not np.isfinite(share):
        return "" if np.isnan(share) else f"{share}"
    return f"{100 * share:.2g}%" if 1e-12 < abs(share) < 1e-4 else f"{share:z.2%}"


def root(values: ArrayLike) -> np.ndarray:
    """Square roots. A negative end of an interval becomes 0, and an infinite one stays."""
    squares = np.asarray(values, float)
    return np.where(np.isfinite(squares), np.sqrt(squares.clip(0)), squares)


def mean_and_spread(values: np.ndarray, as_root: bool) -> tuple[float, float]:
    """The mean and the sample standard deviation, or NaN where there are too few ``values``.

    ``as_root`` gives the root of the mean, and the standard deviation of the roots.
    """
    shown = root if as_root else np.asarray
    mean = float(shown(values.mean())) if len(values) else np.nan
    return mean, float(shown(values).std(ddof=1)) if len(values) > 1 else np.nan


def root_name(risk: str) -> str:
    return f"root of {risk}"


@dataclass(frozen=True)
class Units:
    """How to name and write the risks of a ``loss``. A ``binary`` loss is only ever 0 or 1."""

    loss: str = ""
    binary: bool = False

    def is_rate(self, risk: str) -> bool:
        """Whether the risk is a share of the examples, which is written as a percentage."""
        return risk in _RULE_RATES or (self.binary and risk in (MEAN, "group_max"))

    def has_root(self, risk: str) -> bool:
        """Whether the risk averages squared errors, so that its root is in the target's units."""
        inner = built_in(risk) if self.loss == "squared" else None
        while isinstance(inner, Grouped | Smoothed):
            inner = inner.risk
        return isinstance(inner, DistortionRisk | ChiSquare | KL)

    def name(self, risk: str) -> str:
        """A rate's everyday name, such as "error rate". Any other risk keeps its name."""
        if risk in _RULE_RATES or not self.is_rate(risk):
            return _RULE_RATES.get(risk, risk)
        rate = _RATES.get(self.loss, "error rate")
        return rate if risk == MEAN else f"worst group's {rate}"

    def writer(self, risk: str, values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
        """A function that formats values of the risk, to a precision that suits ``values``."""
        return percent if self.is_rate(risk) else number_format(values, digits)

    def texts(self, risk: str, values: ArrayLike, others: ArrayLike = ()) -> list[str]:
        """:meth:`plain_values` as text: ``values``, and then ``others`` to the same precision."""
        plain = self.plain_values(risk, values)
        return [*map(self.writer(risk, plain), [*plain, *self.plain_values(risk, others)])]

    def plain_name(self, risk: str) -> str:
        """What to call the result of :meth:`plain_values`."""
        return root_name(risk) if self.has_root(risk) else self.name(risk)

    def spoken_name(self, risk: str) -> str:
        """What a sentence calls the result of :meth:`plain_values`.

        >>> Units("squared").spoken_name("cvar_0.05")
        'RMSE of the worst 5%'
        """
        if not self.has_root(risk):
            return self.name(risk)
        if type(parsed := built_in(risk)) is CVaR:
            return f"RMSE of the worst {100 * parsed.alpha:g}%"
        known = {MEAN: "RMSE", "group_max": "RMSE of the worst group"}
        return known.get(risk, f"RMSE weighted by {risk}")

    def plain_values(self, risk: str, values: ArrayLike) -> np.ndarray:
        """The roots of ``values`` if the risk has a root, and else the values themselves."""
        return root(values) if self.has_root(risk) else np.asarray(values, float)

    def plain_losses(self, losses: np.ndarray) -> np.ndarray:
        """Single examples' losses for an axis: in the target's units, if they can be."""
        return root(losses) if self.loss == "squared" else losses

    @property
    def plain_loss_name(self) -> str:
        """What to call the result of :meth:`plain_losses`."""
        if self.loss == "squared":
            return "size of the error (root of the squared loss)"
        return loss_label(self.loss)

    def meaning(self, risk: str) -> str:
        """The risk in plain words, or an empty string if a few words cannot say it.

        >>> Units("squared").meaning("cvar_0.05")
        'the mean squared loss of the worst 5%'
        """
        parsed = built_in(risk)
        if type(parsed) is CVaR and parsed.alpha < 1:
            return f"the mean {loss_label(self.loss)} of the worst {100 * parsed.alpha:g}%"
        is_worst_group = risk == "group_max" and not self.binary
        return f"the worst group's mean {loss_label(self.loss)}" if is_worst_group else ""

    def glossary(self, names: Sequence[str]) -> str:
        """Sentences that explain the first of these risks that has a meaning, and any roots."""
        meanings = [f"{name} is {text}." for name in names if (text := self.meaning(name))]
        roots = [ABOUT_ROOTS] if any(map(self.has_root, names)) else []
        return " ".join([*meanings[:1], *roots])


def merge_warnings(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """One note for each kind of problem, from the warnings of many models, by their names.

    A warning's first sentence states the problem, and any others give advice. A note quotes the
    first model that has the problem, and lists the others. No advice is given twice.
    """
    notes: dict[str, tuple[list[str], list[str]]] = {}
    advised: set[str] = set()
    for name, texts in warnings.items():
        for text in texts:
            problem, *advice = re.split(r"(?<=\.) (?=\S)", text)
            names, sentences = notes.setdefault(_without_specifics(problem), ([], [problem]))
            names.append(name)
            new = [sentence for sentence in advice if _without_specifics(sentence) not in advised]
            advised.update(map(_without_specifics, new))
            if new and len(names) > 1:
                new[0] = f"For {name}: {new[0]}"
            sentences += new
    return [_warning_note(names, sentences) for names, sentences in notes.values()]


def _without_specifics(sentence: str) -> str:
    """A sentence without its numbers, its brackets and any opening "Under OBJECTIVE"."""
    return re.sub(r"^Under \S+|\([^)]*\)|\S+ rose from .*|\d+", "", sentence)


def _warning_note(names: list[str], sentences: list[str]) -> str:
    (first, *others), (problem, *advice) = names, sentences
    more = f"; and {len(others) - MAX_WARNED} more" if len(others) > MAX_WARNED else ""
    likewise = [f"Likewise {'; '.join(others[:MAX_WARNED])}{more}."] if others else []
    return " ".join([f"{WARNED} {first}: {problem}", *likewise, *advice])
