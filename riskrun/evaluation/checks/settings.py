"""Are the losses of one "model" those of several, which a column of settings tells apart?"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import Table
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.checks.mixtures import several_models
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import MAX_MODELS

#: What is tuned, or what else makes one model differ from another.
_SETTING = re.compile(
    r"param .+|(.+ )?(config|configuration|setting|variant|checkpoint|ckpt|candidate|temperature)"
    r"|top [pk]|lr|learning rate|cp|mtry|penalty|max depth|dropout|weight decay|n estimators"
    r"|(n |num )?(few ?)?shots?|beams?|num beams|batch size|max tokens"
)
#: Settings whose names may as well describe an example, or number its repeats.
_SHORT = ("alpha", "lambda", "gamma", "c", "k", "depth")
#: What numbers the repeats of one model on one example, or their times.
_REPEAT = re.compile(
    r"(.+ )?(seed|random state|trial|epoch|fold|rep|repeat|repetition|replicate|sample|run|rollout"
    r"|attempt|draw|rater|annotator|judge|year|month|week|day|date|hour|time|horizon|weights?"
    r"|period|position|turn|generation|completion|response|paraphrase|index|idx|split|resample)"
    r"( .+)?"
)
#: The same, if their values are consecutive.
_ORDINALS = ("step", "iter", "iteration", "lead", "lag", "t", "i", "n", "no", "number")
#: Fewer examples may have every value of a column by chance.
FEW_EXAMPLES = 5


def _is_consecutive(values: np.ndarray) -> bool:
    return bool((np.diff(np.unique(values)) == 1).all())


def is_setting(table: Table, name: str) -> bool:
    if usual.words(name) in _SHORT:
        values = table.numbers(name).values
        return not (values.min() == 0 and _is_consecutive(values))
    return bool(_SETTING.fullmatch(usual.words(name)))


def crossing(table: Table, names: Sequence[str], example: Sequence[str]) -> list[str]:
    """Those of ``names`` under each of whose values nearly every example has as many rows.

    The columns ``example`` together say which example of which model a row is of.
    """
    frame = pd.DataFrame({name: table.columns[name] for name in example})
    examples = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
    count, found = examples.max() + 1, []
    for name in names if count >= FEW_EXAMPLES else ():
        levels, values = pd.factorize(table.columns[name], use_na_sentinel=False)
        if usual.is_loss(name) or usual.is_score(name) or not 1 < len(values) <= MAX_MODELS:
            continue
        sizes = np.unique(examples * len(values) + levels, return_counts=True)[1]
        if np.bincount(sizes).max() >= 0.9 * count * len(values):
            found.append(name)
    return found


def has_equal_blocks(table: Table, name: str) -> bool:
    sizes = pd.Series(table.columns[name]).value_counts()
    return bool(len(sizes) > 1 and 1 < sizes.min() == sizes.max())


def _numbers_repeats(table: Table, name: str) -> bool:
    """Repeats are named so, or are counted from 0. A degree of 1, 2 or 3 is a setting."""
    key, values = usual.words(name), table.numbers(name).values
    if key == "epoch":  # beside a loss it is training's, and beside a score an evaluation's repeat
        return not any(map(usual.is_loss, table.columns))
    if _REPEAT.fullmatch(key):
        return True
    return _is_consecutive(values) and (values.min() == 0 or key in _ORDINALS)


def pooled(table: Table, crossed: Sequence[str]) -> DataWarning | None:
    """For the columns that :func:`crossing` found, and that were not taken for settings."""
    unexplained = [name for name in crossed if not _numbers_repeats(table, name)]
    return several_models(str(table.path), unexplained)


def pooled_blocks(table: Table, name: str, model: str | None) -> DataWarning | None:
    """Without ids: a setting that has as many rows for each value, within each ``model``."""
    if not (is_setting(table, name) and has_equal_blocks(table, name)):
        return None
    cells = pd.Series(table.columns[name])
    if model is not None and (cells.groupby(table.columns[model]).nunique() == 1).all():
        return None
    is_scattered = (cells != cells.shift()).sum() > cells.nunique()
    if usual.words(name) in _SHORT and is_scattered:
        return None
    finding = f"{table.path}: each {name} has as many rows, and they were pooled as one model"
    advice = f"If its values are models, set model={name}. To pool them, set 'drop=[{name}]'."
    return DataWarning(finding, advice)
