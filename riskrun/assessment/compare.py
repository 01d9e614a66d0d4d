"""For each risk, the ranking of the models and whether each gap between two is real."""

from itertools import combinations

import numpy as np
import pandas as pd

from riskrun.assessment.intervals import Intervals

BETTER, CANNOT_TELL = "better", "cannot tell"
COLUMNS = ["risk", "model_a", "model_b", "rank_a", "rank_b", "difference", "lower", "upper"]


def compare(intervals: Intervals) -> pd.DataFrame:
    """A row for each risk and each pair of models that share their examples.

    ``model_a`` has the lower risk on the sample, ``difference`` is a − b, and the verdict is
    ``better`` only if the difference's whole interval lies below 0.
    """
    names, rows = list(intervals.table.columns), []
    cohorts = [[names.index(name) for name in cohort] for cohort in intervals.table.cohorts()]
    for r, risk in enumerate(intervals.risks):
        values, ends = intervals.values[:, r], intervals.ends[:, r]
        for cohort in cohorts:
            rank = {m: 1 + int((values[cohort] < values[m]).sum()) for m in cohort}
            for a, b in combinations(sorted(cohort, key=rank.__getitem__), 2):
                difference = values[a] - values[b]
                if intervals.margins is None:
                    lower, upper = ends[a] - ends[b][::-1]
                else:
                    lower, upper = difference + np.array([-1, 1]) * intervals.margins[a, b, r]
                rounding = 1e-10 * (abs(values[a]) + abs(values[b]))
                verdict = BETTER if upper < -rounding else CANNOT_TELL
                pair = (names[a], names[b], rank[a], rank[b])
                rows.append((risk.name, *pair, difference, lower, upper, verdict, intervals.method))
    return pd.DataFrame(rows, columns=[*COLUMNS, "verdict", "method"])
