"""Which of a table's columns are inputs, which are text, and what is said of those left out."""

from typing import NamedTuple

from riskrun.data.columns.table import Table
from riskrun.data.encoding.encoder import Encoder
from riskrun.data.encoding.text import is_free_text
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.keys.data import TableKeys
from riskrun.progress import log


class Chosen(NamedTuple):
    """The ``inputs`` that are encoded, the ``texts``, and the columns left out as ``ids``."""

    inputs: list[str]
    texts: list[str]
    ids: list[str]


def declared_categories(keys: TableKeys, table: Table) -> list[str]:
    return [table.find(name, "dataset.categorical") for name in keys.categorical or []]


def _reserved(keys: TableKeys, table: Table, target: str) -> set[str]:
    """The columns that are no inputs."""
    reserved = {target}
    for name in keys.drop or []:
        copies = {n for n in table.unusable if n == name or n.startswith(f"{name} (")}
        inner = {n for n in table.columns | table.nested if n.startswith(f"{name}.")}
        whole = copies or (inner if table.match(name) is None else None)
        reserved |= whole or {table.find(name, "dataset.drop")}
    roles = {"weight": keys.weight, "cluster": keys.cluster, "split": keys.split}
    for key, column in roles.items():
        reserved |= set() if column is None else {table.find(column, f"dataset.{key}")}
    return reserved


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


def _listed(keys: TableKeys, table: Table, target: str, reserved: set[str]) -> list[str]:
    names = [table.find(name, "dataset.columns") for name in keys.columns or []]
    if target in names:
        raise InputError(f"dataset.columns includes the target {target!r}. Remove it.")
    kept = [table.find(name, "dataset.keep") for name in keys.keep or []]
    return [name for name in dict.fromkeys(names + kept) if name not in reserved]


def _as_text(names: list[str]) -> str:
    return f"set 'dataset.text=[{','.join(names)}]'."


def _warn_of_left_out(table: Table, empty: list[str], ids: list[str], texts: list[str]) -> None:
    if empty:
        log.warning("%s: left out columns that are empty: %s.", table.path, listing(empty))
    if prose := [name for name in ids if is_free_text(table, name)]:
        advice = _as_text(texts + prose)
        log.warning(
            "%s: left out columns of free text: %s. To use them, %s",
            table.path,
            listing(prose),
            advice,
        )
    if others := [name for name in ids if name not in prose]:
        log.warning(
            "%s: left out columns that look like ids: %s. To use one as well, set "
            "'dataset.keep=[%s]'.",
            table.path,
            listing(others),
            others[0],
        )


def _found(keys: TableKeys, table: Table, reserved: set[str], texts: list[str]) -> Chosen:
    names = [table.find(n, "the table") for n in table.columns | table.nested if n not in reserved]
    empty = [name for name in names if not table.is_exact(name) and table.kind(name) == "empty"]
    told = {*empty, *declared_categories(keys, table), *table.named_in("numeric")}
    ids = [name for name in names if name not in told and table.looks_like_id(name)]
    if len(ids) + len(empty) == len(names) and not texts:
        ids = [
            name for name in ids if not table.may_measure(name)
        ]  # a lone counter is all there is
    _warn_of_left_out(table, empty, ids, texts)
    inputs = [name for name in names if name not in {*empty, *ids}]
    told |= table.named_in("keep")
    if prose := [name for name in inputs if name not in told and is_free_text(table, name)]:
        log.warning(
            "%s: free text counts as categories, so its words are not read: %s. To read them, %s",
            table.path,
            listing(prose),
            _as_text(texts + prose),
        )
    return Chosen(inputs, texts, ids)


def _only_texts(table: Table, chosen: Chosen) -> Chosen:
    if not chosen.texts:
        raise InputError(
            "model=zoo needs images, or a table's texts. Name their column with dataset.text, or "
            "use model=auto."
        )
    if others := [name for name in chosen.inputs if name not in chosen.texts]:
        log.warning(
            "%s: model=zoo reads only text, so it leaves out %s. To use those too, name the "
            "network as the backbone of model=auto.",
            table.path,
            listing(others, 8),
        )
    return chosen._replace(inputs=[])


def choose_columns(keys: TableKeys, table: Table, target: str, only_text: bool = False) -> Chosen:
    reserved = _reserved(keys, table, target)
    texts, declared = _texts(keys, table, reserved), declared_categories(keys, table)
    if keys.max_tokens is not None and not texts:
        raise InputError("dataset.max_tokens cuts the texts of dataset.text. Name their column.")
    for key, names in {"keep": keys.keep, "numeric": keys.numeric}.items():
        for name in names or []:
            table.find(name, f"dataset.{key}")
    reserved |= set(texts) - set(declared)
    if keys.columns is None:
        chosen = _found(keys, table, reserved, texts)
    else:
        chosen = Chosen(_listed(keys, table, target, reserved), texts, [])
    if only_text:
        return _only_texts(table, chosen)
    if not (chosen.inputs or texts):
        prose = [name for name in chosen.ids if is_free_text(table, name)]
        advice = f" To use its free text, {_as_text(prose)}" if prose else ""
        raise InputError(f"{table.path} has no column left to predict {target!r} from.{advice}")
    return chosen


def check_inherited(
    keys: TableKeys, table: Table, target: str, encoder: Encoder, task: Task
) -> None:
    """A trained model's inputs are fixed, so no key may ask for others."""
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
