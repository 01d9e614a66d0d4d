"""How much of the tail can be told beforehand, and on which side the worst errors lie."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskrun.analysis.control.errors import fit_error_model, foresee
from riskrun.analysis.explain.description import Rows
from riskrun.analysis.explain.features import Feature
from riskrun.analysis.explain.margins import Bounder, Estimate
from riskrun.analysis.explain.offers import word_counts, words_in
from riskrun.analysis.explain.search import capped
from riskrun.data.randomness import generator
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.models.rules import AbstainOnValues, Outputs
from riskrun.risks import CVaR, Mean

#: What ranks the rows: ``control``'s signal, the columns, or those with a run's dropped ones.
CONTROL, COLUMNS, DROPPED = "control", "columns", "dropped"
#: How many of a text's words the trees see.
WORDS = 200
#: The shares of the rows at which the curves are taken.
SHARES = np.geomspace(0.01, 1, 40)


@dataclass
class Side:
    """The searched or the held rows: their losses, their columns, and a run's encoded inputs."""

    column: ModelLosses
    rows: Rows
    inputs: np.ndarray | None = None


def _as_control_does(searched: Side, held: Side) -> np.ndarray | None:
    """The order in which ``rule=abstain`` would refuse the rows. Higher is sooner."""
    known, new = searched.column, held.column
    if new.confidence is not None:
        return -new.confidence
    if known.examples.targets is None or known.predictions is None or new.predictions is None:
        return None
    if known.examples.folds:  # the inputs that its error model would see are not at hand
        return None
    model = fit_error_model(known.predictions, searched.inputs, known.examples.targets, 0.1)
    rule = AbstainOnValues(error_model=model)
    return rule.score(rule.completed(Outputs(values=new.predictions, inputs=held.inputs)))


def _encoded(feature: Feature, known: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """The searched and the held values as ``[row, k]`` numbers. A category becomes its number."""
    if feature.kind == "words":
        words = word_counts(known)[1][:WORDS]
        return [words_in(texts, words).T.toarray() for texts in (known, new)]
    if feature.kind == "category":
        labels = pd.Index(pd.unique(known))
        return [labels.get_indexer(values)[:, None] for values in (known, new)]
    centre = np.nan_to_num(pd.Series(known).median())  # float32 cannot tell moments apart
    return [(values - centre)[:, None] for values in (known, new)]


def _by_columns(searched: Side, held: Side, features: list[Feature]) -> np.ndarray:
    """The loss that trees expect from the columns, and from the model's own output if known."""
    blocks = [_encoded(f, searched.rows.values(f), held.rows.values(f)) for f in features]
    starts = np.cumsum([0, *(block[0].shape[1] for block in blocks)])
    codes = [int(at) for at, f in zip(starts, features, strict=False) if f.kind == "category"]
    outputs = [side.column.confidence for side in (searched, held)]
    if searched.column.examples.targets is not None:
        outputs = [side.column.predictions for side in (searched, held)]
    if all(output is not None for output in outputs):
        blocks.append([np.asarray(output)[:, None] for output in outputs])
    known, new = (np.hstack(side, dtype=np.float32) for side in zip(*blocks, strict=True))
    return foresee(known, capped(searched.column.losses.astype(np.float64)), new, codes)


def _is_truth(side: Side, name: str) -> bool:
    """A file of losses does not say which column is the target, so there its name does."""
    if side.column.predictions is None:
        return usual.words(name) in usual.TARGETS
    return side.rows.is_true_class(name)


def _scores(searched: Side, held: Side, features: list[Feature]) -> dict[str, np.ndarray]:
    """No new row comes with its truth. A dropped column may give that away, so it counts apart."""
    usable = [feature for feature in features if not _is_truth(searched, feature.column)]
    seen = [feature for feature in usable if not searched.rows.is_dropped(feature.column)]
    scores = {}
    if (own := _as_control_does(searched, held)) is not None:
        scores[CONTROL] = own
    if seen:
        scores[COLUMNS] = _by_columns(searched, held, seen)
    if len(usable) > len(seen):
        scores[DROPPED] = _by_columns(searched, held, usable)
    return scores


def _ranked(scores: np.ndarray, seed: int) -> np.ndarray:
    """The rows from the highest score down. Ties fall at random, and not by the file's order."""
    shuffled = generator(seed, "ties").permutation(len(scores))
    return shuffled[np.argsort(-scores[shuffled], kind="stable")]


def _curve(losses: np.ndarray) -> np.ndarray:
    counts = np.ceil(SHARES * len(losses)).astype(int).clip(1, len(losses))
    return np.cumsum(losses, dtype=np.float64)[counts - 1] / counts


def foresight(
    searched: Side, held: Side, features: list[Feature], bounder: Bounder, tail: float, delta: float
) -> tuple[pd.DataFrame, pd.DataFrame] | tuple[None, None]:
    """``foresight.csv``, and the mean loss of each share of the rows that look worst, or are so.

    Given the score of the first row that is left out, the others are independent draws from above
    that score. So they get an interval as any slice does.
    """
    losses = held.column.losses.astype(np.float64)
    orders = {
        by: _ranked(own, bounder.seed) for by, own in _scores(searched, held, features).items()
    }
    if not orders:
        return None, None
    count = max(round(tail * len(losses)), 1)
    mean, worst = losses.mean(), float(CVaR(count / len(losses))(losses))
    rows = []
    for by, order in orders.items():
        found = bounder.interval(Mean(), np.sort(order[:count]), delta / len(orders))
        share = (found.value - mean) / (worst - mean) if worst > mean else np.nan
        rows.append({"by": by, "examples": count, **found._asdict()})
        rows[-1] |= {"mean": mean, "tail": worst, "foreseen": float(np.clip(share, 0, 1))}
    curves = {"share": SHARES, "hindsight": _curve(np.sort(losses)[::-1])}
    curves |= {by: _curve(losses[order]) for by, order in orders.items()}
    return pd.DataFrame(rows), pd.DataFrame(curves)


def too_low(bounder: Bounder, tail: float, delta: float) -> Estimate | None:
    """For values, the share of the worst ``tail`` whose predictions lie below their targets."""
    ((name, column),) = bounder.table.columns.items()
    if column.examples.targets is None or column.predictions is None:
        return None
    rows = _ranked(column.losses, bounder.seed)[: max(round(tail * len(column.losses)), 1)]
    if not len(rows := rows[column.predictions[rows] != column.examples.targets[rows]]):
        return None
    is_low = replace(column, losses=1.0 * (column.predictions < column.examples.targets))
    table = replace(bounder.table, columns={name: is_low}, bound=1.0, binary=True)
    return replace(bounder, table=table).interval(Mean(), np.sort(rows), delta)
