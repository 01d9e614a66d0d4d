"""From files of predictions to a :class:`PredictionSet`, and from that to a ``LossTable``.

:class:`PredictionFiles` is the entry point. Each model's table, and the table of the truth, enters
the long frame with its ids and is matched as a file of losses is. The predictions themselves are
read only after that, because the matched rows decide whether they are classes or values.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.tables.roles import ROLE_KEYS, check_targets, is_order, named_columns, read_role
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning, classifiers, log_warnings, pooling
from riskrun.evaluation.checks.copies import find_copies
from riskrun.evaluation.checks.pairing import (
    ExampleColumns,
    check_same_examples,
    describe_difference,
    find_reordered_key,
)
from riskrun.evaluation.classes import (
    MIN_PROBABILITY,
    RANGE_TOLERANCE,
    ClassPredictions,
    as_number,
    as_positions,
    check_covered,
    follow_order,
    merge_unicode_forms,
    resolve_classes,
    respell,
    sorted_classes,
    stated_classes,
)
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.finding import (
    find_files,
    log_per_file,
    model_names,
    read_each,
    read_file,
)
from riskrun.evaluation.files.long_frame import (
    DifferentExamples,
    ModelRows,
    Repeats,
    Source,
    check_agreement,
    common_examples,
    has_repeats,
    read_folds,
    read_ids,
    training_rows_reason,
    warn_of_repeated_ids,
)
from riskrun.evaluation.files.prediction_columns import (
    PredictionTable,
    find_prediction_columns,
    free_columns,
    names_resamples,
    split_by_model,
)
from riskrun.evaluation.files.reference import Reference, check_provenance, without_extra_rows
from riskrun.evaluation.keys import PredictionKeys
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.new_data import NO_CLUSTERS
from riskrun.evaluation.predictions import AnyLoss, Predictions, is_auto
from riskrun.progress import log
from riskrun.training.losses import DECISION_LOSSES, DecisionLoss, Loss, resolve_loss


@dataclass
class PredictionSet:
    """Several models' checked predictions, in the order of the ``examples``."""

    #: The examples, with their targets and any groups, weights, clusters and times.
    examples: Examples
    #: The classes in their order, or None for a regression.
    classes: list[str] | None = None
    #: The user's key ``classes``, which costs and the positive class go by.
    stated: list[str] | None = None
    #: The models: in ``classified`` if there are classes, and otherwise in ``values``.
    classified: dict[str, ClassPredictions] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: By model: why it gets no interval, as after a failed check.
    uncertified_reason: dict[str, str] = field(default_factory=dict)
    #: The tables that were read, the truth first, each with its row for every example.
    tables: list[tuple[Table, np.ndarray]] = field(default_factory=list)
    #: The column of ids, if rows that share one are repeats whose losses are to be averaged.
    averaged_by: str | None = None

    @property
    def models(self) -> list[str]:
        return [*self.classified, *self.values]

    def score(self, loss: AnyLoss, prefers_errors: bool = False) -> LossTable:
        """Each example's loss.

        A classifier's ``auto`` is ``zero_one`` if the caller ``prefers_errors``, or unless every
        class has a probability.
        """
        is_open, models = is_auto(loss), self.classified.values()
        if is_open and any(prefers_errors or not model.complete for model in models):
            loss = "zero_one"
        loss, positive = follow_order(loss, self.classes, self.stated)
        loss, columns, caveats = resolve_loss(loss, Task([], self.classes)), {}, []
        for name in self.models:
            column = columns[name] = self._predictions(name, loss).score(loss)
            column.examples = self.examples
            column.uncertified_reason = self.uncertified_reason.get(name)
            if (model := self.classified.get(name)) is None:
                continue
            column.predictions = model.labels  # spelled as the targets are
            column.confidence = None if model.is_suspect else model.confidence
            if loss.bound is None and (count := model.count_impossible(self.examples)):
                caveats.append(
                    f"{name} gives {count:,} true class(es) a probability of 0, taken as "
                    f"{MIN_PROBABILITY:g}."
                )
        table = LossTable(columns, loss.bound, caveats=caveats, loss=loss.name, positive=positive)
        if is_open:
            kind = "values" if self.classes is None else "classes"
            message = "These are read as %s, so the loss is %s. loss= overrules this."
            log.info(message, kind, loss.name)
        return _averaged(table, self.examples, self.averaged_by) if self.averaged_by else table

    def _predictions(self, name: str, loss: Loss) -> Predictions:
        """One model's, with what the ``loss`` needs. It may know classes that the targets lack."""
        if self.classes is None:
            values = torch.from_numpy(self.values[name])
            examples = replace(self.examples, targets=self.examples.targets.cpu().double())
            return Predictions.from_outputs(Task([]), examples, values)
        model = self.classified[name]
        model = model if loss.of_decisions is None else replace(model, probabilities={})
        classes = dict.fromkeys([*self.classes, *model.probabilities, *np.unique(model.labels)])
        return model.on(self.examples, Task([], [*classes]), source=model.source)


