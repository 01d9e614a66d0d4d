"""What an assessment returns: its tables as frames, and what they guarantee."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from riskrun.evaluation.loss_table import LossTable

if TYPE_CHECKING:
    from riskrun.analysis.gate import Gate


@dataclass
class Change:
    """A later period compared with an earlier one."""

    #: ``change.csv``. Each rule's own risk comes first.
    risks: pd.DataFrame
    #: What the intervals of the changes guarantee.
    statement: str
    #: ``control.csv``, if any model has a rule, and a sentence on whether each limit is kept.
    rules: pd.DataFrame | None = None
    about_rules: list[str] = field(default_factory=list)
    #: The intervals that the verdicts come from, for models named "a (before)" and "a (after)".
    estimates: pd.DataFrame | None = None

    @property
    def controlled(self) -> list[str]:
        """The models that have a rule."""
        return [] if self.rules is None else list(self.rules["model"].unique())

    @property
    def of_models(self) -> pd.DataFrame:
        """``risks`` without the rules' rows."""
        return self.risks[len(self.controlled) :]


@dataclass
class Assessment:
    """The frames match an assessment's CSV files. ``statement`` says what the intervals mean."""

    risks: pd.DataFrame
    comparisons: pd.DataFrame
    #: ``worst``, and where they apply ``tail_shares`` and ``groups``.
    tail: dict[str, pd.DataFrame]
    statement: str
    #: The losses that were assessed, before any clipping.
    table: LossTable
    path: Path | None = None
    shortlist: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["risk", "model"]))
    group_comparisons: pd.DataFrame | None = None
    methods: pd.DataFrame | None = None
    method_comparisons: pd.DataFrame | None = None
    #: The names of each method's models.
    members: dict[str, list[str]] = field(default_factory=dict)
    #: With ``data=``, the comparison with the earlier period.
    periods: Change | None = None
    confidence: pd.DataFrame | None = None
    delta: float = 0.05
    gate: "Gate | None" = None

    @property
    def passed(self) -> bool | None:
        """With ``baseline=``, whether the gate passed."""
        return None if self.gate is None else self.gate.passed

    @property
    def verdict(self) -> pd.DataFrame | None:
        """With ``baseline=``, the tests of ``verdict.json``."""
        return None if self.gate is None else self.gate.tests

    @property
    def change(self) -> pd.DataFrame | None:
        return None if self.periods is None else self.periods.risks

    @property
    def control(self) -> pd.DataFrame | None:
        return None if self.periods is None else self.periods.rules

    def frames(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its file."""
        names = ["risks", "comparisons", "shortlist", "group_comparisons", "confidence"]
        names += ["methods", "method_comparisons", "change", "control"]
        found = {name: getattr(self, name) for name in names} | self.tail
        return {name: frame for name, frame in found.items() if frame is not None}
