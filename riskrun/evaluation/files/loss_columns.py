"""The role of each column in a file of losses or scores.

Each column gets at most one role. The user's keys claim columns first. Then the usual names claim
the model, the task, the groups and so on, and the ids are found. The losses are chosen among the
columns that remain, and a last set of checks looks for any that is really a duration, a count or
another measure.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.roles import ROLE_KEYS, named_columns
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning, pooling
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.long_frame import has_fractions, has_repeats
from riskrun.evaluation.keys import LossFileKeys
from riskrun.evaluation.loss_table import check_model_count

_CLASS_NAMES = ("label", "labels", "class", "target", "y", "y true", "true label")
#: A column of questions with no more values than this holds templates, and not examples.
_FEW_QUESTIONS = 10
#: The names of what an evaluation counts. ``few_shot`` and ``multi_step`` may be models.
_COUNT = re.compile(
    r"(.+ )?(n|num|number|no of) .+|year|month|day|version|repeat|repetition|replicate|rollout|run"
    r"|((total|max|batch|file|image|input|generation|tool|api) )?"
    r"(steps?|iter|iterations?|retries|attempts?|turns?|calls|size|batch)"
)
#: Other numbers that an evaluation records. Among models' names, however, ``lr`` is a logistic
#: regression.
_RECORDED = re.compile(r"(total )?cost( usd)?|elapsed|top [pk]|lr|learning rate|created( at)?")
#: Words that qualify a duration or a count, or give its unit, and so name no model.
_QUALIFIER = re.compile(
    r"total|working|wall|clock|cpu|gpu|user|system|real|start|end|elapsed|queue|wait|load|fit"
    r"|train|training|eval|inference|predict|generation|prompt|completion|input|output|response"
    r"|answer|question|context|reasoning|cached?|read|write|truncated|padded|first|to|per|n|num"
    r"|number|of|max|min|mean|avg|usage|model|doc|samples|s|sec|in|out|usd|example|taken|spent"
    r"|used|cost|price"
)
#: Numbers that are often written in place of a missing result.
_SENTINELS = (-1, -99, -100, -999, -9999)
#: The names of scores that are never negative.
_PROPORTION = re.compile(r"acc( norm)?|accuracy|correct|exact match|em|f1|passed")


@dataclass
class LossColumns:
    """A table's columns by their roles."""

    #: The losses or scores. Several columns are several models.
    values: list[str] = field(default_factory=list)
    model: str | None = None
    #: Columns such as a temperature, whose values count as separate models.
    settings: list[str] = field(default_factory=list)
    #: The answer filter or the metric, whose values count as separate models.
    filter: str | None = None
    task: str | None = None
    id: str | None = None
    classes: str | None = None
    #: The columns of the examples' ``groups``, ``weights``, ``clusters`` and ``times``.
    described: dict[str, list[str]] = field(default_factory=dict)
    #: The columns that a user might have expected to be assessed.
    left_out: list[str] = field(default_factory=list)
    warnings: list[DataWarning | None] = field(default_factory=list)

    @property
    def of_models(self) -> list[str | None]:
        """The columns that say which model a row is of, or hold its results."""
        return [self.model, self.filter, *self.settings, *self.values]

    def describe(self) -> str:
        """The columns other than the values, as in ``; model: arch; id: example``."""
        roles = {"model": self.model, "settings": listing(self.settings), "id": self.id}
        roles |= {"task": self.task, "filter": self.filter, "class": self.classes}
        roles |= {ROLE_KEYS[role]: listing(names) for role, names in self.described.items()}
        return "".join(f"; {role}: {name}" for role, name in roles.items() if name)


def find_loss_columns(table: Table, keys: LossFileKeys, scores: bool, alone: bool) -> LossColumns:
    """Each column's role. Only a file that is given ``alone`` may have a column for each model."""
    finder = _ColumnFinder(table, keys, alone, table.columns)
    finder.claim_by_keys(with_values=True)
    finder.claim_by_names()
    finder.claim_ids()
    finder.claim_questions()
    finder.claim_crossed()
    finder.claim_values(scores)
    return finder.found


def find_log_columns(
    table: Table,
    keys: LossFileKeys,
    alone: bool,
    known: Sequence[str | None],
    id_column: str | None,
) -> LossColumns:
    """Each column's role in a tool's log, whose reader has found the ids and ``known`` columns."""
    finder = _ColumnFinder(table, keys, alone, [n for n in table.columns if n not in known])
    finder.claim_by_keys(with_values=False)
    finder.claim_by_names()
    if finder.found.id is None and id_column not in map(table.match, keys.drop or []):
        finder.found.id = id_column
    return finder.found


