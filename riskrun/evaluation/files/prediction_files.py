"""Reading predictions, alone or on the examples of other models."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from riskrun.data.columns.roles import is_order
from riskrun.data.described import Metadata, Part
from riskrun.data.reading.frames import as_table
from riskrun.data.reading.reader import Table
from riskrun.errors import InputError
from riskrun.evaluation.checks import DataWarning, warn_of
from riskrun.evaluation.checks.classifiers import ClassifierChecks, spelled_alike
from riskrun.evaluation.checks.examples import appended, unlabelled
from riskrun.evaluation.checks.skill import no_better_than_constant
from riskrun.evaluation.checks.stacks import stacked_models
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files import matching
from riskrun.evaluation.files import prediction_targets as targets
from riskrun.evaluation.files.array_files import as_columns
from riskrun.evaluation.files.model_files import (
    announce,
    find_files,
    model_names,
    read_file,
    read_files,
)
from riskrun.evaluation.files.prediction_layout import Sheet, lay_out, names_resamples, unclaimed
from riskrun.evaluation.files.prediction_models import by_model
from riskrun.evaluation.files.prediction_pairs import check_pairs, prefer_shared_ids
from riskrun.evaluation.files.prediction_rows import (
    Beside,
    averaged,
    match_rows,
    repeated_ids,
    warn_of_order,
)
from riskrun.evaluation.loss_table import Examples, LossTable
from riskrun.evaluation.scoring.answers import classify
from riskrun.evaluation.scoring.labels import stated_classes
from riskrun.evaluation.scoring.predictions import AnyLoss, Predictions, is_auto
from riskrun.keys.assessment import PredictionKeys
from riskrun.progress import log
from riskrun.training.decisions import DECISION_LOSSES


def table_of(name: str, rows: Any, role: str = "prediction") -> Table:
    """Predictions or targets in memory: a frame, a dict of columns, or an array."""
    is_table = hasattr(rows, "columns") or isinstance(rows, Mapping)
    return replace(as_table(rows if is_table else as_columns(role, rows)), path=name)


@dataclass(kw_only=True)
class PredictionFiles(PredictionKeys):
    """Which columns of ``predictions`` and ``truth`` are what. By default, the names tell."""

    def _for_reader(self) -> "PredictionFiles":
        """The reader takes any word in a key for a column's name, and a class is none."""
        return replace(self, classes=None)

    def tables(self) -> dict[str, Table]:
        paths = find_files(self.predictions, "predictions", self.truth) if self.predictions else []
        names = model_names(paths) if paths else []
        return dict(zip(names, read_files(paths, self._for_reader()), strict=True))

    def truth_table(self) -> Table | None:
        return read_file(self.truth, self._for_reader()) if self.truth else None

    def load(
        self,
        loss: AnyLoss = "auto",
        beside: Beside | None = None,
        tables: Mapping[str, Table] | None = None,
        truth: Table | None = None,
        classifies: bool | None = None,
        by_order: bool = False,
    ) -> Predictions:
        """The checked predictions and their examples. Nothing is scored.

        ``loss`` only tells whether classes or values are wanted, and whether probabilities matter.
        ``tables`` and ``truth`` stand in for the files. ``by_order`` vouches for their rows' order,
        and that predictions and probabilities belong together, as a fitted model's do.
        """
        tables = by_model(self.tables() if tables is None else tables, self)
        truth = self.truth_table() if truth is None else truth
        reading = _Reading(self, beside, *self._lay_out(tables, truth, beside))
        found = reading.pair_rows()
        if not by_order:
            warn_of_order(reading.sheets, beside)
        classifies = reading.has_classes(loss, classifies)
        found.examples = targets.with_targets(
            found.examples, reading.sheets, classifies, beside.name if beside else ""
        )
        if tables and classifies:
            reading.read_classes(found, not (by_order or _needs_only_classes(loss)))
        else:
            reading.read_values(found)
        found.examples = reading.with_inputs(found.examples)
        announce({} if by_order else reading.decided())
        found.uncertified_reason = reading.heed(found)
        return found

    def read(
        self, loss: AnyLoss = "auto", *sources: Any, prefers_errors: bool = False, **options: Any
    ) -> tuple[LossTable | None, Examples]:
        """The losses of what :meth:`load` finds, if it finds any model, and the examples."""
        found = self.load(loss, *sources, **options)
        if not found.models:
            return None, found.examples
        counts_errors = prefers_errors and is_auto(loss) and found.classes is not None
        table = found.score("zero_one" if counts_errors else loss)
        if is_auto(loss):
            kind = "values" if found.classes is None else "classes"
            told = "These are taken for %s, so the loss is %s. loss= overrules this."
            log.info(told, kind, table.loss)
        if found.averaged_by is not None:
            table = averaged(table, found.examples, found.averaged_by)
        return table, found.examples

    def _lay_out(
        self, tables: Mapping[str, Table], truth: Table | None, beside: Beside | None
    ) -> tuple[dict[str, Sheet], list[Sheet]]:
        """The models' sheets, and that of the truth if there is one."""
        has_truth = truth is not None or beside is not None
        models = {name: lay_out(table, self, True, has_truth) for name, table in tables.items()}
        has_targets = beside is not None or any(sheet.target for sheet in models.values())
        if truth is None:
            key = []
        elif beside is not None and beside.own_table:
            key = [Sheet(truth)]
        else:
            key = [lay_out(truth, self, False, has_targets)]
            if not has_targets:
                key[0].target = key[0].target or _column_of_submissions(truth, models.values())
        every = [*key, *models.values()]
        for name in ("target", "prediction", "probability", "id"):
            given = getattr(self, name)
            if given is not None and not any(sheet.table.match(given) for sheet in every):
                every[0 if name in ("target", "id") else -1].table.find(given, name)
        return models, key