@dataclass(kw_only=True)
class PredictionFiles(PredictionKeys):
    """The keys of ``predictions`` and ``truth``, and the reading of the files that they name."""

    def _read_file(self, path: Path) -> Table:
        # The table reader treats every word in the keys as a column's name, so hide the classes
        # from it.
        return read_file(path, replace(self, classes=None))

    def tables(self) -> dict[str, Table]:
        """The files of ``predictions``, by the models that are named after them."""
        if not self.predictions:
            return {}
        paths = find_files(self.predictions, "predictions", self.truth)
        return dict(zip(model_names(paths), read_each(paths, self._read_file), strict=True))

    def truth_table(self) -> Table | None:
        return self._read_file(self.truth) if self.truth else None

    def load(
        self,
        loss: AnyLoss = "auto",
        reference: Reference | None = None,
        tables: Mapping[str, Table] | None = None,
        truth: Table | None = None,
        classifies: bool | None = None,
        by_order: bool = False,
    ) -> PredictionSet:
        """Read, match and check the predictions, without computing any loss.

        ``loss`` only tells whether classes or values are wanted, and whether probabilities matter.
        ``reference`` has examples to match the rows to. ``tables`` and ``truth`` replace the files.
        ``classifies`` is the task, if the caller knows it. ``by_order`` says that the tables were
        just computed from fitted models, so that their rows and columns are known to be right.
        """
        tables = split_by_model(self.tables() if tables is None else tables, self)
        labelled = truth = self.truth_table() if truth is None else truth
        if truth is None and reference and any("row" in x.columns for x in tables.values()):
            labelled = reference.table()
        if labelled is not None:
            tables = {name: without_extra_rows(x, labelled) for name, x in tables.items()}
        reader = _Reader(self, reference, tables, truth)
        result = reader.match_rows()
        classifies = reader.is_classification(loss, classifies)
        result.examples = reader.with_targets(result.examples, classifies)
        if tables and classifies:
            name = loss if isinstance(loss, str) else getattr(loss, "name", None)
            reader.read_classes(result, not (by_order or name in ("zero_one", *DECISION_LOSSES)))
        else:
            reader.read_values(result)
        reader.cluster_copies(result)
        if tables and result.examples.folds is None:
            result.examples.folds = read_folds(*result.tables[-1], self)
        if not by_order:
            reader.log_decisions(result)
        result.uncertified_reason = reader.log_warnings(result, checks_order=not by_order)
        return result


def _averaged(table: LossTable, examples: Examples, id_column: str) -> LossTable:
    """The table with a row for each id, which has the mean of its losses."""
    constant = {"target": examples.truth, "group": examples.groups, "weight": examples.weights}
    repeats = Repeats(examples.ids, constant | {"cluster": examples.clusters}, id_column)
    kept = examples.take(repeats.first)
    columns = {
        name: ModelLosses(
            repeats.mean(c.losses), kept, c.accuracy, uncertified_reason=c.uncertified_reason
        )
        for name, c in table.columns.items()
    }
    caveats, loss = [*table.caveats, Repeats.caveat(id_column)], f"averaged_{table.loss}"
    return replace(table, columns=columns, caveats=caveats, loss=loss, binary=False)