class _ColumnFinder:
    """Moves columns from ``free`` to a role in ``found``, one step at a time."""

    def __init__(self, table: Table, keys: LossFileKeys, alone: bool, free: Iterable[str]) -> None:
        self.table, self.keys, self.alone = table, keys, alone
        self.found, self.free = LossColumns(), list(free)

    def _claim(self, name: str, key: str = "") -> str:
        """Take a column out of ``free``, and return its exact name. ``key`` is what named it."""
        column = self.table.find(name, key)
        self.free = [other for other in self.free if other != column]
        return column

    def _distinct(self, name: str) -> int:
        return len(set(self.table.columns[name].tolist()))

    def _free_discrete(self, names: Sequence[str]) -> str | None:
        """The free column with one of these usual names, if it holds text or whole numbers."""
        name = usual.first_of(names, self.free)
        return name if name and _is_discrete(self.table, name) else None

    def _free_text(self, names: Sequence[str]) -> str | None:
        """Like :meth:`_free_discrete`, for a column with few numbers.

        The filter "none" reads as a missing value.
        """
        name = usual.first_of(names, self.free)
        return name if name and np.isfinite(self.table.numbers(name).values).mean() < 0.5 else None

    def _sections(self) -> list[str]:
        """The columns that divide the file into sections, in each of which the examples repeat."""
        found = self.found
        return [name for name in (found.model, *found.settings, found.task, found.filter) if name]

    def _repeats(self, name: str) -> bool:
        """Whether a value of the column comes twice within a section."""
        frame = pd.DataFrame({c: self.table.columns[c] for c in [*self._sections(), name]})
        return bool(frame.duplicated().any())

    def _set_clusters(self, name: str) -> None:
        """Make the column the clusters, unless the rows' dependence is known already."""
        if not self.found.described.keys() & {"clusters", "times"}:
            self.found.described["clusters"] = [name]

    def claim_by_keys(self, with_values: bool) -> None:
        keys, found = self.keys, self.found
        if with_values:
            key, names = ("value", [keys.value]) if keys.value else ("columns", keys.columns or [])
            found.values = [*dict.fromkeys(self._claim(name, key) for name in names)]
        for name in keys.drop or []:
            self._claim(name, "drop")
        task = self._free_discrete(usual.TASKS)
        found.model = None if keys.model is None else self._claim(keys.model, "model")
        found.id = None if keys.id is None else self._claim(keys.id, "id")
        if task in self.free:  # it stays the task if group= or the like names it too
            found.task = self._claim(task)
        for role in ROLE_KEYS:
            if names := named_columns(keys, role):
                found.described[role] = names
        for name in filter(self.table.match, named_columns(keys)):
            self._claim(name)

    def claim_by_names(self) -> None:
        found = self.found
        if found.model is None and (name := self._model_column()):
            self._claim(name)
            # One model's file among several is named after the file, whatever the column says.
            if self.alone or self._distinct(name) > 1:
                found.model = name
        self._claim_filter()
        dataset = self._free_text(["dataset"])
        dataset = dataset if dataset and self._distinct(dataset) > 1 else None
        group = usual.first_of(["group"], self.free) or dataset
        if group and "groups" not in found.described:
            found.described["groups"] = [self._claim(group)]
        if name := self._free_discrete(_CLASS_NAMES):
            found.classes = self._claim(name)

    def _model_column(self) -> str | None:
        """The column that names the models.

        A numeric column ``model`` holds a model's losses instead, unless there is a plain ``loss``.
        """
        is_long = self.found.values or any(map(usual.is_plain, self.free))
        numbered = self._free_discrete(usual.MODELS) if is_long else None
        return self._free_text(usual.MODELS) or numbered

    def _claim_filter(self) -> None:
        table, is_chosen = self.table, self.keys.filter is not None
        if name := self._free_text(["filter", "metric"]):
            self.found.filter = self._claim(name)
            metrics = pd.unique(table.cells(name)) if name_key(name) == "metric" else []
            if len(metrics) > 1 and not is_chosen:
                raise InputError(
                    f"{table.path} has several metrics: {listing(metrics)}. Choose one, as with "
                    f"filter={metrics[0]}."
                )
        elif is_chosen:
            raise InputError(f"{table.path} has no column filter, which filter= would choose from.")

    def claim_ids(self) -> None:
        """Claim every column of ids.

        One becomes the id, and another that repeats gives the clusters.
        """
        table, found = self.table, self.found
        kept = {name_key(name) for name in self.keys.keep or []}
        ids = [name for name in self.free if name_key(name) not in kept and _is_id(table, name)]
        self.free = [name for name in self.free if name not in ids]
        if found.id is not None:
            found.left_out += ids
            return
        named = [name for name in ids if not name.startswith("Unnamed")]
        # Between files, trust only an id's name: free text may be each model's own answer.
        usable = [n for n in named if self._distinct(n) > 1 and (self.alone or usual.is_id(n))]
        unique = [name for name in usable if not self._repeats(name)]
        repeated = [name for name in usable if name not in unique and not usual.is_other_id(name)]
        repeated += [name for name in usable if name_key(name) == "sample id" and not unique]
        if not self.alone:
            unique += [n for n in ids if n == "Unnamed: 0" and not has_repeats(table.columns[n])]
        unique.sort(key=lambda name: not usual.is_id(name))
        found.id = next(iter(unique + repeated), None)
        if unique and repeated:
            self._set_clusters(repeated[0])
        used = [found.id, *found.described.get("clusters", [])]
        found.left_out += [name for name in named if name not in used]

    def claim_questions(self) -> None:
        """Claim a column of questions, so that several answers to one question form a cluster."""
        name = self._free_discrete(usual.QUESTIONS)
        if name and self._distinct(name) > _FEW_QUESTIONS and self._repeats(name):
            self._claim(name)
            if not self.keys.id:
                self._set_clusters(name)

    def claim_crossed(self) -> None:
        """Claim the columns in which every example has a row for each value."""
        table, found = self.table, self.found
        clusters = (table.find(name, "cluster") for name in found.described.get("clusters", []))
        example = found.id or next(clusters, None)
        if example is None or not self._repeats(example):
            return
        is_averaged, pooled = self.keys.id is not None and found.model is None, []
        for name in pooling.crossed_columns(table, self.free, [*self._sections(), example]):
            if pooling.is_setting(table, name):
                found.settings.append(self._claim(name))
            elif is_averaged or not _is_text(table, name):  # other text may name the models
                pooled.append(self._claim(name))
        found.left_out += pooled
        found.warnings.append(pooling.check_pooled_losses(table, pooled))
        if found.settings and found.id is None and not self._repeats(example):
            found.id = example  # these ids repeated only because of the settings
            del found.described["clusters"]
        if found.id and not (found.model or self.keys.id) and self._repeats(found.id):
            self._refuse_unnamed_model_column(found.id)

    def _refuse_unnamed_model_column(self, id_column: str) -> None:
        """Refuse a file in which each id has exactly one row for each name in some column."""
        table = self.table
        for name in (name for name in self.free if _is_text(table, name)):
            pairs = pd.DataFrame({"id": table.columns[id_column], "name": table.columns[name]})
            if not pairs.duplicated().any() and pairs.nunique().prod() == len(pairs):
                raise InputError(
                    f"{table.path} is in long format: each {id_column} has a row for each {name}. "
                    f"If those are the models, set model={name}. To average them, set "
                    f"id={id_column} and 'drop=[{name}]'."
                )

    def claim_values(self, scores: bool) -> None:
        """Choose the losses. Without ids, also look for a column that may name several models."""
        table, found = self.table, self.found
        has_one_value = len(found.values) == 1 or any(map(usual.is_plain, self.free))
        if has_one_value and found.id is None and not found.settings:
            for name in list(self.free):
                if warning := pooling.check_setting_without_ids(table, name, found.model):
                    self._claim(name)
                    found.warnings.append(warning)
        if found.values:
            found.left_out = []  # the user chose
        else:
            wants_one = bool(found.model or found.settings) or not self.alone
            found.values = _choose_values(table, self.free, scores, wants_one)
            found.left_out += [name for name in self.free if name not in found.values]
            found.warnings.append(check_are_models(table, found.values, scores))
            for name in found.values:
                found.warnings.append(check_sentinel(table, name, table.numbers(name).values))
        check_model_count(len(found.values))
        if self.alone and not (found.model or found.id) and len(found.values) == 1:
            texts = (name for name in self.free if _is_text(table, name))
            if even := next((n for n in texts if pooling.has_equal_counts(table, n)), None):
                pooling.suggest_model_column(table, even)


