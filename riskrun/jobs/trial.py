"""Running one trial of a search. It has no test split, so that none can sway the choice."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from riskrun.jobs.run import Job
from riskrun.jobs.search.pruning import Limits, check_epochs, is_hopeless, progress
from riskrun.runs import RunFolder
from riskrun.runs.configuration import DataCache, RunConfig
from riskrun.training.devices import local_rank
from riskrun.training.metrics import as_cost
from riskrun.training.trainer import Callback


def val_costs(metrics: pd.DataFrame, select: str | None) -> np.ndarray:
    """Each epoch's figure that a search goes by, turned so that lower is better."""
    name = select or "objective"
    return as_cost(name, 1) * metrics.loc[metrics["split"] == "val", name].to_numpy()


def _pruner(run: RunFolder, select: str | None, limits: Limits) -> Callback:
    """It reads the earlier epochs from the folder, where a resumed trial has them too."""
    planned = cache(lambda: run.record()["epochs"])

    def prune(rows: pd.DataFrame) -> bool:
        if rows["epoch"].iloc[0] not in check_epochs(planned()):
            return False
        return is_hopeless(progress(val_costs(run.metrics(), select), planned()), limits)

    return prune


def run_trial(config: RunConfig, run: RunFolder, limits: Limits, loaded: DataCache) -> None:
    config.settings.torch_device(local_rank())
    job = Job.of(config, loaded, run)
    kept = {name: split for name, split in job.data.splits.items() if name != "test"}
    job.data = replace(job.data, splits=kept)
    if any(limit is not None for limit in limits):
        job.watchers = [_pruner(run, config.settings.select, limits)]
    job.run(run.path, resume=True)
