"""From losses and their rows' columns to an :class:`Explanation`: search, then confirm."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.analysis.explain.foresight import foresight, share_too_low
from riskrun.analysis.explain.queries import queries_of
from riskrun.analysis.explain.rows import ExplainedRows, split_rows
from riskrun.analysis.explain.search import find_slices, risk_contributions
from riskrun.analysis.explain.slices import Slice, SliceFeature, choose_features
from riskrun.analysis.intervals import Interval
from riskrun.analysis.keys import ExplainKeys
from riskrun.bounds.approximate import MIN_EXAMPLES, effective_sample_size
from riskrun.progress import log
from riskrun.risks import CVaR, Risk

#: When ``min_share`` is raised for approximate intervals, it is multiplied by ``SIZE_MARGIN``,
#: since a slice's size varies between samples. It is never raised above ``MAX_MIN_SHARE``.
SIZE_MARGIN, MAX_MIN_SHARE = 1.25, 0.4
#: The rows that a slice adds to earlier slices must stand out by this many standard errors.
MIN_ADDED_Z = 2.0

#: The columns of ``slices.csv`` for one model, and for two.
_FIRST = ["slice", "query", "examples", "share", "value", "lower", "upper", "rest", "tail_share"]
_SLICE_COLUMNS = [*_FIRST, "rest_upper", "new_share", "new_tail_share", "method"]
_PAIR_COLUMNS = [*_FIRST, "new_share", "new_tail_share", "method"]
_PAIR_COLUMNS += ["worse", "better", "worse_value", "better_value"]


@dataclass
class Explanation:
    """What :func:`riskrun.explain` found. Each public frame is the CSV file of the same name."""

    slices: pd.DataFrame
    unconfirmed: pd.DataFrame
    rows: pd.DataFrame
    risk: Risk
    #: The risk on the confirmation rows. For two models, their difference on all the rows.
    overall: Interval
    keys: ExplainKeys = field(repr=False)
    all_rows: ExplainedRows = field(repr=False)
    search_rows: ExplainedRows = field(repr=False)
    confirmation_rows: ExplainedRows = field(repr=False)
    #: The columns that each confirmed slice tests.
    slice_columns: list[list[str]] = field(repr=False)
    #: The searched columns that a run's model does not see.
    dropped: list[str] = field(default_factory=list, repr=False)
    #: Whether the true classes are known and were not searched.
    classes_unused: bool = field(default=False, repr=False)
    foresight: pd.DataFrame | None = None
    foresight_curves: pd.DataFrame | None = field(default=None, repr=False)
    #: For a regression, the share of the worst errors in which the prediction is too low.
    too_low: Interval | None = None
    importance: pd.DataFrame | None = None
    #: The findings in words, by topic, and what they assume.
    answers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    path: Path | None = None

    @property
    def models(self) -> list[str]:
        return self.all_rows.models

    @property
    def is_certified(self) -> bool:
        return self.all_rows.can_certify(self.risk)

    @property
    def statement(self) -> str:
        """All the findings in words."""
        return " ".join(self.answers.values())

    def frames(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its file."""
        names = ("slices", "unconfirmed", "rows", "foresight", "importance")
        return {name: frame for name in names if (frame := getattr(self, name)) is not None}


