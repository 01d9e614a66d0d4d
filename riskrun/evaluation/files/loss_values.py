"""Which columns hold the losses or scores, when no key names them."""

from dataclasses import dataclass

import numpy as np

from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import bookkeeping
from riskrun.evaluation.files import column_names as usual


def is_text(table: Table, name: str) -> bool:
    numbers = table.numbers(name)
    return bool(numbers.words.any()) and np.isfinite(numbers.values).mean() < 0.1


@dataclass
class _File:
    table: Table
    scores: bool
    #: Whether its rows or its name say which the models are, so that its columns cannot.
    has_one_value: bool

    @property
    def kind(self) -> str:
        return "scores" if self.scores else "losses"

    def is_named_as_wanted(self, name: str) -> bool:
        return usual.is_score(name) if self.scores else usual.is_loss(name)

    def is_named_as_opposite(self, name: str) -> bool:
        return usual.is_loss(name) if self.scores else usual.is_score(name)


def _is_measure(name: str) -> bool:
    return usual.is_loss(name) or usual.is_score(name)


def _predictions_are_refused(file: _File, names: list[str]) -> list[str]:
    table = file.table
    answer = usual.first_of(usual.PREDICTIONS + usual.PROBABILITIES, names)
    if answer and not any(map(_is_measure, names)):
        raise InputError(
            f"{table.path} holds predictions ({listing(table.columns, 5)}), not {file.kind}. Use "
            f"predictions={table.path}, or name the column to assess with value=."
        )
    return names


def _text_is_no_result(file: _File, names: list[str]) -> list[str]:
    return [name for name in names if not is_text(file.table, name)]


def _answers_are_no_results(file: _File, names: list[str]) -> list[str]:
    answers = usual.BOOKKEEPING + usual.TARGETS + usual.PREDICTIONS + usual.PROBABILITIES
    return [name for name in names if usual.words(name) not in answers]


def _effort_yields_to_results(file: _File, names: list[str]) -> list[str]:
    """A duration or a count is the loss only beside no other result."""
    has_measure = any(map(_is_measure, names))

    def is_effort(name: str) -> bool:
        if has_measure:
            return usual.is_effort(name) or bookkeeping.is_record(name)
        # Among columns that are named after their models, a word such as "time" tells less.
        return usual.is_plain_effort(name)

    results = [n for n in names if not (is_effort(n) or bookkeeping.is_count(file.table, n))]
    return results or names


def _descriptions_yield_to_a_plain_name(file: _File, names: list[str]) -> list[str]:
    """``loss`` names no model, so ``age`` beside it is hardly one. ``baseline_loss`` may be."""
    if not any(usual.is_plain(name) and file.is_named_as_wanted(name) for name in names):
        return names
    return [name for name in names if _is_measure(name)]


def _the_opposite_kind_is_left_out(file: _File, names: list[str]) -> list[str]:
    """Scores are no losses, nor the other way round. With nothing else, the key is wrong."""
    opposite = [name for name in names if file.is_named_as_opposite(name)]
    if opposite and not any(map(file.is_named_as_wanted, names)):
        other, better = ("losses", "lower") if file.scores else ("scores", "higher")
        raise InputError(
            f"{file.table.path}: {listing(opposite, 5)} look(s) like {other}, where {better} is "
            f"better. Use {other}= in place of {file.kind}=. If they are {file.kind} after all, "
            f"name them with 'columns=[{','.join(opposite[:5])}]'."
        )
    return [name for name in names if name not in opposite]


def _one_model_has_one_value(file: _File, names: list[str]) -> list[str]:
    if len(names) < 2 or not file.has_one_value:
        return names
    likely = [name for name in names if file.is_named_as_wanted(name)]
    if len(likely) != 1:
        raise InputError(
            f"{file.table.path} has several columns that could be assessed: "
            f"{listing(likely or names)}. Choose one with value=."
        )
    return likely


#: In this order, each rule narrows the columns down, or refuses the file.
_RULES = (
    _predictions_are_refused,
    _text_is_no_result,
    _answers_are_no_results,
    _effort_yields_to_results,
    _descriptions_yield_to_a_plain_name,
    _the_opposite_kind_is_left_out,
    _one_model_has_one_value,
)


def choose_values(table: Table, names: list[str], scores: bool, has_one_value: bool) -> list[str]:
    """Those to assess among ``names``, the columns that have no other role."""
    file = _File(table, scores, has_one_value)
    for rule in _RULES:
        names = rule(file, names)
    if not names:
        raise InputError(
            f"{table.path} has no column of {file.kind} among {listing(table.columns)}."
        )
    return names
