"""What is in the tail: the worst examples, and each class's or group's share and risks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun import risks
from riskrun.analysis.classifiers import error_rates, positive_of
from riskrun.bounds.approximate import MIN_EXAMPLES
from riskrun.data.examples import ModelLosses
from riskrun.data.metadata import TableRows
from riskrun.errors import listing
from riskrun.progress import log
from riskrun.risks import CVaR, Risk

#: How many of each model's worst examples are listed.
LISTED = 100
#: The columns of ``worst.csv`` that come before the examples' inputs.
OWN_COLUMNS = ("split", "model", "rank", "id", "loss", "class", "group", "target", "prediction")


def worst_rows(losses: np.ndarray, count: int = LISTED) -> np.ndarray:
    """The rows of the largest losses, worst first. Equal losses keep their order."""
    count = min(count, len(losses))
    candidates = np.flatnonzero(losses >= np.partition(losses, -count)[-count])
    return candidates[np.argsort(-losses[candidates], kind="stable")[:count]]


def _labellings(column: ModelLosses) -> dict[str, np.ndarray]:
    found = {"class": column.examples.classes, "group": column.examples.groups}
    return {kind: labels for kind, labels in found.items() if labels is not None}


def _with_inputs(own: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """``own`` with the columns of ``inputs`` added.

    An input whose name is taken is dropped if its values are the same, and is renamed otherwise.
    """
    for name in (name for name in OWN_COLUMNS if name in inputs):
        if name in own and list(own[name].astype(str)) == list(inputs[name].astype(str)):
            inputs = inputs.drop(columns=name)
            continue
        renamed = f"{name} (column)"
        while renamed in inputs:
            renamed += " (column)"
        inputs = inputs.rename(columns={name: renamed})
    return pd.concat([own, inputs], axis=1)


def _worst(column: ModelLosses, loaded: dict[Any, list[TableRows]]) -> pd.DataFrame:
    rows = worst_rows(column.losses)
    frame = {"rank": np.arange(1, len(rows) + 1), "id": column.examples.ids[rows]}
    labels = {kind: labels[rows] for kind, labels in _labellings(column).items()}
    for kind, values in (("target", column.examples.truth), ("prediction", column.predictions)):
        if values is not None and values.ndim == 1:
            labels[kind] = values[rows]
    own = pd.DataFrame(frame | {"loss": column.losses[rows]} | labels)
    if (metadata := column.examples.metadata) is None:
        return own
    return _with_inputs(own, metadata.sharing(loaded).inputs(rows))


def _shares(column: ModelLosses, tail: float) -> pd.DataFrame:
    """Each class's and group's share of the tail, by CVaR's weights, so that ties count fairly."""
    weights = column.examples.weights
    weights = np.ones(len(column.losses)) if weights is None else weights
    in_tail = CVaR(tail).gradient(torch.tensor(column.losses), torch.tensor(weights)).numpy()
    frames = []
    for kind, labels in _labellings(column).items():
        names, member = np.unique(labels, return_inverse=True)
        frame = {"by": kind, "name": names, "examples": np.bincount(member)}
        frame["share_of_examples"] = np.bincount(member, weights) / weights.sum()
        frame["share_of_tail"] = np.bincount(member, in_tail)
        frames.append(
            pd.DataFrame(frame).sort_values("share_of_tail", ascending=False, kind="stable")
        )
    return pd.concat(frames)


@np.errstate(invalid="ignore")  # an example without any loss gets NaN
def hardest(history: np.ndarray, column: ModelLosses, tail: float) -> pd.DataFrame:
    """The frame of ``hardest.csv``, indexed by position in ``column``, the training split.

    ``history`` is ``[epochs, examples]``, and is read a row at a time. Examples that tie at the
    edge of an epoch's ``tail`` share the places that are left in it.
    """
    (totals, in_tail, counts), risk = np.zeros((3, len(column.losses))), CVaR(tail)
    for row in history:
        if (is_known := ~np.isnan(row)).any():
            losses = torch.tensor(row[is_known], dtype=torch.float64)
            totals[is_known] += losses.numpy()
            in_tail[is_known] += risk.gradient(losses).numpy() * tail * len(losses)
            counts += is_known
    frame = {"id": column.examples.ids, "label": column.examples.truth}
    frame |= {"mean_loss": totals / counts, "tail_share": (in_tail / counts).round(9)}
    frame |= {"prediction": column.predictions}
    return pd.DataFrame(frame).sort_values("mean_loss", ascending=False, kind="stable")


def within_groups(chosen: list[Risk]) -> list[Risk]:
    """The risks to show for each group. The mean takes the place of a risk over groups."""
    plain = [risk for risk in chosen if not risk.needs_groups]
    return plain if len(plain) == len(chosen) else risks.resolve(["mean", *plain])


def _group_risks(column: ModelLosses, chosen: list[Risk], positive: str | None) -> pd.DataFrame:
    rows, examples, errors = [], column.examples, column.errors()
    positive = positive_of(column, positive)
    for group, at in pd.Series(column.losses).groupby(examples.groups).indices.items():
        weights = None if examples.weights is None else examples.weights[at]
        values: dict[str, Any] = {}
        if weights is None or weights.any():
            if errors is not None:
                values["accuracy"] = 1 - np.average(errors[at], weights=weights)
            values |= risks.evaluate(within_groups(chosen), column.losses[at], weights)
            values |= error_rates(column, at, positive) if positive is not None else {}
        rows.append(
            {"group": group, "examples": len(at)} | {k: float(v) for k, v in values.items()}
        )
    return pd.DataFrame(rows)


def warn_of_small_groups(column: ModelLosses) -> None:
    if column.examples.groups is None:
        return
    sizes = pd.Series(column.examples.groups).value_counts(ascending=True)
    if len(small := sizes[sizes < MIN_EXAMPLES]):
        log.warning(
            "%d of %d groups have fewer than %d examples, too few to judge: %s. Merge them with "
            "others, or hold out more examples.",
            len(small),
            len(sizes),
            MIN_EXAMPLES,
            listing((f"{name} ({size})" for name, size in small.items()), 5),
        )


def describe_tail(
    columns: Mapping[str, ModelLosses],
    key: str,
    chosen: list[Risk],
    tail: float,
    positive: str | None = None,
    unclipped: Mapping[str, ModelLosses] | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables ``worst``, and where they apply ``tail_shares`` and ``groups``.

    Each starts with a column ``key`` that holds the names of ``columns``. ``positive`` is
    the positive class for the error rates; by default, the second. Clipped losses tie, so
    ``worst`` lists the ``unclipped`` ones, if they are given.
    """
    parts: dict[str, dict[str, pd.DataFrame]] = {"worst": {}, "tail_shares": {}, "groups": {}}
    loaded: dict[Any, list[TableRows]] = {}
    for name, column in columns.items():
        parts["worst"][name] = _worst((unclipped or columns)[name], loaded)
        if _labellings(column):
            parts["tail_shares"][name] = _shares(column, tail)
        if column.examples.groups is not None:
            parts["groups"][name] = _group_risks(column, chosen, positive)
    tables = {
        table: pd.concat(frames, names=[key]).reset_index(0).reset_index(drop=True)
        for table, frames in parts.items()
        if frames
    }
    worst = tables["worst"]
    return tables | {"worst": worst[sorted(worst, key=lambda name: name not in OWN_COLUMNS)]}
