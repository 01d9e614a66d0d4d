"""The keys of ``control``, and those that it shares with ``assess``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from riskrun.options import Count, Natural, NonNegative, Options, Positive, Probability, key


@dataclass(kw_only=True)
class NewData(Options):
    data: Path | None = key(None, "new labelled rows or images; with a file, a later one like it")


@dataclass(kw_only=True)
class DecisionKeys(Options):
    """What the losses ``false_negative``, ``false_positive`` and ``cost`` need to know."""

    positive: str | None = key(None, "the positive class; by default the second", literal=True)
    costs: list[list[NonNegative]] | None = key(
        None, "by true class, the cost of each predicted one, as in 'costs=[[0,1],[5,0]]'"
    )

    def __post_init__(self) -> None:
        if isinstance(self.positive, bool):  # as a frame's targets may be
            self.positive = str(self.positive)
        super().__post_init__()


@dataclass(kw_only=True)
class ControlKeys(DecisionKeys):
    rule: Literal["abstain", "set", "interval", "threshold"] | None = key(
        None, "abstain, set, interval or threshold"
    )
    limit: Positive | None = key(None, "the most that the risk may be")
    risk: Any = key("mean", "any monotone risk, such as cvar_0.2")
    loss: Any = key("auto", "by default an error, a miss or a false negative, as the rule has it")
    each: list[str] | None = key(
        None, "columns, or class: keep the limit within every value of each", literal=True
    )
    delta: Probability = key(0.05, "the chance that the promise fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    weighted: bool = key(True, "false ignores sample weights, which void the promise")
    seed: Natural = key(0, "picks any rows that are set aside")
    plots: bool = key(True, "draw the plot")
