"""The keys of ``monitor``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskrun.options import Count, Options, Positive, Probability, WhichModel, key
from riskrun.training.settings import DecisionKeys


@dataclass(kw_only=True)
class WatchKeys(WhichModel, DecisionKeys):
    """What is watched. One test covers all the calls, so these are fixed once a row has counted."""

    risk: Any = key(None, "such as cvar_0.1; by default the rule's, or else mean")
    limit: Positive | None = key(None, "the most that the risk may be; by default the rule's")
    loss: Any = key(None, "the loss; by default the rule's, or else the run's")
    each: list[str] | None = key(
        None, "columns, or class: watch every value of each; by default the rule's", literal=True
    )
    delta: Probability = key(0.05, "the chance of ever raising a false alarm")
    id: str | None = key(None, "a column of ids, each of which counts once", literal=True)
    cluster: str | None = key(None, "a column of clusters, which get one bet each", literal=True)
    time: str | None = key(None, "a column of times, or order: bet on blocks", literal=True)
    block: Count | None = key(
        None, "the fewest rows in a block; by default from the losses' spells"
    )


@dataclass(kw_only=True)
class CallKeys(Options):
    """The first call's values are the defaults of later ones."""

    target: str | None = key(None, "the column of true classes or values", literal=True)
    value: str | None = key(None, "the column of losses", literal=True)
    all_new: bool = key(False, "count every row, even if it seems to have been seen")
    plots: bool = key(True, "draw the plots")


@dataclass(kw_only=True)
class StreamKeys(Options):
    data: Path | None = key(
        None, "the next rows or images; without labels, only inputs are checked"
    )
    losses: Path | None = key(None, "the next losses, as a table or .npy, in place of a run")
