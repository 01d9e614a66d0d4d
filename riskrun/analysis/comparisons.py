"""Which differences in risk are real: between models, within each group, and between periods.

A verdict is given only where the whole interval of a difference lies on one side of 0.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.classifiers import among
from riskrun.analysis.intervals import CANNOT_TELL, Intervals, estimate, level
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.result import Change
from riskrun.analysis.tail import within_groups
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable
from riskrun.progress import Progress, log
from riskrun.risks import Max, Risk

BETTER, HIGHER, LOWER = "better", "higher", "lower"


def verdicts(
    names: Sequence[str],
    risks: Sequence[str],
    cohorts: Sequence[Sequence[int]],
    values: np.ndarray,
    uppers: np.ndarray,
    kind: str = "model",
) -> pd.DataFrame:
    """A row for each risk and each pair within a cohort, from ``uppers[a, b, risk]``.

    ``a`` has the lower risk on the sample, ``difference`` is a − b, and the verdict is ``better``
    only if the difference's whole interval lies below 0.
    """
    frames, labels = [], np.array(names, object)
    for r, risk in enumerate(risks):
        for cohort in map(np.array, cohorts):
            order = cohort[values[cohort, r].argsort(kind="stable")]
            ranks = 1 + np.searchsorted(values[order, r], values[order, r])
            first, second = np.triu_indices(len(order), 1)
            a, b = order[first], order[second]
            rounding = 1e-10 * (abs(values[a, r]) + abs(values[b, r]))
            frame = {"risk": risk, f"{kind}_a": labels[a], f"{kind}_b": labels[b]}
            frame |= {"rank_a": ranks[first], "rank_b": ranks[second]}
            frame |= {"difference": values[a, r] - values[b, r]}
            frame |= {"lower": 0 - uppers[b, a, r], "upper": uppers[a, b, r]}
            frame["verdict"] = np.where(uppers[a, b, r] < -rounding, BETTER, CANNOT_TELL)
            frames.append(pd.DataFrame(frame))
    return pd.concat(frames, ignore_index=True)


def _examples_needed(pairs: pd.DataFrame, intervals: Intervals) -> pd.Series:
    """The sample size, to two digits, at which a margin ∝ 1/√n equals the observed difference."""
    sizes = {name: len(column.losses) for name, column in intervals.table.columns.items()}
    gap, margin = -pairs["difference"], pairs["upper"] - pairs["difference"]
    never = [risk.name for risk in intervals.risks if isinstance(risk, Max)]
    known = (pairs["verdict"] != BETTER) & np.isfinite(margin) & ~pairs["risk"].isin(never)
    scales = {
        risk.name: abs(intervals.values[:, r]).max() for r, risk in enumerate(intervals.risks)
    }
    known &= (gap > 1e-6 * margin) & (margin > 1e-9 * pairs["risk"].map(scales).astype(float))
    needed = (pairs["model_a"].map(sizes).astype(float) * (margin / gap) ** 2).where(known)
    unit = (10 ** (np.floor(np.log10(needed)) - 1)).clip(1)
    return np.ceil(needed / unit) * unit


def compare(intervals: Intervals) -> pd.DataFrame:
    """The :func:`verdicts` on models that share their examples."""
    at = {name: m for m, name in enumerate(intervals.table.columns)}
    cohorts = [[at[name] for name in cohort] for cohort in intervals.table.cohorts()]
    names = [risk.name for risk in intervals.risks]
    pairs = verdicts(list(at), names, cohorts, intervals.values, intervals.uppers)
    methods = pairs["risk"].map(dict(zip(names, intervals.methods, strict=True)))
    return pairs.assign(method=methods, examples_needed=_examples_needed(pairs, intervals))


def shortlist(values: pd.DataFrame, pairs: pd.DataFrame, kind: str = "model") -> pd.DataFrame:
    """For each risk, the models or methods that no other is shown to beat, the lowest first."""
    won = pairs.loc[pairs["verdict"] == BETTER, ["risk", f"{kind}_b"]].drop_duplicates()
    beaten = set(zip(won["risk"], won[f"{kind}_b"], strict=True))
    left = values[[row not in beaten for row in zip(values["risk"], values[kind], strict=True)]]
    order = pd.Categorical(left["risk"], values["risk"].unique())
    ranked = left.assign(order=order).sort_values(["order", "value"], kind="stable")
    return ranked[["risk", kind]].reset_index(drop=True)


#: The groups get no intervals if the number of groups times the number of models exceeds this.
MAX_CELLS = 2000


def split_by_group(columns: dict[str, ModelLosses]) -> dict[str, dict[str, ModelLosses]]:
    """``{group: {model: its losses in that group}}``, in the order of the groups' names."""
    parts: dict[str, dict[str, ModelLosses]] = {}
    for name, column in columns.items():
        if (groups := column.examples.groups) is not None:
            for group, rows in pd.Series(groups).groupby(groups).indices.items():
                parts.setdefault(group, {})[name] = column.take(rows)
    return dict(sorted(parts.items()))


