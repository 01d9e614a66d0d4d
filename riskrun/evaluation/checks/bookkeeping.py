"""Is a column that counts as a model really a duration, a count, or another measure?"""

import re
from collections.abc import Sequence

import numpy as np

from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks.doubts import DataWarning
from riskrun.evaluation.files import column_names as usual

#: What an evaluation counts beside its result. ``few_shot`` and ``multi_step`` may be models.
_COUNT = re.compile(
    r"(.+ )?(n|num|number|no of) .+|year|month|day|version|repeat|repetition|replicate|rollout|run"
    r"|((total|max|batch|file|image|input|generation|tool|api) )?"
    r"(steps?|iter|iterations?|retries|attempts?|turns?|calls|size|batch)"
)
#: What it records in other numbers. Among models' names, ``lr`` is a logistic regression.
_RECORD = re.compile(r"(total )?cost( usd)?|elapsed|top [pk]|lr|learning rate|created( at)?")
#: Words that say which part of an effort is meant, or its unit, and so name no model.
_PARTS = re.compile(
    r"total|working|wall|clock|cpu|gpu|user|system|real|start|end|elapsed|queue|wait|load|fit"
    r"|train|training|eval|inference|predict|generation|prompt|completion|input|output|response"
    r"|answer|question|context|reasoning|cached?|read|write|truncated|padded|first|to|per|n|num"
    r"|number|of|max|min|mean|avg|usage|model|doc|samples|s|sec|in|out|usd|example|taken|spent|used|cost|price"
)
#: What is written in place of a result that is missing.
_MARKS = (-1, -99, -100, -999, -9999)
_SHARE = re.compile(r"acc( norm)?|accuracy|correct|exact match|em|f1|passed")


def _is_whole(table: Table, name: str) -> bool:
    values = table.numbers(name).values
    values = values[np.isfinite(values)]
    return bool((values == values.round()).all())


def is_count(table: Table, name: str) -> bool:
    """Named as a count, with whole numbers that are not just a result's 0 and 1."""
    if usual.is_loss(name) or usual.is_score(name) or not _COUNT.fullmatch(usual.words(name)):
        return False
    return _is_whole(table, name) and set(np.unique(table.numbers(name).values)) != {0, 1}


def is_record(name: str) -> bool:
    """Named as what is recorded beside a column that is named as the loss or the score."""
    return bool(_RECORD.fullmatch(usual.words(name)))


def _is_bookkeeping(table: Table, name: str) -> bool:
    return usual.is_plain_effort(name) or is_count(table, name)


def _names_no_model(name: str) -> bool:
    """``total_time`` names none, and ``llama_time`` does."""
    words = usual.words(name).split()
    return all(usual.is_effort(w) or _PARTS.fullmatch(w) or _COUNT.fullmatch(w) for w in words)


def _choice(names: Sequence[str]) -> str:
    return (
        f"Choose one with value=. If they are models after all, set "
        f"'columns=[{','.join(names[:5])}{',…' if len(names) > 5 else ''}]'."
    )


def _refuse_efforts(table: Table, names: Sequence[str], scores: bool) -> None:
    """A duration may be a loss. It is no score, and two kinds of it are not two models."""
    if not all(_is_bookkeeping(table, name) or usual.is_effort(name) for name in names):
        return
    bare = [name for name in names if _names_no_model(name) or is_count(table, name)]
    if scores and (bare or all(_is_bookkeeping(table, name) for name in names)):
        raise InputError(
            f"{table.path} has no scores: its only numbers are durations or counts, "
            f"{listing(names, 5)}. Name a column with value=, under losses= if less is better."
        )
    if len(bare) > 1:
        raise InputError(
            f"{table.path}: {listing(bare, 5)} are durations or counts of one evaluation, not "
            f"models. {_choice(names)}"
        )


def _beside_a_plain_name(table: Table, names: Sequence[str]) -> DataWarning | None:
    """``loss`` names no model. Beside it, ``age`` is hardly one, and ``mae`` is another measure."""
    plain = [name for name in names if usual.is_plain(name)]
    if not plain:
        return None
    others = [n for n in names if n in plain or not (usual.is_loss(n) or usual.is_score(n))]
    others.remove(plain[0])
    if not others:
        return None
    finding = f"{table.path}: beside {plain[0]}, {listing(others, 5)} count(s) as other models"
    return DataWarning(finding, f"If not, set value={plain[0]}. If so, name them all in columns=.")


def _far_above_the_others(table: Table, names: Sequence[str]) -> DataWarning | None:
    """Whole numbers, most of them above every other column's fractions, count something."""
    whole = [name for name in names if _is_whole(table, name)]
    if not whole or len(whole) == len(names):
        return None
    largest = max(np.nanmax(table.numbers(name).values) for name in names if name not in whole)
    for name in whole:
        values = table.numbers(name).values
        if np.isfinite(values).all() and np.median(values) > max(largest, 1):
            return DataWarning(
                f"{table.path}: {name} counts as a model, but holds whole numbers far above the "
                "others' values",
                f"If it is none, set 'drop=[{name}]'. If it is, name all the models in columns=.",
            )
    return None


def _among_truth_values(table: Table, names: Sequence[str]) -> DataWarning | None:
    """Models are measured alike, so True and False stand beside no fractions."""
    flags = [name for name in names if table.is_boolean(name)]
    fractions = [name for name in names if not _is_whole(table, name)]
    if not (flags and fractions):
        return None
    odd, _ = sorted([flags, fractions], key=len)
    return DataWarning(
        f"{table.path}: {listing(flags, 5)} hold(s) True and False, and {listing(fractions, 5)} "
        "fractions, yet all count as models",
        f"Leave out those that are none, as with 'drop=[{odd[0]}]', or name all in columns=.",
    )


def _may_be_a_defeat(name: str, others: np.ndarray) -> bool:
    """Whether -1 goes on a scale of 0, 1, … as a result. An accuracy has no such scale."""
    if _SHARE.fullmatch(usual.words(name)):
        return False
    return len(others) < 3 or (others[0] == 0 and bool((others == others.round()).all()))


def marks_for_missing(source: object, name: str, values: np.ndarray) -> DataWarning | None:
    """A judge that fails leaves -1 among ratings from 1."""
    marks, others = np.unique(values[values < 0]), np.unique(values[values >= 0])
    if len(marks) != 1 or marks[0] not in _MARKS or not len(others):
        return None
    if marks[0] == -1 and _may_be_a_defeat(name, others):
        return None
    return DataWarning(
        f"{source}: {name} has {marks[0]:g} in {(values < 0).sum():,} row(s) and no other "
        "negative number, so that may mark a missing result",
        "Remove those examples. If it is a result like the others, name the columns to assess "
        "with value= or columns=.",
    )


def are_models(table: Table, names: Sequence[str], scores: bool) -> DataWarning | None:
    """Hold the columns that were taken for results, with no key to say so, against their names."""
    _refuse_efforts(table, names, scores)
    rules = (_beside_a_plain_name, _far_above_the_others, _among_truth_values)
    return next(filter(None, (rule(table, names) for rule in rules)), None)
