"""How reports put risks into words.

``Units`` names a loss's risks and writes their values in the plainest form: as a percentage for a
0/1 loss, and as a root for a squared one. ``leading_risks`` picks the few to show first. The rest
turns tables of values and verdicts into the sentences that a report leads with.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskrun import risks
from riskrun.analysis.comparisons import shortlist
from riskrun.analysis.methods import ONE_SEED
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


def method_label(label: str) -> str:
    """A method's label for use in a sentence, where a bare objective would read as the risk."""
    first = label.split(", ")[0].removesuffix(f" {WARNED}")
    is_risk = (risk := built_in(first)) is not None and risk.name == first
    return f"objective={label}" if is_risk else label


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


# Answers. ``kind`` is "model" or "method". ``values`` has rows of risks.csv or methods.csv, and
# ``pairs`` has rows of comparisons.csv or method_comparisons.csv.


def missing_interval_reason(row: Mapping[str, Any]) -> str:
    """Why a row of ``values`` has no interval, or an empty string if it has one."""
    if np.isfinite([row["lower"], row["upper"]]).any():
        return ""
    return re.sub("^(not earned|cannot tell|says nothing): ", "", row["note"])


def describe_values(
    values: pd.DataFrame, units: Units, level: str, certified: Sequence[bool]
) -> dict[str, str]:
    """For each risk, the value of the only model or method, with its interval at ``level``.

    ``certified`` says for each row whether its interval is certified.
    """
    sentences = {}
    for (_, row), is_certified in zip(values.iterrows(), certified, strict=True):
        risk = row["risk"]
        numbers = units.plain_values(risk, row[["value", "lower", "upper"]])
        value, lower, upper = map(units.writer(risk, numbers[:1]), numbers)
        value = f"The {units.spoken_name(risk)} is {value}" if units.has_root(risk) else value
        if reason := missing_interval_reason(row):
            sentences[risk] = f"{value}. It has no interval: {reason}."
        else:
            how = "a certified" if is_certified else "an approximate"
            sentences[risk] = f"{value}, with {how} {level} interval from {lower} to {upper}."
    return sentences


def describe_best(
    values: pd.DataFrame, pairs: pd.DataFrame, kind: str, labels: Mapping[str, str], units: Units
) -> dict[str, str]:
    """For each risk, which model or method is best, or else what is needed to decide.

    ``labels`` maps each name to the text that is shown for it.
    """
    sentences = {}
    for risk, unbeaten in shortlist(values, pairs, kind).groupby("risk", sort=False):
        own = values[values["risk"] == risk]
        if len(unbeaten) == 1:
            sentences[risk] = _clear_winner(own, kind, labels, units)
        else:
            own_pairs = pairs[pairs["risk"] == risk]
            sentences[risk] = _no_winner(own, own_pairs, list(unbeaten[kind]), kind, labels)
    return sentences


def _clear_winner(values: pd.DataFrame, kind: str, labels: Mapping[str, str], units: Units) -> str:
    """The answer for one risk, in which the lowest is shown to beat all the others."""
    ranked, risk = values.sort_values("value", kind="stable"), values["risk"].iloc[0]
    winner, second = (labels[name] for name in ranked[kind][:2])
    numbers = units.plain_values(risk, ranked["value"][:2])
    lowest, next_lowest = map(units.writer(risk, numbers), numbers)
    has = f"Its {units.spoken_name(risk)} is" if units.has_root(risk) else "It has"
    if len(ranked) == 2:
        return f"{winner} is better than {second}. {has} {lowest} against {next_lowest}."
    others = "both others" if len(ranked) == 3 else f"all {len(ranked) - 1} others"
    return f"{winner} is better than {others}. {has} {lowest}, and the next {next_lowest}."


def _no_winner(
    values: pd.DataFrame,
    pairs: pd.DataFrame,
    unbeaten: list[str],
    kind: str,
    labels: Mapping[str, str],
) -> str:
    """The answer for one risk, in which several are ``unbeaten``. The first is the lowest."""
    (leader, *rivals), count = unbeaten, len(values)
    pairs = pairs[(pairs[f"{kind}_a"] == leader) & pairs[f"{kind}_b"].isin(rivals)]
    least = values["value"][values[kind] == leader].item()
    tied = 1 + int((pairs["difference"].abs() <= 1e-10 * abs(least)).sum())
    is_ranked = len(pairs) == len(rivals)  # values on different examples have no order

    if not is_ranked:
        why = f"They were not {'all ' if len(rivals) > 1 else ''}evaluated on the same examples."
    elif tied == len(unbeaten):
        why = "Their values are the same."
    elif np.isinf(pairs["upper"]).all():
        why = _no_intervals(values[values[kind].isin(unbeaten)])
    elif kind == "method":
        why = _seeds_needed(pairs["seeds_needed"])
    else:
        why = _examples_needed(pairs["examples_needed"])

    if len(unbeaten) < count:
        shown = unbeaten if len(unbeaten) <= 6 else unbeaten[:4]
        listed = "; ".join(labels[name] for name in shown)  # a run's name has commas
        listed += f"; and {len(unbeaten) - len(shown)} more" if shown != unbeaten else ""
        order = ", lowest first" if is_ranked and tied == 1 else ""
        return f"One of {len(unbeaten)}{order}: {listed}. {why}".rstrip()
    if count == 2:
        return f"Cannot tell {labels[leader]} from {labels[rivals[0]]}. {why}".rstrip()
    if is_ranked and tied == 1:
        why = f"{labels[leader]} is the lowest. {why}"
    elif is_ranked and tied < count:
        why = f"{tied} of them tie for the lowest. {why}"
    return f"Cannot tell any of the {count} apart. {why}".rstrip()


def _no_intervals(values: pd.DataFrame) -> str:
    reasons = [*filter(None, map(missing_interval_reason, values.to_dict("records")))]
    if ONE_SEED in reasons:
        return f"There is no interval, as {ONE_SEED}. Train three seeds of each."
    return f"There is no interval{f': {reasons[0]}' if reasons else ''}."


def _examples_needed(needed: pd.Series) -> str:
    if needed.isna().all():
        return ""
    if needed.isna().any():
        return f"Roughly {needed.min():,.0f} examples would shorten the list."
    if needed.max() > 1e9:
        return "Settling it would take over a billion examples."
    return f"Roughly {needed.max():,.0f} examples would settle it."


def _seeds_needed(needed: pd.Series) -> str:
    if np.isfinite(needed).all():
        return f"About {needed.max():,.0f} seeds of each would settle it."
    if np.isfinite(needed).any():
        return f"About {needed.min():,.0f} seeds of each would shorten the list."
    if np.isinf(needed).any():
        return "More seeds alone are unlikely to settle it: the gap is small for so few examples."
    return "More examples may settle it."


# Runs' warnings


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
