"""The complexity measures and generalisation bounds of a loss table, side by side."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.analysis.intervals import confine, level
from riskrun.analysis.keys import ComplexityKeys
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable
from riskrun.risks import Risk


@dataclass
class Complexity:
    """Three tables: what was measured, the bounds on the complexities, and each risk's error."""

    measures: pd.DataFrame
    bounds: pd.DataFrame
    risks: pd.DataFrame
    statement: str


def _measures(losses: np.ndarray, scale: float, keys: ComplexityKeys) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = [("examples", losses.shape[1], ""), ("models", len(losses), "")]
    for name, measure in (("cdf", bounds.rademacher_cdf), ("mean", bounds.rademacher_mean)):
        value, error = measure(losses, keys.draws, keys.seed)
        how = f"Monte Carlo, standard error {error:.2g}" if error else "exact"
        rows.append((f"rademacher_{name}", value, how))
    orderings, exact = bounds.permutation_complexity(losses)
    rows.append(("permutation_complexity", orderings, "exact" if exact else "an upper bound"))
    for p in (1, 2):
        for radius in scale * np.array([0.01, 0.03, 0.1, 0.3]):
            size = bounds.covering_number(losses, radius, p)
            rows.append((f"covering_number_l{p}_{radius:.3g}", size, "greedy, an upper bound"))
    return rows


def _bounds(
    losses: np.ndarray,
    measured: dict[str, Any],
    bound: float | None,
    count: int,
    keys: ComplexityKeys,
) -> list[tuple[Any, ...]]:
    """Rows of (class, bound, Rademacher complexity, the uniform error that follows, note)."""
    n, delta, rows = losses.shape[1], keys.delta, []

    def add(target: str, name: str, value: float, empirical: bool, note: str = "") -> None:
        scale = 1.0 if target == "cdf" else bound or math.inf
        error = math.inf
        if not math.isfinite(scale):
            note = "needs loss_bound"
        elif empirical and count > len(losses):
            note = "the table lacks some of the models looked at"
        elif math.isfinite(value):
            error = scale * bounds.uniform_error(value / scale, n, delta, empirical)
            note = "says nothing" if error >= scale else note
        rows.append((target, name, value, error, note))

    add("cdf", "empirical", measured["rademacher_cdf"], True, "up to Monte Carlo error")
    add("cdf", "permutation", bounds.permutation_bound(n, measured["permutation_complexity"]), True)
    add("cdf", "finite_class", bounds.permutation_bound(n, count), False)
    if keys.vc_dimension is None or not np.isin(losses, (0, 1)).all():
        rows.append(("cdf", "vc", math.inf, math.inf, "needs 0/1 losses and vc_dimension"))
    else:
        add("cdf", "vc", bounds.vc_bound(n, keys.vc_dimension), False, "for the whole class")
    rows.append(("cdf", "dkw", math.nan, bounds.dkw_error(n, count, delta), "needs no complexity"))

    add("mean", "empirical", measured["rademacher_mean"], True, "up to Monte Carlo error")
    add("mean", "finite_class", (bound or math.inf) * bounds.finite_class_bound(n, count), False)
    for name, formula in (("covering", bounds.covering_bound), ("chaining", bounds.chaining_bound)):
        add("mean", name, bound * formula(losses / bound) if bound else math.inf, True)
    mapped = bounds.contraction_bound(measured["rademacher_mean"], keys.lipschitz)
    note = f"after a {keys.lipschitz:g}-Lipschitz map of the loss that fixes 0"
    rows.append(("mean", "contraction", mapped, math.nan, note))
    return rows


def _risk_row(
    risk: Risk, n: int, bound: float, count: int, width: float, delta: float
) -> dict[str, Any]:
    constant, exponent = risk.holder(bound) or (math.inf, math.nan)
    row: dict[str, Any] = {"risk": risk.name, "constant": constant, "exponent": exponent}
    for method, formula in (("theorem", bounds.theorem_error), ("dkw", bounds.dkw_error)):
        error = formula(n, count, delta)
        row[f"error_{method}"] = bounds.holder_bound(risk, bound, error)
        row[f"excess_{method}"] = bounds.excess_risk_bound(risk, bound, error)
        needed = bounds.examples_needed(risk, width, bound, count, delta, method)  # type: ignore[arg-type]
        row[f"examples_{method}"] = float(needed)
    least, most = bounds.risk_range(risk, bound)
    return row | {"note": "says nothing" if row["error_dkw"] >= most - least else ""}


def measure_complexity(table: LossTable, chosen: list[Risk], keys: ComplexityKeys) -> Complexity:
    table, bound, count = confine(table, keys)
    causes = list(table.reasons().values())
    if any(column.examples.dependent for column in table.columns.values()):
        causes.append("the examples are not independent")
    if len(table.cohorts()) > 1:
        causes.append("the models' examples differ")
    if causes:
        raise InputError(f"These bounds do not apply, because {causes[0]}.")
    losses, delta = table.matrix(list(table.columns)), keys.delta
    n = losses.shape[1]
    measures = _measures(losses, bound or float(np.ptp(losses)) or 1.0, keys)
    rows = _bounds(losses, {name: value for name, value, _ in measures}, bound, count, keys)
    statement = (
        f"Each error holds on its own with probability at least {level(delta)}, for "
        f"{count:,} model(s) at once, if the examples are independent draws and the models were "
        "fixed without seeing them. "
    )
    per_risk = []
    if bound is None:
        statement += "Bounds on the mean and on risks need loss_bound."
    else:
        width = keys.width or bound / 10
        per_risk = [_risk_row(risk, n, bound, count, width, delta) for risk in chosen]
        for name, formula in (("finite_class", bounds.theorem_error), ("dkw", bounds.dkw_error)):
            distance = bounds.wasserstein_bound(bound, formula(n, count, delta))
            rows.append(("wasserstein", name, math.nan, distance, "W1 distance to the true losses"))
        statement += (
            f"The examples columns give the n that keeps an interval within width={width:g}."
        )
    return Complexity(
        pd.DataFrame(measures, columns=["measure", "value", "note"], dtype=object),
        pd.DataFrame(rows, columns=["class", "bound", "rademacher", "error", "note"]),
        pd.DataFrame(per_risk),
        " ".join([statement, *table.caveats]),
    )
