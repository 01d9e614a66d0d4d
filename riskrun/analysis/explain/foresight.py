"""How much of the tail can be predicted, and on which side of the target the worst errors lie.

The confirmation rows are ranked by how risky they look, in up to three ways. The mean loss of the
top rows lies between the mean of all and the mean of the worst in hindsight. Its relative position
between those two is the share of the tail that can be foreseen.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.explain.rows import ExplainedRows
from riskrun.analysis.explain.search import common_words, winsorised, words_in
from riskrun.analysis.explain.slices import SliceFeature
from riskrun.analysis.intervals import Interval
from riskrun.analysis.keys import ExplainKeys
from riskrun.data.randomness import generator
from riskrun.evaluation.files import column_names as usual
from riskrun.models.error_model import ErrorModel, expected_losses
from riskrun.models.rules import ModelOutputs, ValueAbstention
from riskrun.risks import CVaR, Mean

#: The rankings: by the signal of ``rule=abstain``, by trees on the columns that the model sees, and
#: by trees on those and the columns that a run dropped.
CONTROL, COLUMNS, DROPPED = "control", "columns", "dropped"
#: How many of a text column's commonest words the trees see.
MAX_WORDS = 200
#: The shares of the rows at which the curves are taken.
CURVE_SHARES = np.geomspace(0.01, 1, 40)


def foresight(
    search: ExplainedRows,
    confirmation: ExplainedRows,
    features: list[SliceFeature],
    keys: ExplainKeys,
) -> tuple[pd.DataFrame, pd.DataFrame] | tuple[None, None]:
    """``foresight.csv``, and each ranking's curve of the mean loss in its top rows, by their share.

    Given the score of the first row that is left out, the top rows are independent draws from above
    that score. So they get an interval as a slice does.
    """
    if not (scores := _risk_scores(search, confirmation, features)):
        return None, None
    rankings = {by: _ranking(scores[by], keys.seed) for by in scores}
    losses = confirmation.first.losses.astype(np.float64)
    count = max(round(keys.tail * len(losses)), 1)
    mean, tail = losses.mean(), float(CVaR(count / len(losses))(losses))
    records = []
    for by, ranking in rankings.items():
        rows = np.sort(ranking[:count])
        top = confirmation.interval(Mean(), rows, keys.delta / len(rankings), keys.seed)
        share = (top.value - mean) / (tail - mean) if tail > mean else np.nan
        records.append((by, count, *top, mean, tail, float(np.clip(share, 0, 1))))
    columns = ["by", "examples", "value", "lower", "upper", "mean", "tail", "foreseen"]
    curves = {"share": CURVE_SHARES, "hindsight": _running_mean(np.sort(losses)[::-1])}
    curves |= {by: _running_mean(losses[ranking]) for by, ranking in rankings.items()}
    return pd.DataFrame(records, columns=columns), pd.DataFrame(curves)


def share_too_low(rows: ExplainedRows, keys: ExplainKeys) -> Interval | None:
    """For a regression, the share of the worst ``keys.tail`` whose prediction is too low."""
    model, targets = rows.first, rows.first.examples.values
    if targets is None or model.predictions is None:
        return None
    worst = _ranking(model.losses, keys.seed)[: max(round(keys.tail * len(rows)), 1)]
    if not len(worst := worst[model.predictions[worst] != targets[worst]]):
        return None
    is_low = replace(model, losses=1.0 * (model.predictions < targets))
    table = replace(rows.table, columns={rows.models[0]: is_low}, bound=1.0, binary=True)
    return replace(rows, table=table).interval(Mean(), np.sort(worst), keys.delta, keys.seed)


def _ranking(scores: np.ndarray, seed: int) -> np.ndarray:
    """The rows from the highest score down. Ties are broken at random, not by the file's order."""
    shuffled = generator(seed, "ties").permutation(len(scores))
    return shuffled[np.argsort(-scores[shuffled], kind="stable")]


def _running_mean(losses: np.ndarray) -> np.ndarray:
    counts = np.ceil(CURVE_SHARES * len(losses)).astype(int).clip(1, len(losses))
    return np.cumsum(losses, dtype=np.float64)[counts - 1] / counts


def _risk_scores(
    search: ExplainedRows, confirmation: ExplainedRows, features: list[SliceFeature]
) -> dict[str, np.ndarray]:
    """For each ranking that is possible, how risky each confirmation row looks.

    No ranking uses the target. Dropped columns may leak it, so they get a separate ranking.
    """
    usable = [feature for feature in features if not _is_target(search, feature.column)]
    seen = [feature for feature in usable if not search.columns.is_dropped(feature.column)]
    scores = {}
    if (signal := _abstention_scores(search, confirmation)) is not None:
        scores[CONTROL] = signal
    if seen:
        scores[COLUMNS] = _tree_scores(search, confirmation, seen)
    if len(usable) > len(seen):
        scores[DROPPED] = _tree_scores(search, confirmation, usable)
    return scores


def _is_target(rows: ExplainedRows, column: str) -> bool:
    """Whether ``column`` is the target.

    A file of losses does not record that, so it is guessed from the column's name.
    """
    if rows.first.predictions is None:
        return usual.words(column) in usual.TARGETS
    return rows.columns.is_true_class(column)


def _abstention_scores(search: ExplainedRows, confirmation: ExplainedRows) -> np.ndarray | None:
    """Scores that are higher for rows that ``rule=abstain`` refuses first. None if unavailable."""
    known, new = search.first, confirmation.first
    if new.confidence is not None:
        return -new.confidence
    if known.examples.values is None or known.predictions is None or new.predictions is None:
        return None
    if known.examples.folds is not None:  # each fold encodes its inputs differently
        return None
    model = ErrorModel.fit(known.predictions, search.features, known.examples.values, outside=0.1)
    rule = ValueAbstention(error_model=model)
    outputs = ModelOutputs(values=new.predictions, features=confirmation.features)
    return rule.signal(rule.with_quantiles(outputs))


def _tree_scores(
    search: ExplainedRows, confirmation: ExplainedRows, features: list[SliceFeature]
) -> np.ndarray:
    """The loss that boosted trees expect, from the features and the model's output if known."""
    blocks = [
        _encoded(f, search.columns.values(f), confirmation.columns.values(f)) for f in features
    ]
    starts = np.cumsum([0, *(known.shape[1] for known, _ in blocks)])
    categorical = [int(starts[k]) for k, f in enumerate(features) if f.kind == "category"]
    is_regression = search.first.examples.values is not None
    models = search.first, confirmation.first
    outputs = [model.predictions if is_regression else model.confidence for model in models]
    if all(output is not None for output in outputs):
        blocks.append([np.asarray(output)[:, None] for output in outputs])
    known, new = (np.hstack(block, dtype=np.float32) for block in zip(*blocks, strict=True))
    losses = winsorised(search.first.losses.astype(np.float64))
    return expected_losses(known, losses, new, categorical)


def _encoded(feature: SliceFeature, known: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """A feature's values on the search and confirmation rows, each as ``[n, k]`` numbers."""
    if feature.kind == "words":
        words = common_words(known)[1][:MAX_WORDS]
        return [words_in(texts, words).T.toarray() for texts in (known, new)]
    if feature.kind == "category":
        labels = pd.Index(pd.unique(known))
        return [labels.get_indexer(values)[:, None] for values in (known, new)]
    centre = np.nan_to_num(pd.Series(known).median())  # or float32 would merge nearby dates
    return [(values - centre)[:, None] for values in (known, new)]
