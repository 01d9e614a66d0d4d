"""Which model or method is best in each risk, in a sentence or two."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import shortlist
from riskrun.analysis.methods import ONE_SEED
from riskrun.reports.wording import Units


def why_none(row: Mapping[str, Any]) -> str:
    """Why a row of ``risks.csv`` or ``methods.csv`` has no interval, if it has none."""
    if np.isfinite([row["lower"], row["upper"]]).any():
        return ""
    return re.sub("^(not earned|cannot tell|says nothing): ", "", row["note"])


def in_figures(row: pd.Series, units: Units, sure: str) -> str:
    """A lone model's or method's value in one risk, with its interval at the level ``sure``."""
    risk = row["risk"]
    _, figures = units.plain(risk, row[["value", "lower", "upper"]])
    value, lower, upper = map(units.writer(risk, figures[:1]), figures)
    value = f"Its root is {value}" if units.has_root(risk) else value
    if reason := why_none(row):
        return f"{value}. It has no interval: {reason}."
    kind = "an approximate" if "seeds" in row or row["method"] == "bootstrap" else "a certified"
    return f"{value}, with {kind} {sure} interval from {lower} to {upper}."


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


def _why_open(pairs: pd.DataFrame, reasons: list[str], rivals: int, tied: int, kind: str) -> str:
    """What would help to choose between the leader and the others in ``pairs``."""
    if len(pairs) < rivals:
        return f"They were not {'all ' if rivals > 1 else ''}evaluated on the same examples."
    if tied > rivals:
        return "Their values are the same."
    if np.isinf(pairs["upper"]).all():
        if ONE_SEED in reasons:
            return f"There is no interval to go by, as {ONE_SEED}. Train three of each."
        return f"There is no interval to go by{f': {reasons[0]}' if reasons else ''}."
    if kind == "method":
        return _seeds_needed(pairs["seeds_needed"])
    return _examples_needed(pairs["examples_needed"])


def _lowest(leader: str, tied: int, count: int) -> str:
    if count == 2 or tied == count:
        return ""
    return f" {leader} is the lowest." if tied == 1 else f" {tied} of them tie for the lowest."


def _won(values: pd.DataFrame, kind: str, names: Mapping[str, str], units: Units) -> str:
    """``values`` are those of one risk, whose lowest is shown to beat all the others."""
    ranked, risk = values.sort_values("value", kind="stable"), values["risk"].iloc[0]
    leader, second = (names[name] for name in ranked[kind][:2])
    _, figures = units.plain(risk, ranked["value"][:2])
    own, following = map(units.writer(risk, figures), figures)
    has = "Its root is" if units.has_root(risk) else "It has"
    if len(ranked) == 2:
        return f"{leader} is better than {second}. {has} {own} against {following}."
    others = "both others" if len(ranked) == 3 else f"all {len(ranked) - 1} others"
    return f"{leader} is better than {others}. {has} {own}, and the next {following}."


def _left_open(
    values: pd.DataFrame, pairs: pd.DataFrame, left: list[str], kind: str, names: Mapping[str, str]
) -> str:
    """``values`` and ``pairs`` are those of one risk, in which the ``left`` are unbeaten."""
    (leader, *rivals), count = left, len(values)
    pairs = pairs[(pairs[f"{kind}_a"] == leader) & pairs[f"{kind}_b"].isin(rivals)]
    least = values["value"][values[kind] == leader].item()
    tied = 1 + int((pairs["difference"].abs() <= 1e-10 * abs(least)).sum())
    reasons = [*filter(None, map(why_none, values[values[kind].isin(left)].to_dict("records")))]
    why = _why_open(pairs, reasons, len(rivals), tied, kind)
    is_ranked = len(pairs) == len(rivals)  # values on different examples have no order
    if len(left) == count:
        both = f"{names[leader]} from {names[rivals[0]]}"
        who = both if count == 2 else f"any of the {count} apart"
        lowest = _lowest(names[leader], tied, count) if is_ranked else ""
        return f"Cannot tell {who}.{lowest} {why}".rstrip()
    shown = left if len(left) <= 6 else left[:4]
    listed = "; ".join(names[name] for name in shown)  # a run's name has commas
    listed += f"; and {len(left) - len(shown)} more" if len(left) > len(shown) else ""
    order = ", lowest first" if is_ranked and tied == 1 else ""
    return f"One of {len(left)}{order}: {listed}. {why}".rstrip()


def best_in_words(
    values: pd.DataFrame, pairs: pd.DataFrame, kind: str, names: Mapping[str, str], units: Units
) -> dict[str, str]:
    """By risk. ``kind`` is ``model`` or ``method``, and ``names`` has each one's name as shown."""
    found = {}
    for risk, left in shortlist(values, pairs, kind).groupby("risk", sort=False):
        own = values[values["risk"] == risk]
        if len(left) == 1:
            found[risk] = _won(own, kind, names, units)
        else:
            own_pairs = pairs[pairs["risk"] == risk]
            found[risk] = _left_open(own, own_pairs, list(left[kind]), kind, names)
    return found
