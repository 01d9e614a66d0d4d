"""Which of a table's columns are a model's inputs, and whether one of them leaks the target."""

import math
from typing import NamedTuple

import numpy as np

from riskrun.data.keys import TableKeys
from riskrun.data.tables.encoder import Categorical, Encoder, Numeric
from riskrun.data.tables.labels import is_free_text
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.progress import log


class InputColumns(NamedTuple):
    #: The columns that are encoded as numbers.
    encoded: list[str]
    #: The columns of free text.
    texts: list[str]
    #: The columns that were left out because they look like ids.
    ids: list[str]


def choose_inputs(
    keys: TableKeys, table: Table, target: str, only_text: bool = False
) -> InputColumns:
    """The columns that ``dataset.columns`` lists, or else all that have no other role."""
    reserved = _reserved(keys, table, target)
    texts, declared = _texts(keys, table, reserved), declared_categories(keys, table)
    if keys.max_tokens is not None and not texts:
        raise InputError("dataset.max_tokens cuts the texts of dataset.text. Name their column.")
    kept = [table.find(name, "dataset.keep") for name in keys.keep or []]
    for name in keys.numeric or []:
        table.find(name, "dataset.numeric")
    reserved |= set(texts) - set(declared)
    if keys.columns is None:
        chosen = _all_usable(table, reserved, texts, declared)
    else:
        listed = [table.find(name, "dataset.columns") for name in keys.columns]
        if target in listed:
            raise InputError(f"dataset.columns includes the target {target!r}. Remove it.")
        encoded = [name for name in dict.fromkeys(listed + kept) if name not in reserved]
        chosen = InputColumns(encoded, texts, [])
    if only_text:
        return _only_texts(table, chosen)
    if not (chosen.encoded or texts):
        prose = [name for name in chosen.ids if is_free_text(table, name)]
        advice = f" To use its free text, {_text_advice(prose)}" if prose else ""
        raise InputError(f"{table.path} has no column left to predict {target!r} from.{advice}")
    return chosen


def declared_categories(keys: TableKeys, table: Table) -> list[str]:
    return [table.find(name, "dataset.categorical") for name in keys.categorical or []]


def _reserved(keys: TableKeys, table: Table, target: str) -> set[str]:
    """The columns that cannot be inputs. Dropping a name drops its repeats and its inner fields."""
    reserved = {target}
    for name in keys.drop or []:
        repeats = {n for n in table.unusable if n == name or n.startswith(f"{name} (")}
        inner = {n for n in table.columns | table.nested if n.startswith(f"{name}.")}
        several = repeats or (inner if table.match(name) is None else None)
        reserved |= several or {table.find(name, "dataset.drop")}
    roles = {"weight": keys.weight, "cluster": keys.cluster, "split": keys.split}
    return reserved | {table.find(x, f"dataset.{key}") for key, x in roles.items() if x is not None}


def _texts(keys: TableKeys, table: Table, reserved: set[str]) -> list[str]:
    named = [keys.text] if isinstance(keys.text, str) else keys.text or []
    texts = list(dict.fromkeys(table.find(name, "dataset.text") for name in named))
    if barred := reserved.intersection(texts):
        raise InputError(
            f"dataset.text names {listing(sorted(barred))}, which another key drops or makes the "
            "target, weight, cluster or split. Name it in one key only."
        )
    if empty := [name for name in texts if not table.column(name).text.lengths.any()]:
        raise InputError(f"{table.path}: column {empty[0]!r} is empty. Check dataset.text.")
    return texts


def _text_advice(names: list[str]) -> str:
    return f"set 'dataset.text=[{','.join(names)}]'."


def _all_usable(
    table: Table, reserved: set[str], texts: list[str], declared: list[str]
) -> InputColumns:
    """All columns but the ``reserved`` ones. Empty columns and ids are dropped, with a warning."""
    names = [table.find(n, "the table") for n in table.columns | table.nested if n not in reserved]
    empty = [name for name in names if not table.is_exact(name) and table.kind(name) == "empty"]
    settled = {*empty, *declared, *table.named_in("numeric")}
    ids = [name for name in names if name not in settled and table.looks_like_id(name)]
    if len(ids) + len(empty) == len(names) and not texts:  # a counter may be the only input
        ids = [name for name in ids if not table.may_measure(name)]
    if empty:
        log.warning("%s: left out columns that are empty: %s.", table.path, listing(empty))
    if prose := [name for name in ids if is_free_text(table, name)]:
        message = "%s: left out columns of free text: %s. To use them, %s"
        log.warning(message, table.path, listing(prose), _text_advice(texts + prose))
    if others := [name for name in ids if name not in prose]:
        log.warning(
            "%s: left out columns that look like ids: %s. To use one as well, set "
            "'dataset.keep=[%s]'.",
            table.path,
            listing(others),
            others[0],
        )
    left_out, settled = {*empty, *ids}, settled | table.named_in("keep")
    encoded = [name for name in names if name not in left_out]
    if prose := [name for name in encoded if name not in settled and is_free_text(table, name)]:
        log.warning(
            "%s: free text counts as categories, so its words are not read: %s. To read them, %s",
            table.path,
            listing(prose),
            _text_advice(texts + prose),
        )
    return InputColumns(encoded, texts, ids)


def _only_texts(table: Table, chosen: InputColumns) -> InputColumns:
    if not chosen.texts:
        raise InputError(
            "model=zoo needs images, or a table's texts. Name their column with dataset.text, or "
            "use model=auto."
        )
    if others := [name for name in chosen.encoded if name not in chosen.texts]:
        log.warning(
            "%s: model=zoo reads only text, so it leaves out %s. To use those too, name the "
            "network as the backbone of model=auto.",
            table.path,
            listing(others, 8),
        )
    return chosen._replace(encoded=[])