class _Reader:
    """The steps of :meth:`PredictionFiles.load`, in order, and the warnings that they find."""

    def __init__(
        self,
        keys: PredictionKeys,
        reference: Reference | None,
        tables: Mapping[str, Table],
        truth: Table | None,
    ) -> None:
        self.keys, self.reference, self.dropped = keys, reference, keys.drop or []
        has_truth = truth is not None or reference is not None
        self.models = {
            name: find_prediction_columns(table, keys, has_truth=has_truth)
            for name, table in tables.items()
        }
        self.truth = None if truth is None else self._truth_columns(truth)
        #: The truth, if there is a table of it, and then the models.
        self.tables = [*filter(None, [self.truth]), *self.models.values()]
        for key in ("target", "prediction", "probability", "id"):
            name = getattr(keys, key)
            if name is not None and not any(file.table.match(name) for file in self.tables):
                self.tables[0 if key in ("target", "id") else -1].table.find(name, key)  # raises
        #: The warnings about all the models, and those about each.
        self.shared_warnings: list[DataWarning | None] = []
        self.warnings = {name: [self._check_pooling(file)] for name, file in self.models.items()}

    def _truth_columns(self, table: Table) -> PredictionTable:
        if self.reference is not None and self.reference.own_table:
            return PredictionTable(table)
        has_targets = self.reference is not None or any(m.target for m in self.models.values())
        truth = find_prediction_columns(table, self.keys, predicts=False, has_truth=has_targets)
        # A competition's submissions name their predictions as its solution names the targets.
        names = {model.prediction for model in self.models.values()}
        name = names.pop() if len(names) == 1 else None
        if name and not (has_targets or truth.target or usual.first_of(usual.PREDICTIONS, [name])):
            truth.target = table.match(name)
        return truth

    def _check_pooling(
        self, model: PredictionTable, rows: np.ndarray | slice = slice(None)
    ) -> DataWarning | None:
        table, ids, target = model.table, model.id_candidates, model.target
        others = free_columns(table, self.keys, target, *model.output_columns)
        others = [name for name in others if not names_resamples(table, name)]
        warning = pooling.check_pooled_predictions(table, others, ids, target)
        if warning or target is None or ids or self.keys.drop or self.keys.cluster:
            return warning
        return pooling.check_appended(model.source, table.columns[target][rows], "targets")

    def cluster_copies(self, result: PredictionSet) -> None:
        """Make each row and its copies a cluster, unless the examples are told apart otherwise."""
        examples = result.examples
        is_settled = examples.dependent or self.keys.cluster or self.keys.id or self.reference
        if is_settled or examples.truth is None:
            return
        if (copies := find_copies(examples.truth, result.values, result.classified)) is None:
            return
        examples.clusters, first = copies.astype(str), np.unique(copies, return_index=True)[1]
        log.warning(
            f"The {len(copies):,} rows have only {len(first):,} different predictions and targets, "
            "too few for chance. Equal rows are taken for copies, and count as one cluster. "
            f"cluster={NO_CLUSTERS} overrules this."
        )
        if pooling.check_appended("", copies, "rows"):  # the whole file repeats, and counts once
            for name, model in self.models.items():
                if self._check_pooling(model, model.rows[first]) is None:
                    self.warnings[name][0] = None

    # Matching the rows

    def match_rows(self) -> PredictionSet:
        """Set each table's ``rows``. The result has the examples, without targets or models."""
        matched, examples = self._match_tables()
        for model in self.models.values():
            if unused := len(model.table) - len(examples):
                log.info("%s: %s rows of other splits are left out.", model.source, f"{unused:,}")
            if self.truth or self.reference:
                check_provenance(model, self.truth, self.reference, self.dropped)
        self._check_truth_against_reference()
        examples, warning = common_examples(matched, examples)
        warnings = [warning, self._check_against_reference(matched), self._check_same_groups()]
        self.shared_warnings.append(next(filter(None, warnings), None))

        if self.reference and self.reference.own_table:
            matched = matched[1:]  # the examples already have that table's cells
        described = [examples.metadata, *(rows.metadata() for rows in matched)]
        metadata = reduce(Metadata.beside, filter(None, described), Metadata())
        examples = replace(self._with_roles(examples), metadata=metadata)
        averaged_by = self.keys.id if self.keys.id and has_repeats(examples.ids) else None
        if not (examples.dependent or averaged_by):
            examples.clusters = self._repeated_ids()
        tables = [(file.table, file.rows) for file in self.tables]
        return PredictionSet(examples, tables=tables, averaged_by=averaged_by)

    def _match_tables(self) -> tuple[list[ModelRows], Examples]:
        """Each table's rows in the order of the examples, and those examples."""
        if self.reference is not None:
            for model in self.models.values():
                model.id_candidates.sort(key=lambda name: name != "row")
            first, leader, examples = None, self.reference.by_number, self.reference.examples
        else:
            self._find_ids_by_content()
            first = self._leading_table()
            leader = self._model_rows(first, _choose_ids(first))
            examples = leader.examples()
        has_row_numbers = first is None or usual.words(first.id or "") == "row"
        matched = []
        for file in self.tables:
            match = self._match_truth if file is self.truth and has_row_numbers else self._match
            matched.append(rows := leader if file is first else match(file, leader))
            file.rows = rows.frame["row"].to_numpy(copy=True)
        return matched, examples

    def _find_ids_by_content(self) -> None:
        """If no table has ids, use a column that all have and that shows the orders to differ."""
        if len(self.tables) < 2 or any(file.id_candidates for file in self.tables):
            return
        first, *others = (self._model_rows(file, None) for file in self.tables)
        for other in (rows for rows in others if len(rows) == len(first)):
            key = find_reordered_key(first.compared_columns, other.compared_columns)
            if key is not None and all(file.table.match(key.name) for file in self.tables):
                for file in self.tables:
                    file.id_candidates = [str(file.table.match(key.name))]
                return

    def _leading_table(self) -> PredictionTable:
        """The table that gives the examples their order. Also sorts every table's candidate ids."""
        models = list(self.models.values())
        with_ids = [model for model in models if model.id_candidates]
        first, truth = (with_ids or models)[0], self.truth
        # A file without ids is in the order of the truth, or else of the first file that has some.
        is_mixed = 0 < len(with_ids) < len(models)
        if is_mixed and truth and truth.id_candidates and len(truth.table) == len(first.table):
            first = truth
        # Prefer a column that all the tables with ids share, and real ids to row numbers.
        candidates = [file.id_candidates for file in self.tables if file.id_candidates]
        if shared := set(first.id_candidates).intersection(*candidates):
            for names in candidates:
                names.sort(key=lambda name: (name not in shared, name == "row"))
        return first

    def _model_rows(self, file: PredictionTable, ids: np.ndarray | None) -> ModelRows:
        """The table as a part of the long frame."""
        results = [file.target, *file.output_columns, *self.dropped]
        id_column = file.id if file.id and usual.is_id(file.id) else None  # a text is still shown
        metadata = Metadata.by(TableRows.of(file.table, [*results, id_column]))
        source = Source(file.table, [*results, file.id], metadata)
        return ModelRows.of(file.source, source.to_frame({"id": ids}))

    def _match(self, file: PredictionTable, leader: ModelRows) -> ModelRows:
        rows = self._model_rows(file, None if leader.ids is None else _choose_ids(file, leader.ids))
        if self.reference is not None:
            return self.reference.match(rows, file.id, is_named=self.keys.id is not None)
        return rows.matched_to(leader)

    def _match_truth(self, truth: PredictionTable, leader: ModelRows) -> ModelRows:
        """Match the truth to a ``leader`` whose ids are row numbers.

        They are taken as the truth's row numbers, unless its own ids match them.
        """
        numbers = np.arange(1, len(truth.table) + 1).astype(str)
        if not leader.frame["id"].isin(numbers).all():
            return self._match(truth, leader)
        with suppress(InputError):
            if truth.id_candidates:
                return self._match(truth, leader)
        truth.id = "row number"
        return self._model_rows(truth, numbers).take(leader.frame["id"].to_numpy(np.int64) - 1)

    def _check_truth_against_reference(self) -> None:
        """A table of the truth may add columns to a run's examples, but may not replace them."""
        truth, reference = self.truth, self.reference
        if not (truth and reference) or reference.own_table or not (table := reference.table()):
            return
        added = [truth.id, "group", *named_columns(self.keys), *self.dropped]
        given = ExampleColumns.of(truth.table, truth.rows, added)
        if finding := describe_difference(given, ExampleColumns.of(table, reference.rows)):
            raise DifferentExamples(
                f"{finding}, so they are not the same examples, unless drop= should ignore that "
                "column."
            )

    def _check_against_reference(self, matched: Sequence[ModelRows]) -> DataWarning | None:
        """Compare the files' other columns with those of the run's own table."""
        if self.reference is None:
            return None
        given = [rows.compared_columns for rows in matched]
        if not any(file.columns for file in given) or (table := self.reference.table()) is None:
            return None
        own = ExampleColumns.of(table, self.reference.rows)
        return next(filter(None, [check_same_examples(x, own, by_id=True) for x in given]), None)

    def _check_same_groups(self) -> DataWarning | None:
        names = named_columns(self.keys, "groups") or ["group"]
        for name in (name for name in names if name not in self.dropped):
            having = [
                ExampleColumns(file.source, {name: file.table.cells(column)[file.rows]})
                for file in self.tables
                if (column := file.table.match(name))
            ]
            for other in having[1:]:
                if finding := describe_difference(having[0], other):
                    return DataWarning(finding, "Give both the same ids, or the same order.")
        return None

    def _with_roles(self, examples: Examples) -> Examples:
        """Add the groups, weights, clusters and times, each from the first table that has them."""
        named = {role: named_columns(self.keys, role) for role in ROLE_KEYS}
        if self.keys.cluster == NO_CLUSTERS:
            del named["clusters"]
        has_group = any(file.table.match("group") for file in self.tables)
        if has_group and examples.groups is None and "group" not in self.dropped:
            named["groups"] = named["groups"] or ["group"]
        fields: dict[str, Any] = {}
        for role, names in ((role, names) for role, names in named.items() if names):
            having = [file for file in self.tables if all(map(file.table.match, names))]
            file = next(iter(having or self.tables), None)
            if file is None or (role == "times" and is_order(file.table, names[0])):
                fields[role] = np.arange(len(examples), dtype=np.float64)
            else:
                fields[role] = read_role(file.table, role, names, self.keys)[file.rows]
        return replace(examples, **fields)

    def _repeated_ids(self) -> np.ndarray | None:
        """The first column of ids in which some repeat."""
        for file in self.tables:
            # A table of the truth may be the whole dataset, with ids of every kind.
            for name in (n for n in file.id_candidates if file.output_columns or n == file.id):
                if has_repeats(ids := file.table.cells(name)[file.rows]):
                    # A warning of pooled models gives other advice.
                    if not any(map(any, self.warnings.values())):
                        warn_of_repeated_ids(ids, name)
                    return ids.astype(str)
        return None

    def _is_unconfirmed(self, model: PredictionTable) -> bool:
        """Whether its targets come from elsewhere, by its rows' order or by a run's row numbers."""
        if model.target is not None:
            return False
        if self.reference is not None:
            return model.id is None or (
                self.reference.is_run and usual.words(model.id) in ("row", "id")
            )
        has_files = any(isinstance(file.table.path, Path) for file in self.tables)
        return has_files and not all(
            file.id for file in self.tables if file is model or file.target
        )

    # The targets

    def is_classification(self, loss: AnyLoss, known: bool | None) -> bool:
        """Whether the targets are classes.

        The reference, the caller, the loss or ``classes`` decides, and otherwise it is guessed.
        """
        if self.reference is not None:
            known = self.reference.task.classes is not None
        elif known is None:
            known = _needs_classes(loss)
        if self.keys.classes is not None:
            if known is False:
                raise InputError("classes= is for a classifier, and this is a regression. Omit it.")
            return True
        if known is None:
            known, warning = _guess_classification(self.tables)
            self.shared_warnings.append(warning)
        return known

    def with_targets(self, examples: Examples, classifies: bool) -> Examples:
        """Add the targets, on which every source that has them must agree."""
        truth, first = examples.truth, self.reference.name if self.reference else ""
        for file in self.tables:
            if file.target is None:
                continue
            own = file.labels(file.target) if classifies else file.numbers(file.target)
            if truth is None:
                if not classifies and isinstance(file.table.path, Path):
                    check_targets(file.table, file.target, file.rows, may_lack=False)
                truth = merge_unicode_forms(own, file.source) if classifies else own
                first = file.source
                continue
            if classifies:
                differ = _respell_targets(own, file.source, sorted_classes(truth), first) != truth
            else:  # a file may have rounded them
                differ = ~np.isclose(own, truth, rtol=1e-6, atol=1e-3 * truth.std())
            check_agreement(differ, "target", examples.ids, file.source, first)
        if truth is None and self.models:
            raise InputError(
                f"{self.tables[0].source} has no column of targets by a usual name, among "
                f"{listing(self.tables[0].table.columns)}. Name it with target=, or give a table "
                "that has it with truth=FILE."
            )
        if truth is None or examples.truth is not None:
            return examples
        if classifies:
            return replace(examples, classes=truth)
        return replace(examples, targets=torch.from_numpy(truth))

    # The predictions

    def read_values(self, result: PredictionSet) -> None:
        for name, model in self.models.items():
            if (column := model.prediction or model.probability) is None:
                raise InputError(f"{model.source} has probabilities, and this loss needs values.")
            result.values[name] = model.numbers(column)

    def read_classes(self, result: PredictionSet, uses_probabilities: bool) -> None:
        truth, stated = result.examples.classes, stated_classes(self.keys.classes)
        assert truth is not None
        known = self.reference.task.classes if self.reference else None
        if stated is not None:
            truth, stated = _apply_stated_classes(truth, stated, may_be_positions=not known)
            result.examples.classes, result.stated = truth, stated
            known = known and [*dict.fromkeys([*known, *stated])]
        classes = result.classes = _classes_of(truth, known or stated or [])
        self.shared_warnings.append(classifiers.check_similar_classes(classes))
        for name, model in self.models.items():
            model.reassign_if_binary(classes)
            predicted = result.classified[name] = resolve_classes(model.outputs(), classes, stated)
            checks = classifiers.ClassifierChecks(predicted, truth, classes, stated)
            self.warnings[name] += checks.warnings(uses_probabilities)
            predicted.is_suspect = checks.probabilities_are_suspect()
        models = result.classified.values()
        if not (stated or known or any(set(classes) <= set(m.probabilities) for m in models)):
            labels = [model.labels for model in models]
            self.shared_warnings.append(classifiers.check_unlabelled(truth, labels))

    def log_decisions(self, result: PredictionSet) -> None:
        assigned = {model.source: model.assigned_to for model in result.classified.values()}
        log_per_file({t.source: t.describe(assigned.get(t.source, "")) for t in self.tables})

    def log_warnings(self, result: PredictionSet, checks_order: bool) -> dict[str, str]:
        """Log the warnings. Returns the reason for each model that gets no interval."""
        reference, truth = self.reference, result.examples.truth
        shared_reason, reasons = log_warnings(self.shared_warnings), {}
        for name, model in self.models.items():
            warnings = self.warnings[name]
            if checks_order and truth is not None and self._is_unconfirmed(model):
                predicted = result.classified[name] if result.classes else result.values[name]
                warnings.append(classifiers.check_skill(model.source, predicted, truth))
            marked = [model] if reference or not self.truth else [model, self.truth]
            fitted = [training_rows_reason(file.table, self.keys, file.rows) for file in marked]
            if reason := next(filter(None, [shared_reason, log_warnings(warnings), *fitted]), None):
                reasons[name] = reason
        return reasons