def _is_text(table: Table, name: str) -> bool:
    """Whether it has words and hardly any numbers. Otherwise its words are damaged cells."""
    numbers = table.numbers(name)
    return bool(numbers.words.any()) and np.isfinite(numbers.values).mean() < 0.1


def _is_discrete(table: Table, name: str) -> bool:
    """Whether the column holds text, or a whole number in every row."""
    values = table.numbers(name).values
    return _is_text(table, name) or bool((values == values.round()).all())


def _is_id(table: Table, name: str) -> bool:
    """Whether the column tells rows apart, by its name or else by its values."""
    is_first, key = name == next(iter(table.columns)), name_key(name)
    if not _is_discrete(table, name) or (len(table.columns) == 1 and key != "id"):
        return False
    if usual.is_id(name) or key.startswith("unnamed" if is_first else "unnamed: 0"):
        return True
    if usual.is_measure(name) or usual.is_usage(name):
        return False
    is_unique = len(set(table.columns[name].tolist())) == len(table)
    if _is_text(table, name):
        return is_unique
    is_rising = is_first and (np.diff(table.numbers(name).values) > 0).all()
    # Distinct whole numbers may be losses only if the other models' are whole numbers too.
    stands_out = is_unique and not all(_is_discrete(table, other) for other in table.columns)
    return bool(len(table) >= 20 and (is_rising or stands_out)) or table.looks_like_id(name)


