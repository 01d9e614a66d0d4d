"""Reading runs for a report, and telling which of their settings differ."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.config.changes import differing, flatten
from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.runs import RunFolder
from riskrun.runs.records import SavedSplit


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

    @property
    def losses(self) -> dict[str, np.ndarray]:
        return {name: split.losses for name, split in self.splits.items()}

    def row(self, split: str, epoch: int | None = None) -> dict[str, Any]:
        """A split's metrics at ``epoch``, by default the last."""
        rows = self.metrics[self.metrics["split"] == split]
        rows = rows if epoch is None else rows[rows["epoch"] == epoch]
        return rows.iloc[-1].to_dict() if len(rows) else {}

    def final(self, split: str, wanted: Sequence[str]) -> dict[str, Any]:
        """The last row, plus those ``wanted`` risks that it lacks, from the saved losses."""
        row = self.row(split)
        for name in (name for name in wanted if name not in row and split in self.splits):
            with suppress(InputError):  # a user's own risk cannot be made from its name
                row[name] = float(risks.parse(name)(self.splits[split].sample()))
        return row


def _read(name: str, folder: RunFolder) -> Run:
    run = Run(name, folder.status())
    if run.status == "pending":
        return run
    record = folder.record()
    run.error, run.best_epoch = record.get("error") or "", record.get("best_epoch")
    run.objective, run.loss = record.get("objective", ""), record.get("loss", "")
    if folder.has_config() or run.status == "done":
        run.settings = flatten(folder.config())
    if folder.has_metrics() or run.status == "done":
        run.metrics = folder.metrics()
    if run.status == "done":
        run.splits = folder.splits()
    return run


def collect(folders: Mapping[str, RunFolder]) -> list[Run]:
    """Read every run. One that cannot be read is shown as such, unless none can."""
    runs = []
    for name, folder in folders.items():
        try:
            runs.append(_read(name, folder))
        except InputError as error:
            runs.append(Run(name, "unreadable", str(error)))
    unreadable = [run.error for run in runs if run.status == "unreadable"]
    if len(unreadable) == len(runs):
        raise InputError(unreadable[0])
    for message in unreadable:
        log.warning("%s", message)
    return runs


def varied_keys(runs: Sequence[Run]) -> list[str]:
    return differing([run.settings for run in runs if run.settings])


def by_setting(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The finished runs, grouped so that those in a group differ only in their seed."""
    keys = [key for key in varied_keys(runs) if key != "seed"]
    groups: dict[str, list[Run]] = {}
    for run in (run for run in runs if run.status == "done"):
        parts = [f"{key}={run.settings[key]}" for key in keys if key in run.settings]
        groups.setdefault(", ".join([run.objective, *parts]), []).append(run)
    return groups
