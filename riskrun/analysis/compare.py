"""For each risk, the ranking of the models, which differences are real, and who may be best."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun.analysis.intervals import Intervals
from riskrun.risks import Max

BETTER, CANNOT_TELL = "better", "cannot tell"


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
    """The size at which a margin that falls as 1/√n equals the difference seen, to two digits."""
    sizes = {name: len(column.losses) for name, column in intervals.table.columns.items()}
    gap, margin = -pairs["difference"], pairs["upper"] - pairs["difference"]
    never = [risk.name for risk in intervals.risks if isinstance(risk, Max)]
    known = (pairs["verdict"] != BETTER) & np.isfinite(margin) & ~pairs["risk"].isin(never)
    known &= (gap > 1e-6 * margin) & (margin > 1e-9 * np.abs(intervals.values).max())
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
    """For each risk, those that no other is shown to beat, the lowest value first."""
    won = pairs.loc[pairs["verdict"] == BETTER, ["risk", f"{kind}_b"]].drop_duplicates()
    beaten = set(zip(won["risk"], won[f"{kind}_b"], strict=True))
    left = values[[row not in beaten for row in zip(values["risk"], values[kind], strict=True)]]
    order = pd.Categorical(left["risk"], values["risk"].unique())
    ranked = left.assign(order=order).sort_values(["order", "value"], kind="stable")
    return ranked[["risk", kind]].reset_index(drop=True)
