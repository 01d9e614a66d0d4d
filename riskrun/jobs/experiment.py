"""Running one of the built-in experiments."""

import json
from collections.abc import Mapping
from pathlib import Path

from riskrun import console
from riskrun.cli.arguments import Arguments, quote  # TRANSITION
from riskrun.cli.compose import compose_training
from riskrun.cli.sweep import finish_sweep
from riskrun.cli.train import plan_jobs
from riskrun.data.split import digest
from riskrun.errors import RunFailed
from riskrun.jobs.sweep import check_jobs, unfinished
from riskrun.runs import SweepFolder
from riskrun.runs.configuration import DataCache, fixed_settings


def run_experiment(experiment: str, keys: Mapping[str, object], parent: Path) -> SweepFolder:
    """Finish the sweep of ``configs/experiment/EXPERIMENT.yaml``, or reuse a finished one.

    ``keys`` are those of ``riskrun train -m``: a value, a ``Path``, text such as ``"range(3)"``,
    or None to leave the key alone. The sweep's folder is in ``parent``, named by its settings.
    """
    overrides: dict[str, str | None] = {"experiment": experiment}
    for name, value in keys.items():
        if value is not None:
            overrides[name] = quote(str(value)) if isinstance(value, Path) else str(value)
    plan = compose_training(Arguments(overrides, multirun=True))
    jobs = plan_jobs(plan)
    plain = {name: config.plain() for name, config in jobs.items()}
    tag = digest(json.dumps([fixed_settings(config) for config in plain.values()]))[:6]
    sweep = SweepFolder(parent / f"{experiment}_{tag}")
    if not sweep.exists() or unfinished(sweep):
        cache: DataCache = {}
        next(iter(jobs.values())).load_data(cache)
        data = check_jobs(jobs, cache, runs_here=True)
        with sweep.writing():
            sweep.plan(plain, plan.launcher, data | (sweep.data() if sweep.exists() else {}))
        if finish_sweep(sweep, cache):
            raise RunFailed(f"Some runs in {sweep.path} failed.")
    else:
        console.say(f"Reusing the runs in {sweep.path}")
    return sweep