def explain_losses(
    all_rows: ExplainedRows,
    other_rows: ExplainedRows | None,
    risk: Risk,
    keys: ExplainKeys,
    drop: list[str],
) -> Explanation:
    """Explain ``all_rows``, searching any ``other_rows``. No slice uses a column in ``drop``."""
    all_rows, search, confirmation = split_rows(all_rows, other_rows, keys)
    features = choose_features(search.columns, confirmation.columns, search.losses, keys.by, drop)
    if confirmation is all_rows and search.first.examples.times is not None:
        # The confirmation rows are all later than the search rows, so no date cut divides them.
        features = [feature for feature in features if feature.kind != "date"] or features

    search_keys = keys
    if not confirmation.can_certify(risk):
        search_keys = _with_raised_min_share(keys, risk, search.first.losses, len(confirmation))
    slices = find_slices(features, search.columns, search.losses, risk, search_keys)

    test = SliceTest(confirmation, risk, slices, keys)
    figures, confirmed = test.run()
    is_confirmed = figures.index.isin(confirmed)
    result = Explanation(
        slices=figures[is_confirmed].reset_index(drop=True),
        unconfirmed=figures[~is_confirmed].reset_index(drop=True),
        rows=_rows_frame(confirmation, [test.masks[k] for k in confirmed]),
        risk=risk,
        overall=test.overall(all_rows),
        keys=keys,
        all_rows=all_rows,
        search_rows=search,
        confirmation_rows=confirmation,
        slice_columns=[slices[k].columns for k in confirmed],
    )
    if not confirmation.selected_by_class:  # within one class, a prediction gives its error away
        _add_other_findings(result, features)
    return result


def _with_raised_min_share(
    keys: ExplainKeys, risk: Risk, losses: np.ndarray, confirmation_size: int
) -> ExplainKeys:
    """``keys`` with ``min_share`` raised, if needed, so that a slice gets an approximate interval.

    Such an interval needs a large enough effective sample size within the slice.
    """
    ranked = np.sort(losses).astype(np.float64)
    effective_size = effective_sample_size(risk, ranked) / len(ranked) * confirmation_size
    share = min(SIZE_MARGIN * MIN_EXAMPLES / max(effective_size, 1), MAX_MIN_SHARE)
    if share > 2 * keys.min_share:
        log.info("A slice needs %.0f%% of these rows for an interval of its %s.", 100 * share, risk)
    return replace(keys, min_share=max(share, keys.min_share))


def _rows_frame(rows: ExplainedRows, masks: list[np.ndarray]) -> pd.DataFrame:
    """``rows.csv``: each confirmation row's loss, and whether it is in each confirmed slice."""
    names = ["loss"] if len(rows.models) == 1 else ["loss_a", "loss_b"]
    losses = dict(zip(names, rows.losses, strict=True))
    marks = {f"slice_{k}": mask.astype(int) for k, mask in enumerate(masks, 1)}
    return pd.DataFrame({"id": rows.first.examples.ids} | losses | marks)


def _add_other_findings(result: Explanation, features: list[SliceFeature]) -> None:
    search, confirmation, keys = result.search_rows, result.confirmation_rows, result.keys
    used = dict.fromkeys(feature.column for feature in features)
    if search.columns.is_true_class("class") and not keys.by and "class" not in used:
        result.classes_unused = confirmation.first.predictions is not None
    if len(result.models) == 1:
        result.dropped = [name for name in used if search.columns.is_dropped(name)]
        result.foresight, result.foresight_curves = foresight(search, confirmation, features, keys)
        result.too_low = share_too_low(confirmation, keys)


def is_zero_one(losses: np.ndarray) -> bool:
    return bool(np.isin(losses, (0, 1)).all())


def _tail_weights(losses: np.ndarray, tail: float) -> np.ndarray:
    """Each row's share of the worst ``tail``. For 0/1 losses, its share of the errors."""
    if is_zero_one(losses) and losses.any():
        return losses / losses.sum(dtype=np.float64)
    return CVaR(tail).gradient(torch.tensor(losses, dtype=torch.float64)).numpy()


