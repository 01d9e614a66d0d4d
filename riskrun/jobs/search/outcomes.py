"""How trials ended, read from their folders, and which one is chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from riskrun.errors import InputError
from riskrun.jobs.search.pruning import Limits, is_hopeless, progress
from riskrun.jobs.search.space import Interval, Values, shown, with_values
from riskrun.jobs.search.studies import Search
from riskrun.jobs.trial import val_costs
from riskrun.runs import RunFolder
from riskrun.runs.configuration import RunConfig
from riskrun.training.metrics import as_cost

#: A value this near to an end, as a share of its range, lies at the edge.
EDGE = 0.05


@dataclass
class Trial:
    """What is planned of a trial. ``limits`` are those past which it is stopped."""

    study: str
    round: int
    values: Values
    limits: Limits = ()


@dataclass
class Outcome:
    """``status`` is the run's, or ``pruned``. ``cost`` is the figure ``by`` on val, as a cost."""

    name: str
    trial: Trial
    status: str
    by: str = ""
    cost: float = math.nan
    epochs: int | None = None
    error: str = ""
    progress: Limits = field(default_factory=list)

    @property
    def figure(self) -> float:
        return as_cost(self.by, self.cost)


def read_outcome(run: RunFolder, trial: Trial) -> Outcome:
    if (status := run.status()) != "done":
        error = run.record().get("error") if run.exists() else None
        return Outcome(run.name, trial, status, error=error or "")
    record, select = run.record(), run.config().get("select")
    costs = val_costs(run.metrics(), select)
    reached = progress(costs, record["epochs"])
    if record.get("stopped") == "callback" and is_hopeless(reached, trial.limits):
        status = "pruned"
    cost = float(costs.min() if select else costs[-1])
    by = select or record["objective"]
    return Outcome(run.name, trial, status, by, cost, len(costs) - 1, progress=reached)


def best_of(outcomes: Sequence[Outcome]) -> Outcome | None:
    """Of equal trials, the earliest."""
    done = [each for each in outcomes if each.status == "done" and not math.isnan(each.cost)]
    return min(done, key=lambda each: each.cost, default=None)


def _can_pass(config: Mapping[str, Any], key: str, interval: Interval, side: int) -> bool:
    """Whether the key takes values beyond this end of its range."""
    end = interval.high if side else interval.low
    step = 1 if interval.integer else 1e-6 * (abs(end) or interval.high - interval.low)
    try:
        RunConfig(with_values(config, {key: end + (step if side else -step)}))
    except InputError:
        return False
    return True


def edge_warnings(
    search: Search, config: Mapping[str, Any], best: Outcome, outcomes: Sequence[Outcome]
) -> list[str]:
    """A value is at the edge if it is near an end, or if no trial went farther that way."""
    warnings = []
    for key, value in best.trial.values.items():
        interval, tried = search.space[key], [each.trial.values[key] for each in outcomes]
        position = interval.position(value)
        side = int(position > 0.5)
        is_outermost = len(set(tried)) > 2 and value == (max(tried) if side else min(tried))
        is_at_edge = is_outermost or min(position, 1 - position) <= EDGE
        if is_at_edge and _can_pass(config, key, interval, side):
            warnings.append(
                f"For {best.trial.study}, {shown({key: value})} lies at the "
                f"{'upper' if side else 'lower'} edge of its range, {interval}."
            )
    return warnings


def trials_table(search: Search, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """``trials.csv``, a study at a time."""
    rows = [
        study.head
        | {key: each.trial.values.get(key) for key in search.space}
        | {"status": each.status, "val": each.figure, "chosen": each.name == study.chosen}
        | {"by": each.by, "last_epoch": each.epochs, "run": each.name, "error": each.error}
        for label, study in search.studies.items()
        for each in outcomes
        if each.trial.study == label
    ]
    return pd.DataFrame(rows, dtype=object)
