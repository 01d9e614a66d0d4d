"""Which of the slices that a search named hold up on other rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.explain.description import Rows
from riskrun.analysis.explain.margins import Bounder, Estimate
from riskrun.analysis.explain.queries import queries_of
from riskrun.analysis.explain.search import Slice, burden
from riskrun.risks import CVaR, Risk

COLUMNS = [
    *("slice", "query", "examples", "share", "value", "lower", "upper", "rest", "tail_share"),
    *("rest_upper", "new_share", "new_tail_share", "method"),
]
OF_TWO = ["worse", "better", "worse_value", "better_value"]
#: The rows that a slice adds to the earlier ones must stand out by so many standard errors.
ADDS = 2.0


def is_two_valued(losses: np.ndarray) -> bool:
    return bool(np.isin(losses, (0, 1)).all())


def tail_weights(losses: np.ndarray, tail: float) -> np.ndarray:
    """Each row's share of the worst ``tail``. Of 0/1 losses, that is the errors."""
    if is_two_valued(losses) and losses.any():
        return losses / losses.sum(dtype=np.float64)
    return CVaR(tail).gradient(torch.tensor(losses, dtype=torch.float64)).numpy()


@dataclass
class Verdicts:
    """``members`` marks the rows of each slice in ``shown``, and ``columns`` has its columns."""

    shown: pd.DataFrame
    unconfirmed: pd.DataFrame
    members: list[np.ndarray]
    columns: list[list[str]]


class Trial:
    """The named ``slices`` share ``delta`` equally, and none is changed on the ``held`` rows."""

    def __init__(
        self, bounder: Bounder, risk: Risk, slices: list[Slice], delta: float, tail: float
    ) -> None:
        self.bounder, self.risk, self.slices = bounder, risk, slices
        self.losses = [column.losses for column in bounder.columns]
        self.are_two = len(self.losses) == 2
        # One model has an interval for each slice and for its rest. Two have one for all rows.
        self.delta = delta / max(len(slices) + 1 if self.are_two else 2 * len(slices), 1)
        self.tails = [tail_weights(own, tail) for own in self.losses]
        self.burdens = [burden(risk, own) for own in self.losses]

    def _risk(self, model: int, rows: np.ndarray) -> float:
        return float(self.risk(self.losses[model][rows])) if rows.any() else np.nan

    def _of_one(self, inside: np.ndarray) -> tuple[dict[str, Any], bool]:
        own, rest = (
            self.bounder.interval(self.risk, np.flatnonzero(rows), self.delta)
            for rows in (inside, ~inside)
        )
        row = own._asdict() | {"rest": rest.value, "rest_upper": rest.upper}
        return row, own.lower > rest.upper

    def _of_two(self, inside: np.ndarray, worse: int) -> tuple[dict[str, Any], bool]:
        gap = self.bounder.interval(self.risk, np.flatnonzero(inside), self.delta)
        gap = Estimate(-gap.value, -gap.upper, -gap.lower) if worse else gap
        names, better = list(self.bounder.table.columns), 1 - worse
        rest = self._risk(worse, ~inside) - self._risk(better, ~inside)
        models = [
            names[worse],
            names[better],
            self._risk(worse, inside),
            self._risk(better, inside),
        ]
        row = gap._asdict() | {"rest": rest} | dict(zip(OF_TWO, models, strict=True))
        return row, gap.lower > 0

    def _adds(self, new: np.ndarray, others: np.ndarray, worse: int) -> bool:
        """Whether a slice is more than its overlap with earlier ones. This only withholds."""
        values = self.burdens[worse] - (self.burdens[1 - worse] if self.are_two else 0)
        if new.sum() < 2 or others.sum() < 2:
            return False
        error = np.sqrt(values[new].var() / new.sum() + values[others].var() / others.sum())
        return bool(values[new].mean() - values[others].mean() > ADDS * error)

    def overall(self, whole: Bounder) -> Estimate:
        """No search chooses between two models, so the ``whole`` may include searched rows."""
        if not self.are_two:
            return Estimate(float(self.risk(self.losses[0])))
        return whole.interval(self.risk, np.arange(len(whole.columns[0].losses)), self.delta)

    def judge(self, held: Rows) -> Verdicts:
        method = "certified" if self.bounder.certifies(self.risk) else "approximate"
        covered = np.zeros((len(self.losses), len(self.losses[0])), bool)
        shown, unconfirmed, members, used = [], [], [], []
        for found, query in zip(self.slices, queries_of(self.slices, held), strict=True):
            inside = found.select(held)
            earlier, tail = covered[found.worse], self.tails[found.worse]
            row, holds = self._of_two(inside, found.worse) if self.are_two else self._of_one(inside)
            new = inside & ~earlier
            row |= {"slice": str(found), "query": query, "examples": int(inside.sum())}
            row |= {"share": inside.mean(), "tail_share": tail[inside].sum()}
            row |= {"new_share": new.mean(), "new_tail_share": tail[new].sum()}
            row["method"] = "none" if self.bounder.uncertified_reason else method
            if holds and (inside & earlier).any():
                holds = self._adds(new, ~inside & ~earlier, found.worse)
            if holds:
                shown.append(row)
                members.append(inside)
                used.append([feature.column for feature, _ in found.conditions])
                earlier |= inside
            else:
                unconfirmed.append(row)
        columns = [c for c in COLUMNS if c != "rest_upper"] + OF_TWO if self.are_two else COLUMNS
        frames = [pd.DataFrame(rows, columns=columns) for rows in (shown, unconfirmed)]
        return Verdicts(frames[0], frames[1], members, used)