class SliceTest:
    """Tests the proposed ``slices`` on the confirmation ``rows``, with a Bonferroni correction."""

    def __init__(
        self, rows: ExplainedRows, risk: Risk, slices: list[Slice], keys: ExplainKeys
    ) -> None:
        self.rows, self.risk, self.slices, self.keys = rows, risk, slices, keys
        self.is_pair = len(rows.models) == 2
        self.masks = [found.mask(rows.columns) for found in slices]
        # One model has an interval inside and outside each slice. Two have one for each slice's
        # difference, and one for the overall difference.
        self.delta = keys.delta / max(len(slices) + 1 if self.is_pair else 2 * len(slices), 1)

    def run(self) -> tuple[pd.DataFrame, list[int]]:
        """Every slice's row of ``slices.csv``, and the indices of the confirmed slices."""
        rows, records, confirmed = self.rows, [], []
        method = "certified" if rows.can_certify(self.risk) else "approximate"
        method = "none" if rows.table.uncertified_reason else method
        tails = [_tail_weights(losses, self.keys.tail) for losses in rows.losses]
        covered = np.zeros((len(rows.models), len(rows)), bool)  # by confirmed slices so far
        for k, query in enumerate(queries_of(self.slices, rows.columns)):
            inside, worse = self.masks[k], self.slices[k].worse
            figures, holds = self._test_pair(inside, worse) if self.is_pair else self._test(inside)
            added = inside & ~covered[worse]
            figures |= {
                "slice": str(self.slices[k]),
                "query": query,
                "examples": int(inside.sum()),
                "share": inside.mean(),
                "tail_share": tails[worse][inside].sum(),
                "new_share": added.mean(),
                "new_tail_share": tails[worse][added].sum(),
                "method": method,
            }
            records.append(figures)
            if holds and (inside & covered[worse]).any():
                holds = self._stands_out(added, ~inside & ~covered[worse], worse)
            if holds:
                confirmed.append(k)
                covered[worse] |= inside
        columns = _PAIR_COLUMNS if self.is_pair else _SLICE_COLUMNS
        return pd.DataFrame(records, columns=columns), confirmed

    def overall(self, all_rows: ExplainedRows) -> Interval:
        """See ``Explanation.overall``. No search picks this test, so it may use the search rows."""
        if not self.is_pair:
            return Interval(float(self.risk(self.rows.first.losses)))
        return all_rows.interval(self.risk, np.arange(len(all_rows)), self.delta, self.keys.seed)

    def _interval(self, mask: np.ndarray) -> Interval:
        return self.rows.interval(self.risk, np.flatnonzero(mask), self.delta, self.keys.seed)

    def _test(self, inside: np.ndarray) -> tuple[dict[str, Any], bool]:
        """A slice's figures, and whether its risk is shown to exceed that of the other rows."""
        within, rest = self._interval(inside), self._interval(~inside)
        figures = within._asdict() | {"rest": rest.value, "rest_upper": rest.upper}
        return figures, within.lower > rest.upper

    def _test_pair(self, inside: np.ndarray, worse: int) -> tuple[dict[str, Any], bool]:
        """A slice's figures, and whether the model ``worse`` is shown to be worse in it."""

        def risk(model: int, mask: np.ndarray) -> float:
            return float(self.risk(self.rows.losses[model][mask])) if mask.any() else np.nan

        difference, better = self._interval(inside), 1 - worse
        if worse == 1:
            difference = Interval(-difference.value, -difference.upper, -difference.lower)
        figures = difference._asdict() | {
            "rest": risk(worse, ~inside) - risk(better, ~inside),
            "worse": self.rows.models[worse],
            "better": self.rows.models[better],
            "worse_value": risk(worse, inside),
            "better_value": risk(better, inside),
        }
        return figures, difference.lower > 0

    def _stands_out(self, added: np.ndarray, others: np.ndarray, worse: int) -> bool:
        """Whether the rows that a slice adds are worse than the ``others``, by a z-test.

        This can only remove a slice, so it needs no share of delta.
        """
        if added.sum() < 2 or others.sum() < 2:
            return False
        by_model = [risk_contributions(self.risk, losses) for losses in self.rows.losses]
        signal = by_model[worse] - (by_model[1 - worse] if self.is_pair else 0)
        error = np.sqrt(signal[added].var() / added.sum() + signal[others].var() / others.sum())
        return bool(signal[added].mean() - signal[others].mean() > MIN_ADDED_Z * error)