def _choose_ids(file: PredictionTable, wanted: np.ndarray | None = None) -> np.ndarray | None:
    """Set the table's ``id``, and return its ids. Best is a column with every ``wanted`` id."""
    found = {name: read_ids(file.table, name) for name in file.id_candidates}
    if len(found) > 1:
        fitting = [n for n, ids in found.items() if wanted is not None and set(wanted) <= set(ids)]
        unique = [name for name, ids in found.items() if not has_repeats(ids)]
        found = {name: found[name] for name in [*fitting, *unique, *found]}
    file.id, ids = next(iter(found.items()), (None, None))
    return ids


def _needs_classes(loss: AnyLoss) -> bool | None:
    """Whether the loss is for classes, or None if it leaves that open."""
    if isinstance(loss, DecisionLoss):
        return True
    if not isinstance(loss, str | Loss) or is_auto(loss):
        return None
    try:
        kind = resolve_loss(loss, Task([], [])).task
    except InputError:
        resolve_loss(loss, Task([]))  # raises unless it is a loss for values
        return False
    return None if kind == "any" else True


def _guess_classification(tables: Sequence[PredictionTable]) -> tuple[bool, DataWarning | None]:
    """Whether the targets are classes, and a warning if that is unclear."""

    def numbers(file: PredictionTable, name: str | None) -> np.ndarray | None:
        """The column as numbers, or None if it holds words. A stray word among numbers is NaN."""
        is_numeric = name is not None and file.table.numbers(name).mostly_numeric
        return file.table.numbers(str(name)).values[file.rows] if is_numeric else None

    if any(file.probability or file.class_columns for file in tables):
        return True, None
    if any(file.has_fractions(file.target) for file in tables):
        return False, None
    if (labelled := next((file for file in tables if file.target), None)) is None:
        return True, None
    truth = numbers(labelled, labelled.target)
    if fractions := [t.numbers(str(t.prediction)) for t in tables if t.has_fractions(t.prediction)]:
        if all(abs(x - 0.5).max() <= 0.5 + RANGE_TOLERANCE for x in fractions):  # so, probabilities
            return len(pd.unique(labelled.labels(str(labelled.target)))) == 2, None
        warnings = [classifiers.check_not_logits(truth, x) for x in fractions if truth is not None]
        return False, next(filter(None, warnings), None)
    if truth is None:
        return True, None
    predictions = [numbers(file, file.prediction) for file in tables]
    return classifiers.guess_task(truth, [x for x in predictions if x is not None])


