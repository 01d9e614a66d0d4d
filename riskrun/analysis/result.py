"""What an assessment returns."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from riskrun.evaluation.loss_table import LossTable


@dataclass
class Change:
    """A later period against an earlier one. ``risks`` is ``change.csv``.

    ``rules`` is ``control.csv``, if any model has a rule, and ``about_rules`` says how each stands.
    ``before`` and ``after`` have each period's risks, with the intervals behind the verdicts.
    """

    risks: pd.DataFrame
    statement: str
    rules: pd.DataFrame | None = None
    about_rules: list[str] = field(default_factory=list)
    before: pd.DataFrame | None = None
    after: pd.DataFrame | None = None

    @property
    def controlled(self) -> list[str]:
        """The models that have a rule."""
        return [] if self.rules is None else list(self.rules["model"].unique())

    @property
    def of_models(self) -> pd.DataFrame:
        """``risks`` without the rules' own, which come first."""
        return self.risks[len(self.controlled) :]


@dataclass
class Assessment:
    """The frames match an assessment's CSV files. ``statement`` says what the intervals promise."""

    risks: pd.DataFrame
    comparisons: pd.DataFrame
    tail: dict[str, pd.DataFrame]
    statement: str
    table: LossTable
    path: Path | None = None
    shortlist: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["risk", "model"]))
    group_comparisons: pd.DataFrame | None = None
    methods: pd.DataFrame | None = None
    method_comparisons: pd.DataFrame | None = None
    #: The names of each method's models.
    members: dict[str, list[str]] = field(default_factory=dict)
    periods: Change | None = None
    confidence: pd.DataFrame | None = None
    delta: float = 0.05

    @property
    def change(self) -> pd.DataFrame | None:
        return None if self.periods is None else self.periods.risks

    @property
    def control(self) -> pd.DataFrame | None:
        return None if self.periods is None else self.periods.rules

    @property
    def compares_methods(self) -> bool:
        """Whether some method has several seeds, so that methods are more than their runs."""
        return self.methods is not None and bool((self.methods["seeds"] > 1).any())

    def frames(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its file."""
        names = (
            "risks",
            "comparisons",
            "shortlist",
            "group_comparisons",
            "methods",
            "method_comparisons",
            "change",
            "control",
            "confidence",
        )
        found = {name: getattr(self, name) for name in names} | self.tail
        return {name: frame for name, frame in found.items() if frame is not None}
