"""Methods compared on several datasets: the numbers of a table of methods by datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskrun.analysis.sweep import SweepAnalysis
from riskrun.evaluation.labels import dataset_labels, grouped, method_labels, varied_keys
from riskrun.evaluation.summaries import FOLD, PooledFolds, RunSummary
from riskrun.training.metrics import ACCURACIES


@dataclass
class Cell:
    """One method's results on one dataset, in one risk or accuracy."""

    method: str
    dataset: str
    #: The loss that the risk is of. An accuracy has none.
    loss: str
    #: One for each finished seed.
    values: np.ndarray
    #: Whether another method is shown to be better on this dataset.
    beaten: bool


class DatasetComparison:
    """The ``runs`` of a ``sweep``, finished or not, by their methods and their datasets."""

    def __init__(self, runs: Sequence[RunSummary], sweep: SweepAnalysis) -> None:
        runs = [run for run in _without_stray_folds(runs) if run.objective]  # it has begun
        datasets = dataset_labels(runs)
        methods = _methods(runs, datasets)
        runs = [replace(run, method=method) for run, method in zip(runs, methods, strict=True)]
        self.methods, self.datasets = grouped(methods, runs), grouped(datasets, runs)
        self.sweep = sweep
        accuracies = [] if sweep.is_binary else [x for x in ACCURACIES if x in sweep.evaluated]
        #: The risks and accuracies to compare the methods in.
        self.risks = list(dict.fromkeys(sweep.named or [*accuracies, *sweep.risks]))

    @cached_property
    def by_dataset(self) -> dict[str, SweepAnalysis]:
        """The comparison of the methods on each dataset that has results on the sweep's split."""
        found = {}
        for dataset, runs in self.datasets.items():
            if done := [run for run in runs if run.status == "done"]:
                known = {name for run in done for name in run.results(self.sweep.split, self.risks)}
                known -= {*ACCURACIES} - {name for run in done for name in run.evaluated}
                risks = [name for name in self.risks if name in known]
                found[dataset] = SweepAnalysis(done, risks, self.sweep.folders)
        return {dataset: own for dataset, own in found.items() if own.split == self.sweep.split}

    def cells(self, risk: str) -> Iterator[Cell]:
        """Each method's results on each dataset, where all its seeds have that risk."""
        for dataset, analysis in self.by_dataset.items():
            unbeaten = analysis.verdicts.best.get(risk)
            for method, runs in analysis.settings.items():
                results = [run.results(analysis.split, [risk], selected=True) for run in runs]
                values = np.array([result.get(risk, np.nan) for result in results], float)
                if risk in (analysis.named or ()) and not np.isnan(values).any():
                    loss = "" if risk in ACCURACIES else runs[0].loss
                    yield Cell(method, dataset, loss, values, method not in (unbeaten or [method]))

    def differences(self) -> list[str]:
        """The keys in which some method differs from one dataset to another."""
        keys = [key for runs in self.methods.values() for key in varied_keys(runs)]
        if any(len({run.objective for run in runs} - {""}) > 1 for runs in self.methods.values()):
            keys.append("objective")
        return [key for key in dict.fromkeys(keys) if key != "seed" and "dataset" not in key]


def _without_stray_folds(runs: Sequence[RunSummary]) -> Iterator[RunSummary]:
    """Beside pooled folds, those that could not be pooled count as one unfinished run."""
    has_pools = any(isinstance(run, PooledFolds) for run in runs)
    for run in runs:
        if has_pools and run.settings.get(FOLD) is not None:
            settings = {key: value for key, value in run.settings.items() if key != FOLD}
            run = replace(run, status="incomplete", settings=settings, models={})
        yield run


def _methods(runs: Sequence[RunSummary], datasets: list[str]) -> list[str]:
    """Each run's row. It leaves out tuned keys, unless they alone tell two settings apart."""
    tuned = {key for run in runs for key in run.tuned_keys}
    short, full = (method_labels(runs, datasets, ignored) for ignored in (tuned, ()))
    done = [k for k, run in enumerate(runs) if run.status == "done"]
    counts = [len({(labels[k], datasets[k]) for k in done}) for labels in (short, full)]
    return short if counts[0] == counts[1] else full
