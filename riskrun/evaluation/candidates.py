"""How many models were looked at on a split, which is what a certified interval must count."""

from collections.abc import Collection, Iterable

from riskrun.runs import RunFolder, SweepFolder


def candidates_in_run(split: str, splits: Collection[str], epochs: int, selects: bool) -> int:
    """The models of one run that ``split`` may have chosen among. ``epochs`` includes epoch 0.

    A run is watched, stopped and selected on ``val`` if it has one. The final and the selected
    model then do not depend on ``test``, and they are the only ones that it keeps.
    """
    if split == "test" and "val" in splits:
        return 2 if selects else 1
    return epochs


def candidates_of_callback(planned: int) -> int:
    """A callback that stopped a run saw every split, and might have stopped it at any epoch."""
    return planned + 1


def candidates_on(split: str, runs: Iterable[RunFolder]) -> int:
    """The same for these runs, their whole sweeps, and the runs that they began from."""
    seen = {run.path.resolve(): run for run in runs}
    for sweep in map(SweepFolder, {path.parent for path in seen}):
        if sweep.exists():
            seen |= {run.path.resolve(): run for run in sweep.runs()}
    count = 0
    for run in (run for run in seen.values() if run.has_metrics()):
        dataset, epochs = run.dataset(), run.metrics()["epoch"].nunique()
        selects = bool(run.config().get("select"))
        own = candidates_in_run(split, dataset.splits, epochs, selects)
        if (record := run.record()).get("stopped") == "callback":
            own = candidates_of_callback(record["epochs"])
        count += own + dataset.inherited
    return count
