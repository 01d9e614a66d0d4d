"""The trainer's state: what it has measured, and all that it needs to resume."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor


@dataclass
class Best:
    """The epoch that ``select`` prefers so far, with each split's losses and predictions."""

    epoch: int
    value: float
    weights: dict[str, Any]
    losses: dict[str, Tensor]
    predictions: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class History:
    """What a run has measured so far."""

    #: The last epoch evaluated. Epoch 0 is the initial model.
    epoch: int = -1
    #: The text of ``metrics.csv`` and ``theory.csv``, an epoch at a time.
    logs: dict[str, list[str]] = field(default_factory=dict)
    #: The training objective at epoch 0, in units of the loss's scale.
    first_objective: float = 0.0
    best: Best | None = None
    #: The first epoch with a test loss outside [0, D], which voids the intervals.
    out_of_bounds: int | None = None
    timings: dict[str, float] = field(default_factory=lambda: {"training": 0.0, "evaluation": 0.0})
    #: The lowest figure on ``val`` that ``patience`` has seen, and its epoch.
    least: float = math.inf
    improved: int = 0
    #: ``patience`` or ``callback``, once that has ended the run early.
    stopped: str | None = None

    def text(self, log: str) -> str:
        return "".join(self.logs[log])


class Identity(NamedTuple):
    """What must not change between two sittings: the fixed settings, and the data's hash.

    ``labels`` is the hash of the examples' groups, clusters and times, and of all a ``Dataset``'s
    items. Format 1 has none.
    """

    settings: dict[str, Any]
    data: str
    labels: str | None = None


class Checkpoint(NamedTuple):
    identity: Identity
    solver: dict[str, Any]
    history: History
