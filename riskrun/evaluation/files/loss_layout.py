"""The role of each column in a file of losses or scores."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import Table, name_key
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning, bookkeeping, settings
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.loss_values import choose_values, is_text
from riskrun.evaluation.files.matching import DESCRIBED_BY, POOLED, has_repeats, named_columns
from riskrun.evaluation.loss_table import check_model_count
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

_CLASS_NAMES = ("label", "labels", "class", "target", "y", "y true", "true label")
FEW_QUESTIONS = 10


@dataclass
class Layout:
    """Columns by their role. ``described`` has those that fill a field of ``Examples``."""

    values: list[str] = field(default_factory=list)
    model: str | None = None
    id: str | None = None
    task: str | None = None
    filter: str | None = None
    classes: str | None = None
    #: Columns such as a temperature, each of whose values makes another model.
    settings: list[str] = field(default_factory=list)
    described: dict[str, list[str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    doubts: list[DataWarning | None] = field(default_factory=list)

    def roles(self) -> str:
        """The columns beside the values, as in ``; model: arch; id: example``."""
        roles = {"model": self.model, "settings": listing(self.settings), "id": self.id}
        roles |= {"task": self.task, "filter": self.filter, "class": self.classes}
        roles |= {DESCRIBED_BY[name]: listing(columns) for name, columns in self.described.items()}
        return "".join(f"; {role}: {column}" for role, column in roles.items() if column)

    def __str__(self) -> str:
        return listing(self.values, 6) + self.roles()


def _is_discrete(table: Table, name: str) -> bool:
    values = table.numbers(name).values
    return is_text(table, name) or bool((values == values.round()).all())


def is_id(table: Table, name: str) -> bool:
    """A column that tells examples apart. A text column with numbers in it is a damaged model."""
    if not _is_discrete(table, name) or (len(table.columns) == 1 and name_key(name) != "id"):
        return False
    is_first, key = name == next(iter(table.columns)), name_key(name)
    if usual.is_id(name) or key.startswith("unnamed: 0"):
        return True
    if key.startswith("unnamed") and is_first:
        return True
    if usual.is_loss(name) or usual.is_score(name) or usual.is_effort(name):
        return False
    distinct = len(set(table.columns[name].tolist())) == len(table)
    if is_text(table, name):
        return distinct
    # Whole-number losses repeat, unless the other models' are whole numbers too.
    rising = is_first and (np.diff(table.numbers(name).values) > 0).all()
    unlike = distinct and not all(_is_discrete(table, other) for other in table.columns)
    return bool(len(table) >= 20 and (rising or unlike)) or table.looks_like_id(name)


class _Decision:
    """Gives each column one role at most: first those that keys name, then the usual names."""

    def __init__(self, table: Table, keys: LossFileKeys, alone: bool) -> None:
        self.table, self.keys, self.alone = table, keys, alone
        self.layout, self.free = Layout(), list(table.columns)

    def _take(self, name: str | None, asker: str = "") -> str | None:
        column = None if name is None else self.table.find(name, asker)
        self.free = [other for other in self.free if other != column]
        return column

    def _varies(self, name: str, over: int = 1) -> bool:
        return len(set(self.table.columns[name].tolist())) > over

    def _text_named(self, names: tuple[str, ...]) -> str | None:
        name = usual.first_of(names, self.free)
        # The filter "none" reads as a missing value, so this asks only for few numbers.
        is_wordy = name is not None and np.isfinite(self.table.numbers(name).values).mean() < 0.5
        return name if is_wordy else None

    def _numbered(self) -> str | None:
        """A column of models' numbers. Beside a plain "loss", it is no model's losses."""
        name = usual.first_of(usual.MODELS, self.free)
        is_long = self.layout.values or any(map(usual.is_plain, self.free))
        return name if name and is_long and _is_discrete(self.table, name) else None

    def _values_by_keys(self) -> None:
        keys = self.keys
        asker, named = ("value", [keys.value]) if keys.value else ("columns", keys.columns or [])
        self.layout.values = [*dict.fromkeys(str(self._take(name, asker)) for name in named)]

    def _by_keys(self) -> None:
        keys, layout = self.keys, self.layout
        for name in keys.drop or []:
            self._take(name, "drop")
        layout.task = usual.first_of(usual.TASKS, self.free)
        if layout.task is not None and not _is_discrete(self.table, layout.task):
            layout.task = None
        layout.model, layout.id = self._take(keys.model, "model"), self._take(keys.id, "id")
        if layout.task not in self.free:
            layout.task = None
        for role, key in DESCRIBED_BY.items():
            if names := named_columns(keys, role):
                layout.described[role] = names
                for name in names:
                    self._take(name if self.table.match(name) else None, key)

    def _by_names(self) -> None:
        table, layout = self.table, self.layout
        self._take(layout.task)
        if layout.model is None and (name := self._text_named(usual.MODELS) or self._numbered()):
            self._take(name)
            # A file for each model is named after the file, whatever else it calls the model.
            if self.alone or self._varies(name):
                layout.model = name
        layout.filter = self._take(name := self._text_named(("filter", "metric")))
        metrics = pd.unique(table.cells(name)) if name and name_key(name) == "metric" else []
        if len(metrics) > 1 and self.keys.filter is None:
            raise InputError(
                f"{table.path} has several metrics: {listing(metrics)}. Choose one, as with "
                f"filter={metrics[0]}."
            )
        if self.keys.filter is not None and layout.filter is None:
            raise InputError(f"{table.path} has no column filter, which filter= would choose from.")
        name = self._text_named(("dataset",))
        name = usual.first_of(["group"], self.free) or (
            name if name and self._varies(name) else None
        )
        if "groups" not in layout.described and name:
            layout.described["groups"] = [str(self._take(name))]
        name = usual.first_of(_CLASS_NAMES, self.free)
        layout.classes = self._take(name if name and _is_discrete(table, name) else None)

    def _sections(self) -> list[str]:
        """The columns within whose values the examples start again."""
        layout = self.layout
        return [c for c in (layout.model, *layout.settings, layout.task, layout.filter) if c]

    def _repeats(self, name: str) -> bool:
        frame = pd.DataFrame({c: self.table.columns[c] for c in [*self._sections(), name]})
        return bool(frame.duplicated().any())

    def _ids(self) -> None:
        table, layout = self.table, self.layout
        kept = {name_key(name) for name in self.keys.keep or []}
        ids = [name for name in self.free if name_key(name) not in kept and is_id(table, name)]
        self.free = [name for name in self.free if name not in ids]
        if layout.id is not None:
            layout.left_out += ids
            return
        named = [name for name in ids if not name.startswith("Unnamed") and self._varies(name)]
        # Between files, only a name vouches for an id: free text may be each model's own answer.
        named = [n for n in named if self.alone or usual.is_id(n)]
        unique = [name for name in named if not self._repeats(name)]
        repeated = [
            n for n in named if n not in unique and not usual.OTHER_ID.fullmatch(usual.words(n))
        ]
        repeated += [n for n in named if name_key(n) == "sample id" and not unique]
        if not self.alone:
            unique += [n for n in ids if n == "Unnamed: 0" and not has_repeats(table.columns[n])]
        unique.sort(key=lambda name: not usual.is_id(name))
        layout.id = next(iter(unique + repeated), None)
        if unique and repeated and not layout.described.keys() & {"clusters", "times"}:
            layout.described["clusters"] = repeated[:1]
        used = [layout.id, *layout.described.get("clusters", [])]
        layout.left_out += [n for n in ids if n not in used and not n.startswith("Unnamed")]

    def _questions(self) -> None:
        """Answers to one question are a cluster. A few texts are more likely templates."""
        layout, name = self.layout, usual.first_of(usual.QUESTIONS, self.free)
        if name is None or not _is_discrete(self.table, name):
            return
        if self._varies(name, FEW_QUESTIONS) and self._repeats(name):
            self._take(name)
            if not self.keys.id and not layout.described.keys() & {"clusters", "times"}:
                layout.described["clusters"] = [name]

    def _refuse_long(self) -> None:
        """A column of names that tells apart the rows of each id may well name the models."""
        table, layout = self.table, self.layout
        if layout.model or layout.id is None or self.keys.id or not self._repeats(layout.id):
            return
        for name in (name for name in self.free if is_text(table, name)):
            frame = pd.DataFrame({"id": table.columns[layout.id], "other": table.columns[name]})
            if not frame.duplicated().any() and frame.nunique().prod() == len(frame):
                raise InputError(
                    f"{table.path} is in long format: each {layout.id} has a row for each {name}. "
                    f"If those are the models, set model={name}. To average them, set "
                    f"id={layout.id} and 'drop=[{name}]'."
                )

    def _settings(self) -> None:
        """A column under each of whose values every example has a row holds no results."""
        table, layout = self.table, self.layout
        example = layout.id or next(iter(layout.described.get("clusters", [])), None)
        if example is None or not self._repeats(example):
            return
        # Names that are not averaged over are left to _refuse_long, or stay clusters.
        is_averaged, pooled = self.keys.id is not None and layout.model is None, []
        for name in settings.crossing(table, self.free, [*self._sections(), example]):
            if settings.is_setting(table, name):
                layout.settings.append(str(self._take(name)))
            elif is_averaged or not is_text(table, name):
                pooled.append(str(self._take(name)))
        layout.left_out += pooled
        layout.doubts.append(settings.pooled(table, pooled))
        if layout.settings and layout.id is None and not self._repeats(example):
            layout.id = layout.described.pop("clusters")[0]

    def _blocks(self) -> None:
        """Without ids, a setting with as many rows for each value may still mark models."""
        table, layout = self.table, self.layout
        has_one_result = len(layout.values) == 1 or any(map(usual.is_plain, self.free))
        if layout.id is not None or layout.settings or not has_one_result:
            return
        for name in list(self.free):
            if doubt := settings.pooled_blocks(table, name, layout.model):
                self._take(name)
                layout.doubts.append(doubt)

    def _warn_of_pooling(self) -> None:
        """One column of results, beside names that each have as many rows, may be a long file."""
        layout = self.layout
        if not self.alone or layout.model or layout.id or len(layout.values) > 1:
            return
        for name in (name for name in self.free if is_text(self.table, name)):
            if settings.has_equal_blocks(self.table, name):
                log.warning(POOLED, self.table.path, name, name)
                return

    def _values(self, scores: bool) -> None:
        table, layout = self.table, self.layout
        if layout.values:
            layout.left_out = []
        else:
            one_model = bool(layout.model or layout.settings) or not self.alone
            layout.values = choose_values(table, self.free, scores, one_model)
            layout.left_out += [name for name in self.free if name not in layout.values]
            layout.doubts.append(bookkeeping.are_models(table, layout.values, scores))
            layout.doubts += [
                bookkeeping.marks_for_missing(table.path, name, table.numbers(name).values)
                for name in layout.values
            ]
        check_model_count(len(layout.values))

    def of_table(self, scores: bool) -> Layout:
        self._values_by_keys()
        self._by_keys()
        self._by_names()
        self._ids()
        self._questions()
        self._settings()
        self._refuse_long()
        self._blocks()
        self._values(scores)
        self._warn_of_pooling()
        return self.layout

    def of_log(self, known: Iterable[str], id_: str | None) -> Layout:
        self.free = [name for name in self.free if name not in set(known)]
        self._by_keys()
        self._by_names()
        if self.layout.id is None and id_ not in map(self.table.match, self.keys.drop or []):
            self.layout.id = id_
        return self.layout


def decide_layout(table: Table, keys: LossFileKeys, scores: bool, alone: bool) -> Layout:
    """A file that is ``alone`` may have a column for each model. One of several has one model."""
    return _Decision(table, keys, alone).of_table(scores)


def decide_roles(
    table: Table, keys: LossFileKeys, alone: bool, known: Iterable[str], id_: str | None
) -> Layout:
    """The same without the values, for a log whose reader has the id and the ``known`` columns."""
    return _Decision(table, keys, alone).of_log(known, id_)
