"""What a run has measured so far. It is part of the checkpoint, and mirrored into the folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from riskrun.files import csv_text
from riskrun.runs import RunFolder


def weights_of(model: nn.Module) -> dict[str, Any]:
    """A copy of the ``state_dict`` on the CPU, in the plain memory layout."""
    state = model.state_dict()
    for name, value in state.items():
        if isinstance(value, Tensor):
            state[name] = value.detach().to("cpu", copy=True).contiguous()
    return state


@dataclass
class History:
    #: The last epoch evaluated. Epoch 0 is the initial model.
    epoch: int = -1
    #: The text of ``metrics.csv`` and ``theory.csv``, an epoch at a time.
    logs: dict[str, list[str]] = field(default_factory=dict)
    first_objective: float = 0.0
    #: The selected epoch's ``epoch``, ``value``, ``weights`` and ``losses``.
    best: dict[str, Any] | None = None
    #: The first epoch with a test loss outside [0, D], which voids the intervals.
    out_of_bounds: int | None = None
    timings: dict[str, float] = field(default_factory=lambda: {"training": 0.0, "evaluation": 0.0})

    def log(self, name: str, rows: list[dict[str, Any]], folder: RunFolder | None) -> None:
        started = name in self.logs
        text = csv_text(([] if started else [list(rows[0])]) + [list(row.values()) for row in rows])
        self.logs.setdefault(name, []).append(text)
        if folder is not None:
            folder.write_log(name, text, append=started)

    def text(self, name: str) -> str:
        return "".join(self.logs[name])

    def restore(self, state: Mapping[str, Any], folder: RunFolder | None) -> None:
        """Go back to a checkpoint. Later rows are dropped, since they will be computed again."""
        vars(self).update(state)
        if folder is not None:
            for name in self.logs:
                folder.write_log(name, self.text(name), append=False)