def assess_groups(
    whole: Intervals, values: pd.DataFrame, keys: IntervalKeys
) -> tuple[pd.DataFrame, pd.DataFrame | None, str]:
    """Intervals within each group.

    Returns the groups' ``values`` with each risk's interval added, the comparisons within each
    group, and a sentence on what these guarantee. ``whole`` has the intervals over all groups.
    """
    if len(values) > MAX_CELLS:
        log.warning(
            "The groups get no intervals: there are %s of them over all models, and the limit is "
            "%s. Assess fewer models at a time.",
            f"{len(values):,}",
            f"{MAX_CELLS:,}",
        )
        return values, None, ""
    parts, chosen = split_by_group(whole.table.columns), within_groups(whole.risks)
    names = [f"{risk.name}_{side}" for risk in chosen for side in ("lower", "upper")]
    ends, pairs = [], {}
    with Progress("Groups", len(parts), "groups") as progress:
        for group, columns in parts.items():
            with_weight = {name: c for name, c in columns.items() if _has_weight(c)}
            if with_weight:
                table = replace(whole.table, columns=with_weight, candidates=whole.candidates)
                found = estimate(table, chosen, keys, compare=True, tables=len(parts), whole=whole)
                frame = pd.DataFrame(found.ends.reshape(len(with_weight), -1), columns=names)
                ends.append(frame.assign(model=list(with_weight), group=group))
                pairs[group] = compare(found)
            progress.advance()
    compared = pd.concat(pairs, names=["group"]).reset_index(0).reset_index(drop=True)
    sure = level(whole.delta)
    guarantee = f"A separate {sure} guarantee covers all the groups' intervals and comparisons."
    if whole.method == "bootstrap":
        guarantee = f"All the groups' comparisons together aim at a separate {sure}."
    merged = values.merge(pd.concat(ends), "left", ["model", "group"])
    return merged, compared if len(compared) else None, guarantee if whole.cohorts() else ""


def _has_weight(column: ModelLosses) -> bool:
    return column.examples.weights is None or bool(np.any(column.examples.weights))


COLUMNS = ["model", "risk", "before", "after", "lower", "upper", "verdict"]


def verdict(lower: float, upper: float) -> str:
    return HIGHER if lower > 0 else LOWER if upper < 0 else CANNOT_TELL


def _pairs(before: LossTable, after: LossTable) -> dict[str, ModelLosses]:
    """The ``before`` losses of each model in ``after``, by its name there.

    If each period has only one model, the two names may differ.
    """
    if len(before.columns) == len(after.columns) == 1:
        return dict(zip(after.columns, before.columns.values(), strict=True))
    if new := [name for name in after.columns if name not in before.columns]:
        raise InputError(
            f"data has the models {listing(new, 5)}, and the earlier period has "
            f"{listing(before.columns, 5)}. Give each model one name in both."
        )
    return {name: before.columns[name] for name in after.columns}


def _apart(column: ModelLosses, period: str) -> ModelLosses:
    """Give a period's examples their own identity, since the other period may reuse their ids."""
    examples = replace(column.examples, identity=period + column.examples.identity)
    return replace(column, examples=examples)


def compare_periods(
    before: LossTable,
    after: LossTable,
    chosen: list[Risk],
    keys: IntervalKeys,
    positive: str | None = None,
) -> Change:
    """Intervals for each risk's change, after − before. The periods are independent samples."""
    if before.loss != after.loss:
        raise InputError(
            f"The periods have different losses, {before.loss} and {after.loss}. Set loss= to one."
        )
    before, after = (among(table, positive) for table in (before, after))
    periods = {"before": (before, _pairs(before, after)), "after": (after, after.columns)}
    columns = {
        f"{name} ({period})": replace(
            _apart(c, period), uncertified_reason=table.uncertified_reason or c.uncertified_reason
        )
        for period, (table, own) in periods.items()
        for name, c in own.items()
    }
    count = len(after.columns)
    earlier = max(before.candidates, keys.candidates or 0, count)
    both = replace(after, columns=columns, candidates=earlier + max(after.candidates, count))
    both.uncertified_reason, both.binary = None, before.binary and after.binary
    both.bound = after.bound if before.bound == after.bound else None
    absent = []
    if any(risk.needs_groups for risk in chosen):  # a group that a period lacks may be its worst
        own = [set(c.examples.groups) for c in columns.values() if c.examples.groups is not None]
        both.known_groups = sorted(set(after.known_groups).union(*own))
        absent = [group for group in both.known_groups if not all(group in x for x in own)]
    found = estimate(both, chosen, keys)
    old, new = np.split(found.ends, 2)
    lower, upper = new[..., 0] - old[..., 1], new[..., 1] - old[..., 0]
    rows = [
        (name, risk.name, found.values[m, r], found.values[count + m, r], lower[m, r], upper[m, r])
        for m, name in enumerate(after.columns)
        for r, risk in enumerate(chosen)
    ]
    frame = pd.DataFrame([(*row, verdict(*row[-2:])) for row in rows], columns=COLUMNS)
    sure = level(keys.delta)
    guarantee = f"With a separate probability of at least {sure}, all the changes' intervals hold."
    if found.method == "bootstrap":
        guarantee = "The changes' intervals are approximate."
    if reasons := list(dict.fromkeys(found.reasons.values())):
        none = f"A change gets no interval where {listing(reasons, 2)}."
        guarantee = none if not np.isfinite(upper).any() else f"{guarantee} {none}"
    if absent:
        guarantee += f" A period has no example of the group(s) {listing(absent, 5)}."
    statement = f"{guarantee} Each later check spends its own delta."
    return Change(frame, statement, estimates=found.frame())
