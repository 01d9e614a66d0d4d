"""Which of a table's inputs have moved since training. This says nothing of the risk."""

import math
from contextlib import suppress

import numpy as np
import pandas as pd

from riskrun.data.tables.encoder import Categorical, Numeric
from riskrun.data.tables.familiar import as_numbers
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.table import Table
from riskrun.errors import InputError
from riskrun.progress import silenced
from riskrun.runs.run import Run

#: An input has moved if this share of its values is unfamiliar, or if it has shifted by this many
#: standard deviations, on top of four standard errors.
UNFAMILIAR, SHIFT = 0.02, 0.2


def moved_inputs(run: Run, table: Table) -> pd.DataFrame:
    """``inputs.csv``: a row for each input, with those that have moved most first.

    A number is compared by its centre, which the run has saved. A category is compared by its
    share, if the run's own table is still there.
    """
    fitted, records, training = run.preprocessor, [], None
    assert isinstance(fitted, TablePreprocessor)
    if any(isinstance(feature, Categorical) for feature in fitted.encoder.features):
        with suppress(InputError):
            training = run.table("train"), run.losses()["train"].examples.ids - 1
    for feature, limits in zip(fitted.encoder.features, fitted.limits, strict=True):
        values, what, before, now, spread = as_numbers(table, feature), "", np.nan, np.nan, np.nan
        known = values[~np.isnan(values)]
        if isinstance(feature, Numeric) and feature.std and len(known):
            what, before, spread = "mean", feature.mean, feature.std
            what, now = (
                ("median", np.median(known)) if feature.fill is None else (what, known.mean())
            )
        elif isinstance(feature, Categorical) and training is not None:
            with suppress(InputError, IndexError), silenced():  # the table may have changed
                earlier = as_numbers(training[0], feature)[training[1]]
                codes = range(len(feature.categories))
                old, new = (
                    pd.Series(x).value_counts().reindex(codes, fill_value=0) / len(x)
                    for x in (earlier, values)
                )
                k = int((new - old).abs().argmax())
                what, before, now = f"share of {feature.categories[k]!r}", old[k], new[k]
                spread = 0.5  # the most that an indicator's can be
        shift, unfamiliar = (now - before) / spread, limits.exclude(values).mean()
        # Rare categories were unfamiliar in training too.
        most = UNFAMILIAR + 2 * (feature.unnamed_share if isinstance(feature, Categorical) else 0)
        has_moved = unfamiliar >= most or abs(shift) > SHIFT + 4 / math.sqrt(len(known) or 1)
        records.append((feature.name, bool(has_moved), unfamiliar, what, before, now, shift))
    columns = ["input", "moved", "unfamiliar", "figure", "training", "now", "shift"]
    frame = pd.DataFrame(records, columns=columns)
    ranks = ["moved", "unfamiliar", "shift"]
    return frame.sort_values(ranks, key=abs, ascending=False, ignore_index=True)
