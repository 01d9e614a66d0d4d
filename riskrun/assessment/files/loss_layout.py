"""Which column of a file of losses or scores is what."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from riskrun.assessment.files import column_names as usual
from riskrun.assessment.files.matching import DESCRIBED_BY, POOLED, has_repeats, named_columns
from riskrun.assessment.loss_table import check_model_count
from riskrun.data.reading.reader import Table, name_key
from riskrun.errors import InputError, listing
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
    #: A hash of the example, which the models' files must agree on.
    digest: str | None = None
    #: A column of log-likelihoods, whose negatives are the losses.
    negated: str | None = None
    described: dict[str, list[str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        roles = {"model": self.model, "id": self.id, "task": self.task, "filter": self.filter}
        roles["class"] = self.classes
        roles |= {DESCRIBED_BY[name]: listing(columns) for name, columns in self.described.items()}
        told = "".join(f"; {role}: {column}" for role, column in roles.items() if column)
        return listing((f"minus {v}" if v == self.negated else v for v in self.values), 6) + told


def _is_text(table: Table, name: str) -> bool:
    numbers = table.numbers(name)
    return bool(numbers.words.any()) and np.isfinite(numbers.values).mean() < 0.1


def _is_discrete(table: Table, name: str) -> bool:
    values = table.numbers(name).values
    return _is_text(table, name) or bool((values == values.round()).all())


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
    if _is_text(table, name):
        return distinct
    # Whole-number losses repeat, unless the other models' are whole numbers too.
    rising = is_first and (np.diff(table.numbers(name).values) > 0).all()
    unlike = distinct and not all(_is_discrete(table, other) for other in table.columns)
    return bool(len(table) >= 20 and (rising or unlike)) or table.looks_like_id(name)


class _Decision:
    """Gives each column one role at most: first those that keys name, then the usual names."""

    def __init__(self, table: Table, keys: LossFileKeys, scores: bool, alone: bool) -> None:
        self.table, self.keys, self.scores, self.alone = table, keys, scores, alone
        self.layout, self.free = Layout(), list(table.columns)
        #: The per-example log of a language-model evaluation.
        self.is_log = {"doc_id", "doc_hash"} <= {*self.free} or {"doc_id", "filter"} <= {*self.free}

    def _take(self, name: str | None, asker: str = "") -> str | None:
        column = None if name is None else self.table.find(name, asker)
        self.free = [other for other in self.free if other != column]
        return column

    def _varies(self, name: str, over: int = 1) -> bool:
        return len(set(self.table.columns[name].tolist())) > over

    def _text_named(self, names: tuple[str, ...]) -> str | None:
        name = usual.first_of(names, self.free)
        # The filter "none" reads as a missing value, so this asks only for few numbers.
        is_text = name is not None and np.isfinite(self.table.numbers(name).values).mean() < 0.5
        return name if is_text else None

    def _numbered(self) -> str | None:
        """A column of models' numbers. Beside a plain "loss", it is no model's losses."""
        name = usual.first_of(usual.MODELS, self.free)
        is_long = self.layout.values or any(map(usual.is_plain, self.free))
        return name if name and is_long and _is_discrete(self.table, name) else None

    def _by_keys(self) -> None:
        keys, layout = self.keys, self.layout
        for name in keys.drop or []:
            self._take(name, "drop")
        layout.task = usual.first_of(usual.TASKS, self.free)
        if layout.task is not None and not _is_discrete(self.table, layout.task):
            layout.task = None
        if keys.value and keys.columns:
            raise InputError("Set value= for one column or columns= for several, not both.")
        asker, named = ("value", [keys.value]) if keys.value else ("columns", keys.columns or [])
        layout.values = [*dict.fromkeys(str(self._take(name, asker)) for name in named)]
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
        if self.is_log:
            layout.digest = usual.first_of(["doc hash"], self.free)
            layout.id = layout.id or self._take("doc_id" if "doc_id" in self.free else None)
            self.free = [n for n in self.free if n != "target" and not n.endswith("_hash")]
        name = usual.first_of(_CLASS_NAMES, self.free)
        layout.classes = self._take(name if name and _is_discrete(table, name) else None)

    def _repeats(self, name: str) -> bool:
        within = [self.layout.model, self.layout.task, self.layout.filter, name]
        frame = pd.DataFrame({c: self.table.columns[c] for c in within if c is not None})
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
        for name in (name for name in self.free if _is_text(table, name)):
            frame = pd.DataFrame({"id": table.columns[layout.id], "other": table.columns[name]})
            if not frame.duplicated().any() and frame.nunique().prod() == len(frame):
                raise InputError(
                    f"{table.path} is in long format: each {layout.id} has a row for each {name}. "
                    f"If those are the models, set model={name}. To average them, set "
                    f"id={layout.id}."
                )

    def _refuse_predictions(self) -> None:
        names, table = list(self.table.columns), self.table
        answer = usual.first_of(usual.PREDICTIONS + usual.PROBABILITIES, self.free)
        if answer and not any(usual.is_loss(n) or usual.is_score(n) for n in self.free):
            raise InputError(
                f"{table.path} holds predictions ({listing(names, 5)}), not "
                f"{'scores' if self.scores else 'losses'}. Use predictions={table.path}, or name "
                "the column to assess with value=."
            )

    def _values(self) -> list[str]:
        table = self.table
        self._refuse_predictions()
        answers = usual.BOOKKEEPING + usual.TARGETS + usual.PREDICTIONS + usual.PROBABILITIES
        numeric = [name for name in self.free if not _is_text(table, name)]
        # Among columns that are named after their models, a word such as "time" tells less.
        measures = any(usual.is_loss(name) or usual.is_score(name) for name in numeric)
        is_effort = usual.is_effort if measures else usual.is_plain_effort
        found = [n for n in numeric if usual.words(n) not in answers and not is_effort(n)]
        # Beside no other result, a latency or a length is the loss.
        found = found or [name for name in numeric if usual.is_effort(name)]
        ours, theirs = (
            (usual.is_score, usual.is_loss) if self.scores else (usual.is_loss, usual.is_score)
        )
        opposite = [name for name in found if theirs(name)]
        if opposite and not any(map(ours, found)):
            kind, other, better = (
                ("scores", "losses", "lower") if self.scores else ("losses", "scores", "higher")
            )
            raise InputError(
                f"{table.path}: {listing(opposite, 5)} look(s) like {other}, where {better} is "
                f"better. Use {other}= in place of {kind}=. If they are {kind} after all, name "
                f"them with 'columns=[{','.join(opposite[:5])}]'."
            )
        found = [name for name in found if name not in opposite]
        if self.is_log:  # a log has several measures of one model, the main one first
            return ([name for name in found if ours(name)] or found)[:1]
        if len(found) > 1 and (self.layout.model or not self.alone):
            if len(likely := [name for name in found if ours(name)]) != 1:
                raise InputError(
                    f"{table.path} has several columns that could be assessed: "
                    f"{listing(likely or found)}. Choose one with value=."
                )
            return likely
        plain = [name for name in found if usual.is_plain_loss(name)]
        if plain and (others := [name for name in found if not usual.is_loss(name)]):
            log.warning(
                "%s: beside %s, %s count(s) as losses of other models. If not, set value=%s.",
                *(table.path, plain[0], listing(others, 5), plain[0]),
            )
        return found

    def _warn_of_pooling(self) -> None:
        """One column of results, beside names that each have as many rows, may be a long file."""
        layout = self.layout
        if not self.alone or self.is_log or layout.model or layout.id or len(layout.values) > 1:
            return
        for name in (name for name in self.free if _is_text(self.table, name)):
            sizes = pd.Series(self.table.columns[name]).value_counts()
            if len(sizes) > 1 and 1 < sizes.min() == sizes.max():
                log.warning(POOLED, self.table.path, name, name)
                return

    def decide(self) -> Layout:
        self._by_keys()
        self._by_names()
        self._ids()
        self._questions()
        self._refuse_long()
        layout = self.layout
        if layout.values:
            layout.left_out = []
        else:
            layout.values = self._values()
            layout.left_out += [name for name in self.free if name not in layout.values]
        if not layout.values and self.is_log:
            raise InputError(
                f"{self.table.path} has no number for each example. A metric of the whole task, "
                "such as word_perplexity or mcc, cannot be assessed: leave this file out."
            )
        if not layout.values:
            raise InputError(
                f"{self.table.path} has no column of {'scores' if self.scores else 'losses'} among "
                f"{listing(self.table.columns)}."
            )
        check_model_count(len(layout.values))
        self._warn_of_pooling()
        # Under this name, lm-evaluation-harness logs the log-likelihood.
        if self.is_log and not self.scores and "perplexity" in layout.values:
            is_negative = (self.table.numbers("perplexity").values <= 0).all()
            layout.negated = "perplexity" if is_negative else None
        return layout


def decide_layout(table: Table, keys: LossFileKeys, scores: bool, alone: bool) -> Layout:
    """A file that is ``alone`` may have a column for each model. One of several has one model."""
    return _Decision(table, keys, scores, alone).decide()