def _respell_targets(labels: np.ndarray, source: str, classes: list[str], other: str) -> np.ndarray:
    """One source's targets, spelled as the ``classes`` of the ``other`` source are."""
    spelled = respell(labels, classes)
    if not set(pd.unique(spelled)) & set(classes):
        raise InputError(
            f"{source} calls the classes {listing(sorted_classes(labels), 4)}, and {other} calls "
            f"them {listing(classes, 4)}. Write them alike."
        )
    return spelled


def _apply_stated_classes(
    truth: np.ndarray, stated: Sequence[str], may_be_positions: bool
) -> tuple[np.ndarray, list[str]]:
    """The targets and the stated classes in one spelling.

    If the stated classes are all words, targets of 0, 1, 2, … ``may_be_positions`` among them.
    """
    positions = as_positions(truth, len(stated)) if may_be_positions else None
    if positions is not None and all(as_number(name) is None for name in stated):
        return np.array(stated)[positions], list(stated)
    present = sorted_classes(truth)
    spelled = respell(np.array(stated), present).tolist()
    check_covered(present, spelled, "the targets")
    return truth, stated_classes(spelled) or []  # which refuses two spellings of one class


def _classes_of(truth: np.ndarray, known: Sequence[str]) -> list[str]:
    """The ``known`` classes if they cover the targets, and otherwise the targets' own, sorted."""
    classes = list(known) if set(pd.unique(truth)) <= set(known) else sorted_classes(truth)
    if len(classes) == 1 and as_number(classes[0]) in (0, 1):  # a binary sample with one class
        return respell(np.array(["0", "1"]), classes).tolist()
    return classes
