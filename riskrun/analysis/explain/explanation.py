"""From losses and their rows' columns to an explanation."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun.analysis.control.cases import CLASS
from riskrun.analysis.explain.description import Rows, choose_features
from riskrun.analysis.explain.features import Feature
from riskrun.analysis.explain.foresight import Side, foresight, too_low
from riskrun.analysis.explain.margins import Bounder, Estimate
from riskrun.analysis.explain.search import Search, Slice, burden, capped
from riskrun.analysis.explain.verdicts import Trial
from riskrun.analysis.intervals import confine
from riskrun.analysis.resampling import random_share
from riskrun.bounds.support import MIN_CARRIERS, carriers
from riskrun.data.described import Part
from riskrun.data.randomness import generator
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.keys.explaining import ExplainKeys
from riskrun.progress import log
from riskrun.risks import Risk

#: A search gains little from more rows than this, or from more cells.
SEARCHED_ROWS, SEARCHED_CELLS = 50_000, 5_000_000
#: With fewer rows than this on either side, nothing could be found or shown.
FEWEST_ROWS = 20
#: A slice's size varies between samples, so it is made larger than it need be, up to this share.
SPARE, LARGEST_MIN_SHARE = 1.25, 0.4


@dataclass
class Losses:
    """One or two models' losses on the same rows, which ``name`` describes.

    ``inputs`` has a run's encoded inputs, for the error model. Rows that were chosen ``by_truth``
    let a prediction give its own error away, so nothing is foreseen on them.
    """

    table: LossTable
    name: str
    inputs: np.ndarray | None = None
    by_truth: bool = False

    @property
    def first(self) -> ModelLosses:
        return next(iter(self.table.columns.values()))

    @property
    def names(self) -> list[str]:
        return list(self.table.columns)

    def __len__(self) -> int:
        return len(self.first.losses)

    def take(self, rows: np.ndarray) -> "Losses":
        columns = {name: column.take(rows) for name, column in self.table.columns.items()}
        inputs = None if self.inputs is None else self.inputs[rows]
        return replace(self, table=replace(self.table, columns=columns), inputs=inputs)


@dataclass
class Explanation:
    """The frames match the CSV files. ``statement`` is the answer, and ``answers`` has it by topic.

    ``overall`` is the risk of all the rows that certified. For two models it is the first's less
    the second's, on the ``whole`` of the rows before any were set aside. ``too_low`` is the share
    of the worst errors that lie below their targets. ``dropped`` has the columns in use that a
    run's model does not see, and ``columns`` those of each slice.
    """

    slices: pd.DataFrame
    unconfirmed: pd.DataFrame
    rows: pd.DataFrame
    risk: Risk
    overall: Estimate
    keys: ExplainKeys = field(repr=False)
    held: Losses = field(repr=False)
    searched: Losses = field(repr=False)
    whole: Losses = field(repr=False)
    is_certified: bool = False
    classes_unused: bool = field(default=False, repr=False)
    columns: list[list[str]] = field(default_factory=list, repr=False)
    dropped: list[str] = field(default_factory=list, repr=False)
    foresight: pd.DataFrame | None = None
    curves: pd.DataFrame | None = field(default=None, repr=False)
    too_low: Estimate | None = None
    importance: pd.DataFrame | None = None
    answers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    path: Path | None = None

    @property
    def models(self) -> list[str]:
        return self.held.names

    @property
    def statement(self) -> str:
        return " ".join(self.answers.values())

    def frames(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its file."""
        names = ("slices", "unconfirmed", "rows", "foresight", "importance")
        return {name: frame for name in names if (frame := getattr(self, name)) is not None}


def _check_models(table: LossTable) -> None:
    if len(table.columns) > 2:
        raise InputError(
            f"explain takes one model, or two to compare, and these are {len(table.columns)}: "
            f"{listing(table.columns, 8)}. Give fewer runs or files. In one file, name the losses "
            "with value=COLUMN or 'columns=[A,B]', and the other columns describe the rows."
        )
    if len(table.cohorts()) > 1:
        raise InputError(
            "These two models were evaluated on different examples, so no slice can compare them. "
            "Give the same new rows to both with data=."
        )


def _confined(losses: Losses, keys: ExplainKeys) -> Losses:
    table, bound, count = confine(losses.table, keys)
    return replace(losses, table=replace(table, bound=bound, candidates=count))


def _loaded(losses: Losses, loaded: dict[Any, list[Part]]) -> Losses:
    """A large table is read once, for all the rows that come from it."""
    examples = losses.first.examples
    if examples.described is not None:
        examples = replace(examples, described=examples.described.sharing(loaded))
    columns = losses.table.columns | {losses.names[0]: replace(losses.first, examples=examples)}
    return replace(losses, table=replace(losses.table, columns=columns))


def _halves(whole: Losses, seed: int) -> tuple[Losses, Losses]:
    share = min(0.5, SEARCHED_ROWS / len(whole))
    is_searched = random_share(whole.first.examples, share, seed, whole.name)
    searched = whole.take(np.flatnonzero(is_searched))
    searched.name = "others that were set aside at random"
    return searched, whole.take(np.flatnonzero(~is_searched))


