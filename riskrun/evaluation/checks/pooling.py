"""Checks that the rows of one "model" are not those of several models, or of several runs.

The sign is that every example appears once for each value of some column, which is then said to be
*crossed* with the examples. Such a column may be a setting (``temperature``), whose values are
different models. It may number one model's repeats (``seed``). Any other gets a warning, since the
risk of the pooled rows describes none of the models.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from riskrun.data.tables.table import Table
from riskrun.errors import listing
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import MAX_MODELS
from riskrun.progress import log

#: The names of what is tuned, or otherwise makes one model differ from another.
_SETTING = re.compile(
    r"param .+|(.+ )?(config|configuration|setting|variant|checkpoint|ckpt|candidate|temperature)"
    r"|top [pk]|lr|learning rate|cp|mtry|penalty|max depth|dropout|weight decay|n estimators"
    r"|(n |num )?(few ?)?shots?|beams?|num beams|batch size|max tokens"
)
#: Names of settings that may equally describe an example, or number its repeats.
_AMBIGUOUS_SETTINGS = ("alpha", "lambda", "gamma", "c", "k", "depth")
#: In a file of losses, the names of columns that number one model's repeats.
_LOSS_REPEAT = re.compile(
    r"(.+ )?(seed|random state|trial|epoch|fold|rep|repeat|repetition|replicate|sample|run|rollout"
    r"|attempt|draw|rater|annotator|judge|year|month|week|day|date|hour|time|horizon|weights?"
    r"|period|position|turn|generation|completion|response|paraphrase|index|idx|split|resample)"
    r"( .+)?"
)
#: Further such names, if their values are consecutive numbers.
_ORDINALS = ("step", "iter", "iteration", "lead", "lag", "t", "i", "n", "no", "number")
#: Such names in a file of predictions, where a ``run`` or an ``epoch`` is usually another model.
_PREDICTION_REPEAT = re.compile(
    r"(.* )?(seed|fold|split|resample|rep|repeat|repetition|replicate|trial|sample|attempt|draw"
    r"|year|month|week|day|date|hour|time|visit)( ?(id|idx|index|no|number|\d+))?"
)
#: Fewer examples than this may be crossed with a column by chance.
_MIN_EXAMPLES = 5
#: A sequence of values must change this often for it to identify the examples.
_MIN_CHANGES = 10
#: The search for runs appended to one file tries up to ``_MAX_RUNS`` runs, each of at least
#: ``_MIN_RUN_LENGTH`` rows.
_MAX_RUNS, _MIN_RUN_LENGTH = 20, 50


def crossed_columns(table: Table, names: Sequence[str], example: Sequence[str]) -> list[str]:
    """Those of ``names`` in which nearly every example has equally many rows for each value.

    Together, the columns ``example`` identify a row's example.
    """
    frame = pd.DataFrame({name: table.columns[name] for name in example})
    examples = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
    count, crossed = examples.max() + 1, []
    for name in names if count >= _MIN_EXAMPLES else ():
        codes, values = pd.factorize(table.columns[name], use_na_sentinel=False)
        if usual.is_measure(name) or not 1 < len(values) <= MAX_MODELS:
            continue
        rows_per_pair = np.unique(examples * len(values) + codes, return_counts=True)[1]
        if np.bincount(rows_per_pair).max() >= 0.9 * count * len(values):
            crossed.append(name)
    return crossed


def _pooled_warning(table: Table, crossed: Sequence[str]) -> DataWarning | None:
    if not crossed:
        return None
    fix = f"set model={crossed[0]}" if len(crossed) == 1 else "join them in a column for model="
    return DataWarning(
        f"{table.path} has every example once for each {listing(crossed)}, so it may pool several "
        "models as one",
        f"If those are models, {fix}. If they are one model's repeats, set "
        f"'drop=[{','.join(crossed)}]'.",
    )


def suggest_model_column(table: Table, name: str) -> None:
    """Mention a column that might name models, on evidence too weak to withhold intervals."""
    message = "%s: all rows count as one model's. If the column %s names models, set model=%s."
    log.warning(message, table.path, name, name)


def is_setting(table: Table, name: str) -> bool:
    """Whether the column is named as a setting. A ``k`` of 0, 1, 2, … numbers repeats."""
    if usual.words(name) in _AMBIGUOUS_SETTINGS:
        values = table.numbers(name).values
        return not (values.min() == 0 and _are_consecutive(values))
    return bool(_SETTING.fullmatch(usual.words(name)))


def _are_consecutive(values: np.ndarray) -> bool:
    return bool((np.diff(np.unique(values)) == 1).all())


def check_pooled_losses(table: Table, crossed: Sequence[str]) -> DataWarning | None:
    """Warn of those ``crossed`` columns of a file of losses that do not number repeats."""

    def numbers_repeats(name: str) -> bool:
        words, values = usual.words(name), table.numbers(name).values
        if words == "epoch":  # a training epoch with losses, but an evaluation's repeat with scores
            return not any(map(usual.is_loss, table.columns))
        if _LOSS_REPEAT.fullmatch(words):
            return True
        # Repeats count from 0, whereas a degree of 1, 2 or 3 is a setting.
        return _are_consecutive(values) and (values.min() == 0 or words in _ORDINALS)

    return _pooled_warning(table, [name for name in crossed if not numbers_repeats(name)])


def has_equal_counts(table: Table, name: str) -> bool:
    """Whether the column has several values, each on the same number of rows (at least two)."""
    counts = pd.Series(table.columns[name]).value_counts()
    return bool(len(counts) > 1 and 1 < counts.min() == counts.max())


def check_setting_without_ids(table: Table, name: str, model: str | None) -> DataWarning | None:
    """Warn of a setting with equally many rows for each value, unless each ``model`` has one."""
    if not (is_setting(table, name) and has_equal_counts(table, name)):
        return None
    cells = pd.Series(table.columns[name])
    if model is not None and (cells.groupby(table.columns[model]).nunique() == 1).all():
        return None
    is_scattered = (cells != cells.shift()).sum() > cells.nunique()
    if usual.words(name) in _AMBIGUOUS_SETTINGS and is_scattered:
        return None
    return DataWarning(
        f"{table.path}: each {name} has equally many rows, and they were pooled as one model",
        f"If its values are models, set model={name}. To pool them, set 'drop=[{name}]'.",
    )


def check_pooled_predictions(
    table: Table, names: Iterable[str], ids: Iterable[str], target: str | None
) -> DataWarning | None:
    """Warn of those columns among ``names`` that are crossed with the examples.

    The examples are identified by one of the columns ``ids`` that repeats, or else by the sequence
    of their targets.
    """
    names = [name for name in names if not _PREDICTION_REPEAT.fullmatch(usual.words(name))]
    if not names:
        return None
    targets = None if target is None else pd.factorize(table.columns[target])[0]
    if example := next((name for name in ids if _repeats_examples(table, name, targets)), None):
        return _pooled_warning(table, crossed_columns(table, names, [example]))
    if targets is None:
        return None
    return _pooled_warning(table, [n for n in names if _repeats_targets(table, n, targets)])


def _repeats_examples(table: Table, name: str, targets: np.ndarray | None) -> bool:
    """Whether each repeated id has one target. In panel data, an id such as a shop has several."""
    codes, ids = pd.factorize(table.columns[name], use_na_sentinel=False)
    first = np.unique(codes, return_index=True)[1]
    has_one_target = targets is None or np.array_equal(targets, targets[first][codes])
    return 1 < len(ids) <= 0.6 * len(table) and has_one_target


def _repeats_targets(table: Table, name: str, targets: np.ndarray) -> bool:
    """Whether every value of the column has the same targets in the same order."""
    codes = pd.factorize(table.columns[name], use_na_sentinel=False)[0]
    sizes = np.bincount(codes)
    if not 1 < len(sizes) <= MAX_MODELS or np.ptp(sizes):
        return False
    blocks = targets[np.argsort(codes, kind="stable")].reshape(len(sizes), -1)
    return bool((blocks == blocks[0]).all()) and _is_irregular(blocks[0])


def check_appended(source: str, cells: np.ndarray, what: str) -> DataWarning | None:
    """For rows without ids: warn if the same sequence of ``cells`` comes several times over."""
    for runs in range(min(_MAX_RUNS, len(cells) // _MIN_RUN_LENGTH), 1, -1):
        block = cells[: len(cells) // runs]
        if len(cells) % runs or not (cells.reshape(runs, -1) == block).all():
            continue
        if not _is_irregular(pd.factorize(block)[0]):
            return None
        return DataWarning(
            f"{source} has the same {len(block):,} {what} {runs} times over, so its rows may be "
            "repeats of the same examples",
            "Keep one part, or add a column for id= or model=.",
        )
    return None


def _is_irregular(codes: np.ndarray) -> bool:
    """Whether a sequence is unlikely to recur by chance, as a sorted or cyclic one might."""
    distinct = len(np.unique(codes))
    if (codes[1:] != codes[:-1]).sum() < max(_MIN_CHANGES, 2 * distinct - 1):
        return distinct > max(_MIN_CHANGES, 0.9 * len(codes))
    periods = range(1, min(len(codes) // 2, 100) + 1)
    return not any(np.array_equal(codes[period:], codes[:-period]) for period in periods)
