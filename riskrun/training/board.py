"""``tensorboard=true``: a run's settings, risks, learning rate and groups, as they come."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from riskrun.data.split import Split
from riskrun.training.runner import Evaluation

#: A split's largest groups get curves, up to this many.
MAX_GROUPS = 50


class Board:
    """``settings`` are flat. What an earlier sitting wrote from ``first_epoch`` on is dropped."""

    def __init__(
        self, path: Path, splits: dict[str, Split], settings: Mapping[str, Any], first_epoch: int
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        writer: Any = SummaryWriter(path, purge_step=first_epoch)
        self._writer = writer
        self._splits = splits
        self._groups = {
            name: _largest(split.groups)
            for name, split in splits.items()
            if split.groups is not None
        }
        plain = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in settings.items()
            if value is not None
        }
        # add_hparams would put them in a run of their own, apart from the curves.
        for summary in hparams(plain, {f"objective/{name}": 0 for name in splits}):
            writer.file_writer.add_summary(summary)
        lines = [f"    {key}: {value}".replace("\n", " ") for key, value in plain.items()]
        self._writer.add_text("settings", "\n".join(lines), first_epoch)

    def add(
        self, rows: list[dict[str, Any]], results: dict[str, Evaluation], rate: float | None
    ) -> None:
        """One epoch: its rows of ``metrics.csv``, their losses, and the rate of its last step."""
        epoch = rows[0]["epoch"]
        for row in rows:
            for key in list(row)[2:]:
                self._writer.add_scalar(f"{key}/{row['split']}", row[key], epoch)
        if rate is not None:
            self._writer.add_scalar("lr", rate, epoch)
        for name in self._groups:
            losses, predicted = results[name]
            self._add_groups("loss", name, losses, epoch)
            targets = self._splits[name].targets
            if predicted is not None and not targets.is_floating_point():
                correct = predicted.eq(targets)
                self._add_groups("accuracy", name, correct.double(), epoch)

    def _add_groups(self, what: str, name: str, values: Tensor, epoch: int) -> None:
        split = self._splits[name]
        assert split.group_codes is not None
        codes = split.group_codes.numpy(force=True)
        weights = np.ones(len(split)) if split.weights is None else split.weights.numpy(force=True)
        totals = np.bincount(codes, weights)
        sums = np.bincount(codes, weights * values.numpy(force=True))
        for code, group in self._groups[name].items():
            if totals[code]:
                mean = sums[code] / totals[code]
                self._writer.add_scalar(f"{name}_group_{what}/{group}", mean, epoch)

    def close(self) -> None:
        self._writer.close()


def _largest(groups: np.ndarray) -> dict[int, str]:
    """The names of the groups that get curves, by their codes."""
    names, sizes = np.unique(groups, return_counts=True)
    return {int(code): str(names[code]) for code in np.argsort(-sizes, kind="stable")[:MAX_GROUPS]}
