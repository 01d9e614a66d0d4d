"""Cross-validation in reports and assessments: the runs of a setting's folds count as one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from riskrun.errors import listing
from riskrun.evaluation.folds import are_apart, pool_columns, pooled_warnings
from riskrun.reports.collect import Run, varied_keys
from riskrun.reports.tuning import Tuned
from riskrun.runs.configuration import INCIDENTAL
from riskrun.runs.sweep import unique_names

FOLD, FOLDS = "dataset.fold", "dataset.folds"
#: The figures whose pooled value is the folds' mean, by the weight of their examples.
_AVERAGES = ("accuracy", "mean")


@dataclass
class PooledRun(Run):
    """Its ``test`` split is all the ``folds``' together. Its curves are their means."""

    folds: list[Run] = field(default_factory=list)

    def row(self, split: str, epoch: int | None = None) -> dict[str, Any]:
        """No row of a fold's metrics is a pooled figure, so the risks come from the losses."""
        return {"split": split}

    def final(self, split: str, wanted: Sequence[str], selected: bool = False) -> dict[str, Any]:
        if split != "test":  # these examples recur in several folds
            rows = pd.DataFrame([fold.final(split, wanted, selected) for fold in self.folds])
            means = rows.mean(numeric_only=True, skipna=False).to_dict()
            return means | {"split": split} if means else {}
        row = super().final(split, [*wanted, self.objective], selected)
        row |= {"objective": row[self.objective]} if self.objective in row else {}
        accuracy = self.columns(selected)[split].accuracy
        return row | ({} if accuracy is None else {"accuracy": accuracy})


def _setting(run: Run) -> str:
    """What the folds of one setting share. Whatever was chosen on val was so for each apart."""
    free = {FOLD, *INCIDENTAL, *run.chosen}
    shared = sorted((key, repr(value)) for key, value in run.settings.items() if key not in free)
    return repr([shared, run.searched_in])


def _settings(folds: Sequence[Run], how: str) -> dict[str, Any]:
    settings = {key: value for key, value in folds[0].settings.items() if key != FOLD}
    varied = [key for key in folds[0].chosen if len({run.settings.get(key) for run in folds}) > 1]
    return settings | dict.fromkeys(varied, how)


def _baseline(folds: Sequence[Run]) -> pd.DataFrame | None:
    """The constant predictions' losses are not saved, so only their averages can be pooled."""
    saved = [run.baseline for run in folds if run.baseline is not None]
    if len(saved) < len(folds):
        return None
    every, pooled = pd.concat(saved), []
    for split in ("train", "test"):
        rows, parts = every[every["split"] == split], [run.splits[split] for run in folds]
        masses = [len(part.ids) if part.weights is None else part.weights.sum() for part in parts]
        known = {key: np.average(rows[key], weights=masses) for key in _AVERAGES if key in rows}
        pooled.append({"split": split} | known)
    return pd.DataFrame(pooled)


def _name(folds: Sequence[Run]) -> str:
    """What the folds' names have in common."""
    parts = [re.sub(r"~\d+$", "", run.name).split(",") for run in folds]
    shared = [part for part in parts[0] if all(part in own for own in parts)]
    return ",".join(shared) or folds[0].objective


def _pool(folds: list[Run], name: str, how: str) -> PooledRun:
    first = folds[0]
    models = {
        which: {"test": pool_columns([run.models[which]["test"] for run in folds])}
        for which in first.models
    }
    rows = pd.concat([run.metrics for run in folds])
    is_one_objective = len({run.objective for run in folds}) == 1
    return PooledRun(
        name,
        "done",
        objective=first.objective
        if is_one_objective
        else f"{first.settings.get('objective')}, {how}",
        loss=first.loss,
        best_epoch=first.best_epoch,
        settings=_settings(folds, how),
        metrics=rows.groupby(["epoch", "split"], as_index=False, sort=False).mean(),
        splits={"test": models["final"]["test"].to_saved()},
        models=models,
        baseline=_baseline(folds),
        warnings=pooled_warnings([run.warnings for run in folds]),
        out_of_fold=first.out_of_fold,
        chosen=first.chosen,
        folds=folds,
    )


def _by_setting(runs: Sequence[Run]) -> list[dict[int, Run]]:
    """The finished runs that are folds, by their numbers, for each setting."""
    settings: dict[str, dict[int, Run]] = {}
    for run in runs:
        is_fold = run.settings.get(FOLDS) and isinstance(run.settings.get(FOLD), int)
        if is_fold and "test" in run.splits:
            settings.setdefault(_setting(run), {})[run.settings[FOLD]] = run
    return list(settings.values())


def pool_folds(runs: Sequence[Run]) -> Tuned:
    """``runs`` with one in place of each full set of folds, and sentences that say so."""
    whole, partial = [], []
    for own in _by_setting(runs):
        folds = [own[number] for number in sorted(own)]
        if not are_apart([run.columns(False)["test"] for run in folds]):
            continue  # the keys are those of a user's own dataset
        if len(folds) == folds[0].settings[FOLDS]:
            whole.append(folds)
        elif len(folds) > 1 or len(runs) > 1:
            partial.append(folds)
    searches = {folds[0].searched_in for folds in whole}
    pool_of: dict[str, Run] = {}
    for folds, name in zip(whole, unique_names(map(_name, whole)), strict=True):
        where = folds[0].searched_in if len(searches) > 1 else None
        pooled = _pool(folds, name, "chosen by fold" + (f" in {where.name}" if where else ""))
        pool_of |= {run.name: pooled for run in folds}
    shown = [pool_of.get(run.name, run) for run in runs]
    return Tuned(list({id(run): run for run in shown}.values()), _notes(whole, partial))


def pooled_table(runs: Sequence[Run]) -> pd.DataFrame | None:
    """``pooled.csv``: the test figures of each pool, of the selected models if it has any."""
    if not (pools := [run for run in runs if isinstance(run, PooledRun)]):
        return None
    keys, rows = dict.fromkeys([*varied_keys(pools), "seed"]), []
    for run in pools:
        head = {"run": run.name, "trained_under": run.objective, "folds": len(run.folds)}
        head |= {key: str(run.settings.get(key, "")) for key in keys}
        wanted = [*run.metrics.columns[3:], *(other.objective for other in pools)]
        rows.append(head | run.final("test", wanted, selected=True))
    return pd.DataFrame(rows, dtype=object)


def _notes(whole: Sequence[Sequence[Run]], partial: Sequence[Sequence[Run]]) -> list[str]:
    notes = []
    if counts := sorted({len(folds) for folds in whole}):
        notes.append(
            f"The test losses of {' or '.join(map(str, counts))} folds are pooled, each from the "
            "model that did not see its row. The figures describe a method and not one model, and "
            "all intervals are approximate."
        )
    if partial:
        names = listing(map(_name, partial), 4)
        notes.append(f"Not pooled, because some folds are missing or not done: {names}.")
    return notes
