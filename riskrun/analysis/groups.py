"""Intervals and comparisons within each group."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.compare import compare
from riskrun.analysis.intervals import Intervals, estimate, level
from riskrun.analysis.tail import within_groups
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.keys.assessment import AssessSettings
from riskrun.progress import Progress, log

#: The most groups times models that get intervals.
MAX_CELLS = 2000


def split_by_group(columns: dict[str, ModelLosses]) -> dict[str, dict[str, ModelLosses]]:
    """Each group's part of the models that have it, in the order of the groups' names."""
    parts: dict[str, dict[str, ModelLosses]] = {}
    for name, column in columns.items():
        if (groups := column.examples.groups) is not None:
            for group, rows in pd.Series(groups).groupby(groups).indices.items():
                parts.setdefault(group, {})[name] = column.take(rows)
    return dict(sorted(parts.items()))


def assess_groups(
    whole: Intervals, values: pd.DataFrame, settings: AssessSettings
) -> tuple[pd.DataFrame, pd.DataFrame | None, str]:
    """The table ``values`` with each risk's ends, the comparisons, and what those promise."""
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
            weighed = {name: c for name, c in columns.items() if _has_weight(c)}
            if weighed:
                table = replace(whole.table, columns=weighed, candidates=whole.candidates)
                found = estimate(
                    table, chosen, settings, compare=True, tables=len(parts), whole=whole
                )
                frame = pd.DataFrame(found.ends.reshape(len(weighed), -1), columns=names)
                ends.append(frame.assign(model=list(weighed), group=group))
                pairs[group] = compare(found)
            progress.advance()
    compared = pd.concat(pairs, names=["group"]).reset_index(0).reset_index(drop=True)
    sure = level(whole.delta)
    promise = f"A separate {sure} guarantee covers all the groups' intervals and comparisons."
    if whole.method == "bootstrap":
        promise = f"All the groups' comparisons together aim at a separate {sure}."
    merged = values.merge(pd.concat(ends), "left", ["model", "group"])
    return merged, compared if len(compared) else None, promise if whole.cohorts() else ""


def _has_weight(column: ModelLosses) -> bool:
    return column.examples.weights is None or bool(np.any(column.examples.weights))
