"""The constant prediction's row of a report's table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from riskrun.errors import listing
from riskrun.reports.collect import Run
from riskrun.reports.winners import scale_of
from riskrun.training.metrics import as_cost

LABEL = "constant prediction"


def _best_by_column(settings: Sequence[Sequence[Run]], split: str) -> pd.DataFrame:
    """Each column from the setting whose constant is best at it in training, a row for each run.

    Every objective has a constant of its own. Runs whose constants are the same count once.
    """
    costs: dict[str, float] = {}
    columns: dict[str, pd.Series] = {}
    for members in settings:
        rows = pd.concat([run.baseline for run in members])
        keys = [key for key in rows if key not in ("epoch", "split", "objective")]
        values = rows[keys].to_numpy(float)
        fitted, shown = (values[rows["split"] == name] for name in ("train", split))
        for key, value, own in zip(keys, fitted.mean(0), shown.T, strict=True):
            if as_cost(key, value) < costs.get(key, np.inf):
                costs[key], columns[key] = as_cost(key, value), pd.Series(own)
    frame = pd.DataFrame(columns)
    is_same = len(frame) > 1 and np.allclose(frame.min(), frame.max(), atol=0, equal_nan=True)
    return frame[:1] if is_same else frame


def constant_rows(settings: Mapping[str, Sequence[Run]], split: str) -> dict[str, pd.DataFrame]:
    """One row, unless the settings differ in their examples or their loss."""
    cohorts: dict[frozenset[str], dict[str, list[Run]]] = {}
    for label, members in settings.items():
        if having := [run for run in members if run.baseline is not None and split in run.splits]:
            scales = frozenset(scale_of(run, split) for run in having)
            cohorts.setdefault(scales, {})[label] = having
    return {
        LABEL if len(cohorts) == 1 else f"{LABEL} for {listing(own, 1)}": _best_by_column(
            list(own.values()), split
        )
        for own in cohorts.values()
    }
