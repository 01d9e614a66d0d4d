"""The mean against the tail, with the settings that differ in one parameter of a risk joined."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.analysis.compare import BETTER
from riskrun.reports.collect import Run, varied_keys
from riskrun.reports.study import Study
from riskrun.reports.winners import scale_of
from riskrun.reports.wording import MEAN, as_risk
from riskrun.risks import Combination
from riskrun.risks.base import shortest

#: The most curves that are put into words.
TOLD = 3


class Objective(NamedTuple):
    family: str
    parameters: dict[str, float]


class Point(NamedTuple):
    """A setting's place on a curve."""

    setting: str
    parameter: str
    value: float


def _objective(run: Run) -> Objective:
    """The parameters of a sum of risks are each term's weight and own parameters."""
    if isinstance(risk := as_risk(run.objective), Combination):
        parameters: dict[str, Any] = {}
        for k, (factor, term) in enumerate(risk.terms, start=1):
            own = {"weight": factor, **term.parameters}
            parameters |= {f"{name} of term {k}": value for name, value in own.items()}
        family = "+".join(term.family for _, term in risk.terms)
    else:
        keys = [key for key in run.settings if key.startswith("objective.")]
        parameters = {key.removeprefix("objective."): run.settings[key] for key in keys}
        family = str(parameters.get("_target_") or run.settings.get("objective"))
    numbers = {name: float(x) for name, x in parameters.items() if type(x) in (int, float)}
    return Objective(family, numbers)


def _families(study: Study) -> dict[str, dict[str, dict[str, float]]]:
    """The parameters of each family's settings. The mean is CVaR at 1, and joins that family."""
    found: dict[str, dict[str, dict[str, float]]] = {}
    for label, (run, *_) in study.settings.items():
        family, parameters = _objective(run)
        found.setdefault(family, {})[label] = parameters
    cvars = found.get("cvar", {})
    if cvars and all(own["alpha"] < 1 and "smoothing" not in own for own in cvars.values()):
        cvars |= {label: {"alpha": 1.0} for label in found.pop(MEAN, {})}
    return found


def _separating(others: pd.DataFrame, place: pd.DataFrame) -> list[str]:
    """The fewest of the ``others`` that tell apart the settings that have one ``place``.

    The rest go with the parameter, as a learning rate does that was tuned for each of its values.
    """
    kept = list(others.nunique().sort_values(ascending=False, kind="stable").index)
    for key in list(kept):
        rest = [other for other in kept if other != key]
        if not pd.concat([others[rest], place], axis=1).duplicated().any():
            kept = rest
    return [key for key in others if key in kept]


def _curves_of(
    study: Study, family: str, settings: dict[str, dict[str, float]], keys: list[str]
) -> dict[str, list[Point]]:
    """``keys`` are the settings in which the runs differ, beside their objectives and seeds."""
    parameters = pd.DataFrame(list(settings.values()), index=list(settings)).fillna(0)
    counts = parameters.nunique()
    if counts.empty or counts.max() < 2:
        return {}
    swept, runs = counts.idxmax(), [study.settings[label] for label in settings]
    place = parameters.loc[:, counts > 1].assign(
        _scale=[frozenset(scale_of(run, study.held) for run in own) for own in runs]
    )
    rows = [{key: str(own[0].settings.get(key, "")) for key in keys} for own in runs]
    others = pd.DataFrame(rows, index=place.index)
    separating = _separating(others, place)
    fixed = [name for name in place if name not in (swept, "_scale")]
    curves: dict[tuple[Any, ...], list[Point]] = {}
    for label, own in place.iterrows():
        parts = [family, *(f"{name}={shortest(own[name])}" for name in fixed)]
        parts += [f"{key}={value}" for key in separating if (value := others.loc[label, key])]
        curve = curves.setdefault((", ".join(parts), own["_scale"]), [])
        curve.append(Point(label, swept, own[swept]))
    names = [name for name, _ in curves]
    return {
        name if names.count(name) == 1 else f"{name}, set {k}": points
        for k, (name, points) in enumerate(zip(names, curves.values(), strict=True), start=1)
        if len(points) > 1
    }


