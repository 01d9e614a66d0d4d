"""Are the predictions of one "model" those of several, stacked in one table?"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import Table
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.checks.mixtures import several_models
from riskrun.evaluation.checks.settings import crossing
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import MAX_MODELS

#: What tells apart one model's repeated answers.
_REPEATS = re.compile(
    r"(.* )?(seed|fold|split|resample|rep|repeat|repetition|replicate|trial|sample|attempt|draw"
    r"|year|month|week|day|date|hour|time|visit)( ?(id|idx|index|no|number|\d+))?"
)
#: Without ids, the targets must change so often for their sequence to identify the examples.
_CHANGES = 10


def is_irregular(sequence: np.ndarray) -> bool:
    """Sorted or cyclic targets come alike in any balanced part of the data."""
    if (sequence[1:] != sequence[:-1]).sum() < max(_CHANGES, 2 * len(np.unique(sequence)) - 1):
        return len(np.unique(sequence)) > max(_CHANGES, 0.9 * len(sequence))
    periods = range(1, min(len(sequence) // 2, 100) + 1)
    return not any(np.array_equal(sequence[p:], sequence[:-p]) for p in periods)


def _example_id(table: Table, ids: Iterable[str], targets: np.ndarray | None) -> str | None:
    """The column whose ids repeat with one target each. A panel's, such as shops, have several."""
    for name in ids:
        codes, found = pd.factorize(table.columns[name], use_na_sentinel=False)
        first = np.unique(codes, return_index=True)[1]
        has_one_target = targets is None or np.array_equal(targets, targets[first][codes])
        if 1 < len(found) <= 0.6 * len(table) and has_one_target:
            return name
    return None


def _repeats_targets(cells: np.ndarray, targets: np.ndarray) -> bool:
    """Whether every value has the same targets in the same order, beyond coincidence."""
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    sizes = np.bincount(codes)
    if not 1 < len(sizes) <= MAX_MODELS or np.ptp(sizes):
        return False
    blocks = targets[np.argsort(codes, kind="stable")].reshape(len(sizes), -1)
    return bool((blocks == blocks[0]).all()) and is_irregular(blocks[0])


def _crossed(table: Table, names: list[str], ids: Iterable[str], target: str | None) -> list[str]:
    targets = None if target is None else pd.factorize(table.columns[target])[0]
    if (example := _example_id(table, ids, targets)) is not None:
        return crossing(table, names, [example])
    return [n for n in names if targets is not None and _repeats_targets(table.columns[n], targets)]


def stacked_models(
    table: Table, names: Iterable[str], ids: Iterable[str], target: str | None
) -> DataWarning | None:
    """Whether each value of one of the columns ``names`` has every example.

    The examples are told by a column of ``ids`` that repeats, or else by their targets' sequence.
    """
    others = [name for name in names if not _REPEATS.fullmatch(usual.words(name))]
    return several_models(str(table.path), _crossed(table, others, ids, target) if others else [])