def _is_count(table: Table, name: str) -> bool:
    """Whether it is named as a count, and holds whole numbers other than just 0 and 1."""
    if usual.is_measure(name) or not _COUNT.fullmatch(usual.words(name)):
        return False
    return not has_fractions(table, name) and set(np.unique(table.numbers(name).values)) != {0, 1}


def _choose_values(table: Table, names: list[str], scores: bool, wants_one: bool) -> list[str]:
    """Narrow the columns that have no other role down to the losses, or the scores."""
    kind, other_kind = ("scores", "losses") if scores else ("losses", "scores")
    is_wanted = usual.is_score if scores else usual.is_loss
    outputs = usual.PREDICTIONS + usual.PROBABILITIES
    if usual.first_of(outputs, names) and not any(map(usual.is_measure, names)):
        raise InputError(
            f"{table.path} holds predictions ({listing(table.columns, 5)}), not {kind}. Use "
            f"predictions={table.path}, or name the column to assess with value=."
        )
    never = usual.BOOKKEEPING + usual.TARGETS + outputs
    names = [n for n in names if not _is_text(table, n) and usual.words(n) not in never]

    # A duration or a count is the loss only if the file has no other result.
    if any(map(usual.is_measure, names)):
        usage = [n for n in names if usual.is_usage(n) or _RECORDED.fullmatch(usual.words(n))]
    else:  # the columns are named after models, so a word such as "time" is weak evidence
        usage = [name for name in names if usual.is_clearly_usage(name)]
    names = [name for name in names if name not in usage and not _is_count(table, name)] or names

    # Beside a plain "loss", a column "age" is unlikely to be a model, but "baseline_loss" may be.
    if any(usual.is_plain(name) and is_wanted(name) for name in names):
        names = [name for name in names if usual.is_measure(name)]

    wanted = [name for name in names if is_wanted(name)]
    opposite = [name for name in names if usual.is_measure(name) and name not in wanted]
    if opposite and not wanted:
        raise InputError(
            f"{table.path}: {listing(opposite, 5)} look(s) like {other_kind}, where "
            f"{'lower' if scores else 'higher'} is better. Use {other_kind}= in place of {kind}=. "
            f"If they are {kind} after all, name them with 'columns=[{','.join(opposite[:5])}]'."
        )
    names = [name for name in names if name not in opposite]
    if not names:
        raise InputError(f"{table.path} has no column of {kind} among {listing(table.columns)}.")
    if wants_one and len(names) > 1 and len(wanted) != 1:
        raise InputError(
            f"{table.path} has several columns that could be assessed: "
            f"{listing(wanted or names)}. Choose one with value=."
        )
    return (wanted or names) if wants_one else names


