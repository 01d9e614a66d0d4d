"""Running some of a sweep's jobs, here or through its launcher."""

from collections.abc import Mapping

from riskrun import console
from riskrun.cli.launch import launch, run_in_environment
from riskrun.errors import InputError
from riskrun.runs import SweepFolder
from riskrun.runs.configuration import DataCache
from riskrun.training.devices import World


def run_jobs(sweep: SweepFolder, titles: Mapping[str, str], cache: DataCache) -> None:
    """``titles`` has the line that announces each job, by the job's name."""
    world = World.current()
    launcher = world.lead(lambda: sweep.record()["launcher"])
    if launcher["name"] == "basic":
        for name, title in titles.items():
            console.say(f"\n{title}")
            run_in_environment(sweep, name, cache)
    elif world.size > 1:
        raise InputError("torchrun runs a sweep's jobs in turn. Set hydra/launcher=basic.")
    elif titles:
        cache.clear()
        launch(sweep, list(titles), launcher)