def find_curves(study: Study) -> dict[str, list[Point]]:
    """Each curve's points, in the order of their values."""
    keys = [key for key in varied_keys(study.done) if key != "seed"]
    found: dict[str, list[Point]] = {}
    for family, settings in _families(study).items():
        found |= _curves_of(study, family, settings, keys)
    return {name: sorted(points, key=lambda point: point.value) for name, points in found.items()}


def _figures(study: Study, label: str) -> dict[str, Any]:
    """A setting's mean and tail over its seeds, with their intervals."""
    wanted = {"mean": MEAN, "tail": study.tail}
    rows = [run.final(study.held, [*wanted.values()], True) for run in study.settings[label]]
    values = pd.DataFrame(rows).reindex(columns=list({*wanted.values()})).mean(skipna=False)
    found, figures, notes = study.verdicts.compared, dict[str, float](), []
    for side, risk in wanted.items():
        ends, note = [-np.inf, np.inf], "it needs held-out losses, and a built-in risk"
        if found is not None:
            own = found.values[(found.values["method"] == label) & (found.values["risk"] == risk)]
            for row in own.itertuples():
                values[risk], ends, note = row.value, [row.lower, row.upper], row.note
        figures |= {side: values[risk], f"{side}_lower": ends[0], f"{side}_upper": ends[1]}
        notes += [f"{risk} has no interval: {note}"] if note else []
    return {"runs": len(rows), "tail_risk": study.tail, **figures, "note": "; ".join(notes)}


def tradeoff_table(study: Study) -> pd.DataFrame:
    """``tradeoff.csv``: the curves' points, and then the settings that are on none."""
    rows = [(name, *point) for name, points in find_curves(study).items() for point in points]
    joined = {row[1] for row in rows}
    rows += [("", label, "", np.nan) for label in study.settings if label not in joined]
    places = pd.DataFrame(rows, columns=["curve", "setting", "parameter", "value"])
    figures = pd.DataFrame([_figures(study, label) for label in places["setting"]])
    return pd.concat([places.assign(split=study.held), figures], axis=1)


def _change(study: Study, risk: str, ends: pd.DataFrame, side: str) -> str:
    name, (start, end) = study.units.plain(risk, ends[side])
    write = study.units.writer(risk, [start, end])
    remarks = [f"{end / start - 1:+z.0%}"] if start > 0 else []
    if (found := study.verdicts.compared) is not None:
        pairs = found.comparisons[found.comparisons["risk"] == risk]
        own = pairs[pairs[["method_a", "method_b"]].isin(list(ends["setting"])).all(axis=1)]
        remarks += [] if (own["verdict"] == BETTER).any() else ["which may be chance"]
    remark = f" ({', '.join(remarks)})" if remarks else ""
    return f"{name} from {write(start)} to {write(end)}{remark}"


def in_words(study: Study, table: pd.DataFrame) -> dict[str, str]:
    """What going from one end of each curve to the other does, starting at the lower mean."""
    curves = table[table["curve"] != ""].dropna(subset=["mean", "tail"])
    found = {}
    for name, points in list(curves.groupby("curve", sort=False))[:TOLD]:
        ends = points.iloc[[0, -1]].sort_values("mean", kind="stable")
        parameter, (start, end) = ends["parameter"].iloc[0], map(shortest, ends["value"])
        tail, mean = _change(study, study.tail, ends, "tail"), _change(study, MEAN, ends, "mean")
        topic = "Trade-off" if curves["curve"].nunique() == 1 else f"Trade-off, {name}"
        is_same = all(math.isclose(*ends[side], rel_tol=1e-6) for side in ("mean", "tail"))
        effect = "changes neither figure" if is_same else f"takes {tail}, and {mean}"
        found[topic] = f"Going from {parameter}={start} to {end} {effect}."
    return found
