"""Reading runs for a report, and telling which of their settings differ."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.runs import RunFolder

#: Settings that do not make runs different experiments.
INCIDENTAL = ("output_dir", "import_paths", "plots", "tensorboard", "compile", "risks")


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A configuration by the keys that a user types: ``model``, ``model.width``."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix[:-1] if key == "kind" and prefix else f"{prefix}{key}"] = value
    return flat


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The flat keys with several values. A key that only one kind of model has is not one."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [
        key
        for key in keys
        if key not in INCIDENTAL
        and key.partition(".")[0] != "objective"
        and len({repr(c.get(key)) for c in configs if key in c or key.endswith("_target_")}) > 1
    ]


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
    losses: dict[str, np.ndarray] = field(default_factory=dict)
    examples: dict[str, np.ndarray] = field(default_factory=dict)

    def row(self, split: str, epoch: int | None = None) -> dict[str, Any]:
        """A split's metrics at ``epoch``, by default the last."""
        rows = self.metrics[self.metrics["split"] == split]
        rows = rows if epoch is None else rows[rows["epoch"] == epoch]
        return rows.iloc[-1].to_dict() if len(rows) else {}

    def final(self, split: str, wanted: Sequence[str]) -> dict[str, Any]:
        """The last row, plus those ``wanted`` risks that it lacks, from the saved losses."""
        row = self.row(split)
        for name in (name for name in wanted if name not in row and split in self.losses):
            with suppress(InputError):  # a user's own risk cannot be made from its name
                weights = self.examples.get(f"{split}_weights")
                row[name] = float(risks.parse(name)(self.losses[split], weights))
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
        run.losses, run.examples = folder.losses(), folder.examples()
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
