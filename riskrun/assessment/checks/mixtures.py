"""Is one "model" several? Then each value of some column has every example."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from riskrun.assessment.checks.doubts import Doubt
from riskrun.assessment.files import column_names as usual
from riskrun.assessment.loss_table import MAX_MODELS
from riskrun.data.reading.reader import Table
from riskrun.errors import listing

#: What tells apart one model's repeated answers.
_REPEATS = re.compile(
    r"(.* )?(seed|fold|split|resample|rep|repeat|repetition|replicate|trial|sample|attempt|draw)"
    r"( ?(id|idx|index|no|number|\d+))?"
)
#: Without ids, the targets must change so often for their sequence to identify the examples.
_CHANGES = 10


def _same_ids(ids: np.ndarray, codes: np.ndarray) -> bool:
    """Whether every value has every id."""
    pairs = pd.DataFrame({"id": ids, "value": codes}).drop_duplicates()
    return len(pairs) == pairs["id"].nunique() * pairs["value"].nunique()


def _is_irregular(sequence: np.ndarray) -> bool:
    """Sorted or cyclic targets come alike in any balanced part of the data."""
    if (sequence[1:] != sequence[:-1]).sum() < max(_CHANGES, 2 * len(np.unique(sequence)) - 1):
        return len(np.unique(sequence)) > max(_CHANGES, 0.9 * len(sequence))
    periods = range(1, min(len(sequence) // 2, 100) + 1)
    return not any(np.array_equal(sequence[p:], sequence[:-p]) for p in periods)


def _same_targets(targets: np.ndarray, codes: np.ndarray) -> bool:
    """Whether every value has the same targets in the same order, beyond coincidence."""
    if np.ptp(sizes := np.bincount(codes)):
        return False
    blocks = targets[np.argsort(codes, kind="stable")].reshape(len(sizes), -1)
    return bool((blocks == blocks[0]).all()) and _is_irregular(blocks[0])


def _examples(table: Table, ids: Iterable[str], targets: np.ndarray | None) -> np.ndarray | None:
    """The ids that repeat with one target each. Those of a panel, such as shops, have several."""
    for name in ids:
        codes, found = pd.factorize(table.columns[name], use_na_sentinel=False)
        first = np.unique(codes, return_index=True)[1]
        has_one_target = targets is None or np.array_equal(targets, targets[first][codes])
        if 1 < len(found) <= len(table) / 2 and has_one_target:
            return codes
    return None


def crossing(
    table: Table, names: Iterable[str], ids: Iterable[str], target: str | None
) -> list[str]:
    """Those of the columns ``names`` in which each value has every example.

    The examples are told by a column of ``ids`` that repeats, or else by their targets' sequence.
    """
    targets = None if target is None else pd.factorize(table.columns[target])[0]
    examples, found = _examples(table, ids, targets), []
    for name in names:
        codes, values = pd.factorize(table.columns[name], use_na_sentinel=False)
        if not 1 < len(values) <= MAX_MODELS or _REPEATS.fullmatch(usual.words(name)):
            continue
        if examples is not None:
            is_crossed = _same_ids(examples, codes)
        else:
            is_crossed = targets is not None and _same_targets(targets, codes)
        found += [name] if is_crossed else []
    return found


def several_models(source: str, crossed: Sequence[str]) -> Doubt | None:
    """``crossed`` is what :func:`crossing` found."""
    if not crossed:
        return None
    fix = f"set model={crossed[0]}" if len(crossed) == 1 else "join them in a column for model="
    return Doubt(
        f"{source} has every example once for each {listing(crossed)}, so it may pool several "
        "models as one",
        f"If those are models, {fix}. If they are one model's repeats, set "
        f"'drop=[{','.join(crossed)}]'.",
    )