def _thinned(searched: Losses, seed: int) -> Losses:
    width = len(Rows.of(searched.first.examples).own)
    most = int(np.clip(SEARCHED_CELLS / max(width, 1), 5000, SEARCHED_ROWS))
    if len(searched) <= most:
        return searched
    return searched.take(np.sort(generator(seed, "searched").permutation(len(searched))[:most]))


def _large_enough(keys: ExplainKeys, risk: Risk, searched: Losses, held: int) -> ExplainKeys:
    """An approximate interval needs enough of the ``held`` rows in a slice's own tail."""
    ranked = np.sort(searched.first.losses).astype(np.float64)
    carrying = carriers(risk, ranked) / len(ranked) * held
    share = min(SPARE * MIN_CARRIERS / max(carrying, 1), LARGEST_MIN_SHARE)
    if share > 2 * keys.min_share:
        log.info("A slice needs %.0f%% of these rows for an interval of its %s.", 100 * share, risk)
    return replace(keys, min_share=max(share, keys.min_share))


def _search(
    searched: Losses, rows: Rows, features: list[Feature], risk: Risk, keys: ExplainKeys
) -> list[Slice]:
    """For two models, the slices in which either is worse, and more so than elsewhere."""
    losses = [column.losses for column in searched.table.columns.values()]
    if len(losses) == 1:
        target = capped(burden(risk, losses[0]))
        return list(Search(features, rows, target, keys).slices(target))
    first, second = np.split(burden(risk, np.concatenate(losses)), 2)  # on one scale
    gaps = capped(first - second)
    search = Search(features, rows, gaps, keys)
    found = [replace(own, worse=k) for k in (0, 1) for own in search.slices(gaps * (-1) ** k, True)]
    return sorted(found, key=lambda own: -own.evidence)[: keys.slices]


def _listed(held: Losses, members: list[np.ndarray]) -> pd.DataFrame:
    """``rows.csv``: the rows that certified, with a mark for each slice that they are in."""
    losses = [column.losses for column in held.table.columns.values()]
    names = ["loss"] if len(losses) == 1 else ["loss_a", "loss_b"]
    marks = {f"slice_{k}": inside.astype(int) for k, inside in enumerate(members, 1)}
    return pd.DataFrame(
        {"id": held.first.examples.ids, **dict(zip(names, losses, strict=True))} | marks
    )


def _divided(
    whole: Losses, others: Losses | None, keys: ExplainKeys
) -> tuple[Losses, Losses, Losses]:
    """The ``whole``, the rows to search and those to judge on. Without ``others``, it is halved."""
    _check_models(whole.table)
    if len(whole) < 2 * FEWEST_ROWS:
        raise InputError(
            f"{len(whole):,} rows are too few to explain. Give {2 * FEWEST_ROWS} or more."
        )
    loaded: dict[Any, list[Part]] = {}
    whole = _confined(_loaded(whole, loaded), keys)
    # Whatever voids the intervals of all the rows, such as weights, voids those of any of them.
    whole.table.uncertified_reason = Bounder(whole.table, keys.seed).uncertified_reason
    if others is None or len(others) < FEWEST_ROWS:
        searched, held = _halves(whole, keys.seed)
    else:
        searched, held = _confined(_loaded(others, loaded), keys), whole
    return whole, _thinned(searched, keys.seed), held


def _look_further(result: Explanation, known: Side, new: Side, features: list[Feature]) -> None:
    """Adds what is said besides the slices."""
    held, keys = result.held, result.keys
    if held.by_truth:
        return
    used = dict.fromkeys(feature.column for feature in features)
    if known.rows.is_true_class(CLASS) and not keys.by and CLASS not in used:
        result.classes_unused = held.first.predictions is not None
    if len(held.names) == 1:
        bounder = Bounder(held.table, keys.seed)
        result.dropped = [name for name in used if known.rows.is_dropped(name)]
        found = foresight(known, new, features, bounder, keys.tail, keys.delta)
        result.foresight, result.curves = found
        result.too_low = too_low(bounder, keys.tail, keys.delta)


def explain_losses(
    whole: Losses, others: Losses | None, risk: Risk, keys: ExplainKeys, drop: list[str]
) -> Explanation:
    """``others`` are searched, if there are any. The columns ``drop`` make no slices."""
    whole, searched, held = _divided(whole, others, keys)
    known, new = (Side(x.first, Rows.of(x.first.examples), x.inputs) for x in (searched, held))
    losses = [column.losses for column in searched.table.columns.values()]
    features = choose_features(known.rows, new.rows, losses, keys.by, drop)
    if held is whole and searched.first.examples.times is not None:
        # The held rows are all later than the searched ones, and so than any cut among those.
        features = [feature for feature in features if feature.kind != "date"] or features

    bounder = Bounder(held.table, keys.seed)
    is_certified = bounder.certifies(risk)
    limits = keys if is_certified else _large_enough(keys, risk, searched, len(held))
    slices = _search(searched, known.rows, features, risk, limits)
    trial = Trial(bounder, risk, slices, keys.delta, keys.tail)
    verdicts, overall = trial.judge(new.rows), trial.overall(Bounder(whole.table, keys.seed))
    frames = verdicts.shown, verdicts.unconfirmed, _listed(held, verdicts.members)
    result = Explanation(*frames, risk, overall, keys, held, searched, whole, is_certified)
    result.columns = verdicts.columns
    _look_further(result, known, new, features)
    return result