def _column_of_submissions(truth: Table, sheets: Iterable[Sheet]) -> str | None:
    """A competition's submissions name their predictions as its solution names the targets."""
    names = {sheet.prediction for sheet in sheets}
    name = names.pop() if len(names) == 1 else None
    return None if name is None or usual.first_of(usual.PREDICTIONS, [name]) else truth.match(name)


def _needs_only_classes(loss: AnyLoss) -> bool:
    name = loss if isinstance(loss, str) else getattr(loss, "name", None)
    return name in ("zero_one", *DECISION_LOSSES)


@dataclass
class _Reading:
    """The steps of :meth:`PredictionFiles.load`, and the doubts that they raise."""

    keys: PredictionKeys
    beside: Beside | None
    models: dict[str, Sheet]
    key: list[Sheet]
    #: The doubts about all the models, and those about each.
    shared: list[DataWarning | None] = field(default_factory=list)
    own: dict[str, list[DataWarning | None]] = field(default_factory=dict)
    whose: dict[str, str] = field(default_factory=dict)

    @property
    def sheets(self) -> list[Sheet]:
        return [*self.key, *self.models.values()]

    def pair_rows(self) -> Predictions:
        """The examples, as the files describe them, with no targets or models yet."""
        keys = self.keys
        self.own = {name: [self._mixture(sheet)] for name, sheet in self.models.items()}
        if self.beside is None:
            prefer_shared_ids(self.sheets, keys)
        examples = match_rows([*self.models.values()], self.key, self.beside, keys.id is not None)
        self.shared.append(check_pairs(self.sheets, keys, self.beside))
        examples = self._described(examples)
        averages = keys.id is not None and matching.has_repeats(examples.ids)
        if not (examples.dependent or averages):
            examples.clusters = self._repeats()
        tables = [(sheet.table, sheet.rows) for sheet in self.sheets]
        return Predictions(examples, tables=tables, averaged_by=keys.id if averages else None)

    def _mixture(self, sheet: Sheet) -> DataWarning | None:
        others = unclaimed(sheet.table, self.keys, sheet.target, *sheet.answers)
        others = [name for name in others if not names_resamples(sheet.table, name)]
        doubt = stacked_models(sheet.table, others, sheet.ids, sheet.target)
        is_explained = self.keys.drop or self.keys.cluster or sheet.ids
        if doubt or is_explained or sheet.target is None:
            return doubt
        return appended(sheet.source, sheet.table.columns[sheet.target], "targets")

    def _described(self, examples: Examples) -> Examples:
        """With the columns that keys name, from the first table that has them."""
        found: dict[str, Any] = {}
        for role in matching.DESCRIBED_BY:
            names = matching.named_columns(self.keys, role)
            if role == "groups" and not names and examples.groups is None:
                names = ["group"] if any(s.table.match("group") for s in self.sheets) else []
                names = [name for name in names if name not in (self.keys.drop or [])]
            if not names:
                continue
            having = [s for s in self.sheets if all(s.table.match(name) for name in names)]
            sheet = next(iter(having or self.sheets), None)
            if sheet is None or (role == "times" and is_order(sheet.table, names[0])):
                found[role] = np.arange(len(examples.ids), dtype=np.float64)
            else:
                values = matching.read_description(sheet.table, role, names, self.keys)
                found[role] = values[sheet.rows]
        return replace(examples, **found)

    def _repeats(self) -> np.ndarray | None:
        """Ids that repeat, as clusters."""
        if (repeated := repeated_ids(self.sheets)) is None:
            return None
        name, ids = repeated
        if not any(any(doubts) for doubts in self.own.values()):  # a mixture has other advice
            log.warning(
                "Ids repeat in %s. Rows with one id are not independent, so they are resampled "
                "together, with no guarantee. id=%s averages them. If they are independent, set "
                "'drop=[%s]'.",
                name,
                name,
                name,
            )
        return ids

    def has_classes(self, loss: AnyLoss, known: bool | None) -> bool:
        """As the other models, the caller, the loss or a key say. Else as the numbers suggest."""
        if self.beside is not None:
            known = self.beside.task.classes is not None
        elif known is None:
            known = targets.needs_classes(loss)
        if self.keys.classes is not None:
            if known is False:
                raise InputError("classes= is for a classifier, and this is a regression. Omit it.")
            return True
        if known is None:
            known, doubt = targets.guess_classes(self.sheets)
            self.shared.append(doubt)
        return known

    def read_values(self, found: Predictions) -> None:
        for name, sheet in self.models.items():
            if (column := sheet.prediction or sheet.probability) is None:
                raise InputError(f"{sheet.source} has probabilities, and this loss needs values.")
            found.values[name] = sheet.numbers(column)

    def read_classes(self, found: Predictions, checks_probabilities: bool) -> None:
        truth, stated = found.examples.classes, stated_classes(self.keys.classes)
        assert truth is not None
        known = self.beside.task.classes if self.beside else None
        if stated is not None:
            truth, stated = targets.as_stated(truth, stated, may_count=not known)
            found.examples.classes = truth
            known = known and [*dict.fromkeys([*known, *stated])]
        classes = found.classes = targets.classes_of(truth, known or stated or [])
        self.shared.append(spelled_alike(classes))
        for name, sheet in self.models.items():
            sheet.settle_lone(classes)
            answers = found.classified[name] = classify(sheet.outputs(), classes, stated)
            self.whose[sheet.source] = answers.whose
            checks = ClassifierChecks(answers, truth, classes, stated)
            self.own[name] += checks.doubts(checks_probabilities)
            answers.is_doubted = not checks.probabilities_hold()
        answered = found.classified.values()
        if not (stated or known or any(set(classes) <= set(own.chances) for own in answered)):
            self.shared.append(unlabelled(truth, [own.labels for own in answered]))

    def with_inputs(self, examples: Examples) -> Examples:
        """Any column describes the examples, unless it holds targets, answers or ids."""
        is_runs_own = self.beside is not None and self.beside.own_table
        parts = []
        for sheet in self.models.values() if is_runs_own else self.sheets:
            own_id = sheet.id if sheet.id and usual.is_id(sheet.id) else None  # or it is a text
            roles = [sheet.target, own_id, *sheet.answers, *(self.keys.drop or [])]
            parts.append(Part.of(sheet.table, roles, rows=sheet.rows))
        described = Metadata.by(*parts)
        if examples.described is not None:
            described = examples.described.beside(described)
        return replace(examples, described=described)

    def decided(self) -> dict[str, str]:
        return {s.source: s.describe(self.whose.get(s.source, "")) for s in self.sheets}

    def heed(self, found: Predictions) -> dict[str, str]:
        """Warn of the doubts. Returns why each model that can get no guarantee gets none."""
        for_all, reasons, truth = warn_of(self.shared), {}, found.examples.truth
        for name, sheet in self.models.items():
            doubts = self.own[name]
            if self.beside and self.beside.is_run and truth is not None and not any(doubts):
                answers = found.classified[name] if found.classes else found.values[name]
                doubts.append(no_better_than_constant(sheet.source, answers, truth))
            marked = [sheet, *([] if self.beside else self.key)]
            fitted = [matching.fitted_rows(s.table, self.keys, s.rows) for s in marked]
            if reason := next(filter(None, [for_all, warn_of(doubts), *fitted]), None):
                reasons[name] = reason
        return reasons
