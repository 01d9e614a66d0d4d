"""Whether a run's model gives training rows away, and the refusal to hand such a model on.

By default none does. One fitted with ``dataset.min_rows=1`` may, and runs of earlier releases were.
"""

import pandas as pd

from riskrun.data.keys import MIN_ROWS
from riskrun.data.tables.encoder import Categorical
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.errors import InputError, listing
from riskrun.progress import log
from riskrun.runs.parts import head_of
from riskrun.runs.run import Run


def held_rows(run: Run, reads_data: bool = True) -> str | None:
    """What the model gives away, as a clause such as "may hold every training row", or None.

    Only the training data shows which categories are rare, so those need ``reads_data``.
    """
    if run.task.min_rows > 1:
        return None
    if head_of(run.config()["model"]).get("kind") == "auto" and run.task.classes is None:
        return "may hold every training row"  # in the member kernel
    if not (reads_data and isinstance(run.preprocessor, TablePreprocessor)):
        return None
    features = [x for x in run.preprocessor.encoder.features if isinstance(x, Categorical)]
    if rare := [feature.name for feature in features if _may_be_rare(feature, run)]:
        return f"may name values of {listing(rare, 4)} that under {MIN_ROWS} training rows have"
    return None


def _may_be_rare(feature: Categorical, run: Run) -> bool:
    """Whether any of a column's saved categories has few training rows. True if that is unknown."""
    try:
        tables = run.examples("train", with_table=True).tables
    except InputError:
        return True
    return not any(
        (pd.Series(table.labels(name)[rows]).value_counts() >= MIN_ROWS).sum()
        >= len(feature.categories)
        for table, rows in tables
        if (name := table.match(feature.name))
    )


def check_no_rows(run: Run, keep_rows: bool) -> None:
    """Refuse to copy a model into new files if it has :func:`held_rows`, unless ``keep_rows``."""
    if not keep_rows and (held := held_rows(run)):
        raise InputError(
            f"The model of {run.path} {held}, and so would anything that is made from it. Train a "
            f"new run, without init and with dataset.min_rows={MIN_ROWS}. If the result stays with "
            "those who may see the data, set keep_rows=true."
        )


def warn_of_rows(run: Run, reads_data: bool = False) -> None:
    if held := held_rows(run, reads_data):
        log.warning("The model of %s %s. Share it only as you would the data.", run.path, held)