def check_same_inputs(
    keys: TableKeys, table: Table, target: str, encoder: Encoder, task: Task
) -> None:
    """Refuse keys that ask for other inputs than those of the trained ``encoder`` and ``task``."""
    inputs = {table.find(name, "the run to start from") for name in encoder.names}
    texts = {table.find(text.name, "the run to start from") for text in encoder.texts}
    barred = inputs & _reserved(keys, table, target)
    if keys.columns is not None:
        named = [*keys.columns, *(keys.keep or [])]
        barred |= inputs - texts - {table.find(name, "dataset.columns") for name in named}
    if barred:
        raise InputError(
            f"The run to start from has {listing(sorted(barred))} among its inputs, so that "
            "cannot be left out or be the target. Train a new model, without init."
        )
    if keys.text is not None and set(_texts(keys, table, set())) != texts:
        raise InputError(
            f"The run to start from reads the text of {listing(sorted(texts)) or 'no column'}, and "
            "dataset.text differs. Leave it out, or train a new model, without init."
        )
    if keys.max_tokens not in (None, task.max_tokens):
        raise InputError(
            f"The run to start from has dataset.max_tokens={task.max_tokens or 'null'}. Leave that "
            "key out, or train a new model, without init."
        )


# Leaks

#: How many training rows are looked at, and the most columns in one linear combination.
_LEAK_ROWS, _LEAK_COLUMNS = 2000, 500
#: A fit that leaves less than this share of the target's variance counts as exact.
_EXACT = 1e-6


def warn_of_leaks(
    table: Table, encoder: Encoder, target: str, targets: np.ndarray, rows: np.ndarray
) -> str | None:
    """Warn of inputs that restate the target, so that a model would only seem to be good.

    ``targets`` has every row's target, and ``rows`` are distinct training examples. Returns the
    warning.
    """
    rows, features = rows[:: math.ceil(len(rows) / _LEAK_ROWS)], encoder.features
    inputs = [(table.find(feature.name, "the training table"), feature) for feature in features]
    numbers = {name: table.numbers(name).values[rows] for name, f in inputs if type(f) is Numeric}
    labels = {
        name: table.coded_labels(name, f.matching == "exact").codes[rows]
        for name, f in inputs
        if isinstance(f, Categorical)
    }
    ranks = np.unique(targets[rows], return_inverse=True)[1]
    found = [name for name, column in (numbers | labels).items() if _determines(column, ranks)]
    how, amounts = "determined exactly by", table.numbers(target).values[rows]
    if not found and len(features) > 1:  # a lone input is what the model is meant to use
        found = [name for name, column in numbers.items() if _is_monotonic_in(column, ranks)]
    if not found and np.isfinite(amounts).all():
        how, found = "an exact linear combination of", linear_combination(numbers, amounts)
    if not found:
        return None
    warning = (
        f"The target {target!r} is {how} {listing(found, 8)}. An input that restates the target is "
        f"a leak: if it is not known when predicting, set 'dataset.drop=[{','.join(found[:8])}]'."
    )
    log.warning("%s", warning)
    return warning


def _determines(column: np.ndarray, ranks: np.ndarray) -> bool:
    """Whether equal values always have equal target ``ranks``, and chance cannot explain it."""
    _, first, codes = np.unique(column, return_index=True, return_inverse=True)
    if len(first) > len(column) / 3 or (ranks != ranks[first][codes]).any():
        return False
    surprise = -np.log(np.bincount(ranks) / len(ranks))[ranks]
    return bool(surprise.sum() - surprise[first].sum() > 12)


def _is_monotonic_in(column: np.ndarray, ranks: np.ndarray) -> bool:
    """Whether the target only rises or only falls with the column, and chance cannot explain it.

    This catches a logarithm, a rounded value or a threshold.
    """
    known = ~np.isnan(column)
    if known.mean() < 0.5:
        return False
    _, first, codes = np.unique(column[known], return_index=True, return_inverse=True)
    steps = ranks[known][first]
    turns = (np.diff(steps) > 0).any() and (np.diff(steps) < 0).any()
    if turns or (ranks[known] != steps[codes]).any():
        return False
    # Of all distinct orderings of these targets, only two are monotonic.
    ties = sum(math.lgamma(count + 1) for count in np.bincount(steps))
    return math.lgamma(len(steps) + 1) - ties > 15


def linear_combination(columns: dict[str, np.ndarray], target: np.ndarray) -> list[str]:
    """The columns of which the target is a linear combination, if there are any."""
    columns = {name: x for name, x in columns.items() if np.isnan(x).mean() < 0.5}
    if not columns:
        return []
    inputs = np.stack(list(columns.values()), 1)
    complete = ~np.isnan(inputs).any(1)
    inputs, target = inputs[complete], target[complete]
    if len(target) < 12 or not np.ptp(target):
        return []
    inputs = (inputs - inputs.mean(0)) / np.where(np.ptp(inputs, axis=0), inputs.std(0), 1)
    target = (target - target.mean()) / target.std()
    # Enough columns can fit any target, so if there are too many, try only the most correlated.
    most = min(_LEAK_COLUMNS, (len(target) - 8) * 2 // 3)
    tried = np.sort(np.argsort(-np.abs(target @ inputs))[:most])
    weights = np.linalg.lstsq(inputs[:, tried], target, rcond=1e-9)[0]
    if np.mean((inputs[:, tried] @ weights - target) ** 2) > _EXACT:
        return []
    names = list(columns)
    return [names[k] for k in tried[np.abs(weights) > math.sqrt(_EXACT)]]