def check_are_models(table: Table, names: Sequence[str], scores: bool) -> DataWarning | None:
    """Check columns that were taken for models although no key named them."""
    _refuse_only_usage(table, names, scores)
    fractional = [name for name in names if has_fractions(table, name)]
    return (
        _check_beside_plain_name(table, names)
        or _check_large_whole_numbers(table, names, fractional)
        or _check_booleans(table, names, fractional)
    )


def _refuse_only_usage(table: Table, names: Sequence[str], scores: bool) -> None:
    """Refuse durations and sizes as scores, or as several models. One alone may be a loss."""
    counts = [name for name in names if _is_count(table, name)]
    if not all(name in counts or usual.is_usage(name) for name in names):
        return
    generic = [name for name in names if name in counts or _names_no_model(name)]
    if scores and (generic or all(map(usual.is_clearly_usage, names))):
        raise InputError(
            f"{table.path} has no scores: its only numbers are durations or counts, "
            f"{listing(names, 5)}. Name a column with value=, under losses= if less is better."
        )
    if len(generic) > 1:
        raise InputError(
            f"{table.path}: {listing(generic, 5)} are durations or counts of one evaluation, not "
            "models. Choose one with value=. If they are models after all, set "
            f"'columns=[{','.join(names[:5])}{',…' if len(names) > 5 else ''}]'."
        )


def _names_no_model(name: str) -> bool:
    """Whether the name has no model's name in it: true of ``total_time``, not of ``llama_time``."""
    words = usual.words(name).split()
    return all(usual.is_usage(w) or _QUALIFIER.fullmatch(w) or _COUNT.fullmatch(w) for w in words)


def _check_beside_plain_name(table: Table, names: Sequence[str]) -> DataWarning | None:
    """Warn of unlikely models, such as the columns ``mae`` or ``age`` beside a plain ``mse``."""
    plain = next(filter(usual.is_plain, names), None)
    others = [n for n in names if n != plain and (usual.is_plain(n) or not usual.is_measure(n))]
    if plain is None or not others:
        return None
    return DataWarning(
        f"{table.path}: beside {plain}, {listing(others, 5)} count(s) as other models",
        f"If not, set value={plain}. If so, name them all in columns=.",
    )


def _check_large_whole_numbers(
    table: Table, names: Sequence[str], fractional: Sequence[str]
) -> DataWarning | None:
    """Warn of whole numbers that are mostly above the other columns' fractions, as counts are."""
    if len(fractional) in (0, len(names)):
        return None
    largest = max(np.nanmax(table.numbers(name).values) for name in fractional)
    for name in (name for name in names if name not in fractional):
        values = table.numbers(name).values
        if np.isfinite(values).all() and np.median(values) > max(largest, 1):
            return DataWarning(
                f"{table.path}: {name} counts as a model, but holds whole numbers far above the "
                "others' values",
                f"If it is not a model, set 'drop=[{name}]'. If it is, name them all in columns=.",
            )
    return None


def _check_booleans(
    table: Table, names: Sequence[str], fractional: Sequence[str]
) -> DataWarning | None:
    """Warn of True/False columns beside fractional ones, since all models must share a metric."""
    boolean = [name for name in names if table.is_boolean(name)]
    if not (boolean and fractional):
        return None
    fewer = fractional if len(fractional) < len(boolean) else boolean
    return DataWarning(
        f"{table.path}: {listing(boolean, 5)} hold(s) True and False, and {listing(fractional, 5)} "
        "fractions, yet all count as models",
        f"Leave out any non-model, as with 'drop=[{fewer[0]}]', or name them all in columns=.",
    )


def check_sentinel(table: Table, name: str, values: np.ndarray) -> DataWarning | None:
    """Warn if the only negative number is one such as −1, which a judge leaves when it fails."""
    negative = np.unique(values[values < 0])
    if len(negative) != 1 or negative[0] not in _SENTINELS:
        return None
    if not len(others := np.unique(values[values >= 0])):
        return None
    # -1 may be a real result on a scale such as -1, 0, 1, but never for a proportion.
    is_scale = len(others) < 3 or (others[0] == 0 and (others == others.round()).all())
    if negative[0] == -1 and is_scale and not _PROPORTION.fullmatch(usual.words(name)):
        return None
    return DataWarning(
        f"{table.path}: {name} has {negative[0]:g} in {(values < 0).sum():,} row(s) and no other "
        "negative number, so that may mark a missing result",
        "Remove those examples. If it is a result like the others, name the columns to assess "
        "with value= or columns=.",
    )
