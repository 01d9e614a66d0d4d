"""What may end a run before its last epoch: ``patience``, and a ``callback``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from riskrun.keys.training import Settings
from riskrun.training.checkpoint import History
from riskrun.training.measures import as_cost
from riskrun.training.world import World

#: Takes an epoch's rows of ``metrics.csv``, and returns true to stop the run.
Callback = Callable[[pd.DataFrame], Any]
Rows = list[dict[str, Any]]


def _is_true(answer: Any) -> bool:
    """Only a truth value counts, so that the result of a logging call does not stop a run."""
    if hasattr(answer, "item") and np.prod(answer.shape) == 1:
        answer = answer.item()
    return answer is True


class Stopping:
    """Sees each epoch once it is recorded, and notes in the history why the run is to stop."""

    def __init__(self, settings: Settings, world: World, callbacks: Sequence[Callback]) -> None:
        self._patience, self._watched = settings.patience, settings.select or "objective"
        self._world, self._callbacks = world, callbacks
        #: Only the leading worker has the callbacks, and the others must wait for its answer.
        self._asks = world.lead(lambda: bool(callbacks))

    def see(self, history: History, rows: Rows, is_last: bool) -> None:
        is_stale = self._is_stale(history, rows)
        is_asked = self._asks and self._world.lead(lambda: self._call(rows))
        if not is_last and (is_stale or is_asked):
            history.stopped = "patience" if is_stale else "callback"

    def _is_stale(self, history: History, rows: Rows) -> bool:
        if self._patience is None:
            return False
        value = next(row[self._watched] for row in rows if row["split"] == "val")
        if (cost := as_cost(self._watched, value)) < history.least:
            history.least, history.improved = cost, history.epoch
        return history.epoch - history.improved >= self._patience

    def _call(self, rows: Rows) -> bool:
        answers = [callback(pd.DataFrame(rows)) for callback in self._callbacks]
        return any(map(_is_true, answers))


def why_stopped(history: History, settings: Settings, objective: str) -> list[str]:
    """The closing lines' sentence on a run that stopped early, if it did."""
    if history.stopped is None:
        return []
    if history.stopped == "callback":
        return [f"The callback stopped the run after epoch {history.epoch}."]
    watched = objective if settings.select in (None, "objective") else settings.select
    text = (
        f"patience={settings.patience} stopped the run after epoch {history.epoch}: {watched} on "
        f"val was best in epoch {history.improved}."
    )
    return [text if settings.select else f"{text} select=objective would keep that epoch's model."]
