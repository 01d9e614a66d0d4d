"""Reading runs for a report, and telling which of their settings differ."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.data.split import fingerprint
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.evaluation.scoring.run_columns import saved_columns, share_groups
from riskrun.keys.search import full_key
from riskrun.progress import log
from riskrun.runs import RunFolder
from riskrun.runs.configuration import differing, used_settings
from riskrun.runs.records import SavedSplit
from riskrun.runs.sweep import studies_of
from riskrun.training.metrics import WORST_GROUP


@dataclass
class Run:
    """What a report needs of a run. Whatever the run has not written yet is empty."""

    name: str
    status: str
    error: str = ""
    objective: str = ""
    loss: str = ""
    best_epoch: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["epoch", "split"]))
    splits: dict[str, SavedSplit] = field(default_factory=dict)
    #: Each split's column, for the ``final`` model and for any ``best`` one.
    models: dict[str, dict[str, ModelLosses]] = field(default_factory=dict)
    baseline: pd.DataFrame | None = None
    warnings: list[str] = field(default_factory=list)
    #: Whether the rows of ``train`` come from models that were fitted without them.
    out_of_fold: bool = False
    #: The hash of its examples.
    data: str | None = None
    #: The keys whose values were chosen on val; the sweep that searched them, and its warnings.
    chosen: Sequence[str] = ()
    searched_in: Path | None = None
    edges: Sequence[str] = ()

    def columns(self, selected: bool) -> dict[str, ModelLosses]:
        """The selected model's if that is asked for and there is one, and else the final one's."""
        return self.models.get("best" if selected and "best" in self.models else "final", {})

    @property
    def losses(self) -> dict[str, np.ndarray]:
        return {name: split.losses for name, split in self.splits.items()}

    def row(self, split: str, epoch: int | None = None) -> dict[str, Any]:
        """A split's metrics at ``epoch``, by default the last."""
        rows = self.metrics[self.metrics["split"] == split]
        rows = rows if epoch is None else rows[rows["epoch"] == epoch]
        return rows.iloc[-1].to_dict() if len(rows) else {}

    def final(self, split: str, wanted: Sequence[str], selected: bool = False) -> dict[str, Any]:
        """The last or the selected row, plus those ``wanted`` risks that the saved losses give."""
        row, columns = (
            self.row(split, self.best_epoch if selected else None),
            self.columns(selected),
        )
        for name in (name for name in wanted if name not in row and split in columns):
            if name == WORST_GROUP:
                worst = columns[split].worst_group_accuracy()
                row |= {} if worst is None else {name: worst}
                continue
            with suppress(InputError):  # a user's own risk cannot be made from its name
                row[name] = float(risks.parse(name)(columns[split].sample()))
        return row


def _read(name: str, folder: RunFolder) -> Run:
    run = Run(name, folder.status())
    if run.status == "pending":
        return run
    record = folder.record()
    run.error, run.best_epoch = record.get("error") or "", record.get("best_epoch")
    run.objective, run.loss = record.get("objective", ""), record.get("loss", "")
    if folder.has_config() or run.status == "done":
        run.settings = used_settings(folder.config())
    if folder.has_dataset():
        run.data = fingerprint(folder.dataset().splits)
    if folder.has_metrics() or run.status == "done":
        run.metrics = folder.metrics()
    if run.status == "done":
        run.splits, run.baseline = folder.splits(), folder.baseline()
        run.warnings, run.out_of_fold = (
            record.get("warnings") or [],
            bool(record.get("out_of_fold")),
        )
        run.models["final"] = saved_columns(folder, run.splits)
        if run.best_epoch is not None:
            run.models["best"] = saved_columns(folder, folder.splits("best"))
    return run


def _unify_moved_data(runs: Sequence[Run]) -> None:
    """The same examples in another place are no other setting."""
    for key in ("dataset.path", "dataset.test_path", "dataset.root", "dataset.metadata"):
        places: dict[str, Any] = {}
        for run in runs:
            if run.data is not None and run.settings.get(key):
                run.settings[key] = places.setdefault(run.data, run.settings[key])


def _shorten_starts(runs: Sequence[Run]) -> None:
    """Show each ``init`` by its folder's name, if that tells them apart."""
    started = [run for run in runs if run.settings.get("init")]
    names = {run.settings["init"]: Path(run.settings["init"]).name for run in started}
    for run in started if len(set(names.values())) == len(names) else ():
        run.settings["init"] = names[run.settings["init"]]


def collect(folders: Mapping[str, RunFolder]) -> list[Run]:
    """Read every run. One that cannot be read is shown as such, unless none can."""
    runs, studies = [], studies_of(folders.values())
    for name, folder in folders.items():
        try:
            runs.append(_read(name, folder))
        except InputError as error:
            runs.append(Run(name, "unreadable", str(error)))
        if study := studies.get(folder.path):
            runs[-1].chosen, runs[-1].edges = [*map(full_key, study["keys"])], study["notes"]
            runs[-1].searched_in = folder.path.resolve().parent
    unreadable = [run.error for run in runs if run.status == "unreadable"]
    if len(unreadable) == len(runs):
        raise InputError(unreadable[0])
    for message in unreadable:
        log.warning("%s", message)
    _unify_moved_data(runs)
    _shorten_starts(runs)
    share_groups([c for run in runs for own in run.models.values() for c in own.values()])
    return runs


def varied_keys(runs: Sequence[Run]) -> list[str]:
    return differing([run.settings for run in runs if run.settings])


def by_setting(runs: Sequence[Run], without: Sequence[str] = ()) -> dict[str, list[Run]]:
    """The finished runs, grouped so that those in a group differ only in their seed.

    A label has only what tells the groups apart. The keys ``without`` do not.
    """
    done = [run for run in runs if run.status == "done"]
    keys = [key for key in varied_keys(done) if key != "seed" and key not in without]
    if all(run.settings.get("select") == run.objective for run in done):  # as by select=objective
        keys = [key for key in keys if key != "select"]
    one_objective = len({run.objective for run in done}) == 1
    groups: dict[str, list[Run]] = {}
    for run in done:
        parts = [f"{key}={run.settings[key]}" for key in keys if key in run.settings]
        label = ", ".join(parts if parts and one_objective else [run.objective, *parts])
        groups.setdefault(label, []).append(run)
    return groups


def by_seed(members: Sequence[Run]) -> dict[Any, Run]:
    """A setting's runs. Two with one seed are one run, made twice."""
    return {run.settings.get("seed"): run for run in members}
