"""The work of ``control``: find the held-out rows, certify a rule on them, and write a run.

The model is a run, a module or an estimator in Python, or a file of another library's predictions.
In each case the result can be written as a run that has the model's figures without the rule as its
epoch 0.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from riskrun import risks
from riskrun.analysis.control.certify import CertifiedRule, certify, with_tuning_rows
from riskrun.analysis.control.check import describe_groups, identifiable
from riskrun.analysis.control.constraint import (
    CLASS,
    GROUP,
    GroupedPredictions,
    RiskConstraint,
    RuleData,
    group_values,
    saved_loss_name,
)
from riskrun.analysis.control.covariates import encoder_of, fit_covariates, usable_columns
from riskrun.analysis.control.external import (
    ExternalPredictor,
    read_estimator,
    read_first_predictions,
    with_covariates,
)
from riskrun.analysis.explain.importance import InputPositions, encoded_positions, input_positions
from riskrun.analysis.keys import ControlKeys
from riskrun.data.arrays import ArrayPreprocessor, as_data
from riskrun.data.catalog import restore_preprocessor
from riskrun.data.examples import FITTED, Data, ModelLosses, SplitRecord
from riskrun.data.overlap import repeats_itself
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.tables.dialect import name_key
from riskrun.errors import InputError
from riskrun.evaluation.evaluate import OUT_OF_FOLD, Network, RunModel, evaluate
from riskrun.evaluation.keys import ExampleKeys, PredictionKeys
from riskrun.evaluation.new_data import column_keys, target_column, with_roles
from riskrun.evaluation.predictions import Predictions
from riskrun.evaluation.sources import is_estimator
from riskrun.models.pipeline import Pipeline
from riskrun.models.rule_stage import RuleStage
from riskrun.models.rules import rule_named
from riskrun.options import Hardware, Sharing
from riskrun.progress import log
from riskrun.reports.control import control_summary, write_control_page
from riskrun.reports.report import Section
from riskrun.runs.folder import check_unused
from riskrun.runs.lineage import candidates_on
from riskrun.runs.parts import FROM_PYTHON, GIVEN, ending_with
from riskrun.runs.predictor import Predictor
from riskrun.runs.privacy import check_no_rows
from riskrun.runs.run import DatasetRecord, Run, SeenExamples, Which, uncertified_reason
from riskrun.training.losses import resolve_loss
from riskrun.training.metrics import ACCURACIES, WORST_GROUP
from riskrun.training.runner import weights_of
from riskrun.training.settings import Settings

#: The entries of ``run.json`` that a controlled run copies from the model's run.
_COPIED_FACTS = ("objective", "loss", "loss_bound", "warnings", "out_of_fold", "backbone")


@dataclass
class ControlResult:
    """What :func:`riskrun.control` returns."""

    #: ``control.csv``.
    table: pd.DataFrame
    #: The guarantee, in one sentence.
    statement: str
    #: How the rule decides, and what the guarantee assumes.
    notes: list[str]
    #: The model with its rule.
    predictor: Predictor | ExternalPredictor = field(repr=False)
    #: What the command prints.
    summary: list[Section] = field(repr=False)
    path: Path | None = None

    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """See :meth:`riskrun.Predictor.predict`."""
        return self.predictor.predict(input, **keys)


@dataclass
class BaseModelFiles:
    """What a controlled run saves about its model, apart from the rule."""

    config: dict[str, Any]
    dataset: DatasetRecord
    metrics: pd.DataFrame
    losses: dict[str, ModelLosses]
    #: Entries of ``run.json``.
    facts: dict[str, Any]
    seen: SeenExamples | None = None
    #: The model's own run, if it has one.
    run: Run | None = None
    #: The trained parameters of its loss and objective.
    learnt: dict[str, Any] | None = None
    #: The columns of ``group=`` and their cuts, if the limit is for each of those groups.
    group: dict[str, Any] | None = None

    @classmethod
    def of_run(cls, run: Run, which: Which, preprocessor: Preprocessor) -> "BaseModelFiles":
        record, splits = run.record(), dict(run.dataset().splits)
        if "val" in splits:  # it may have tuned the rule
            splits["val"] = replace(splits["val"], uncertified_reason=FITTED)
        return cls(
            run.config() | {"init": str(run.path), "select": None, "epochs": "auto"},
            DatasetRecord(preprocessor, splits, candidates_on("test", [run]) - 1),
            run.metrics_of(which).assign(epoch=0),
            run.losses(which),
            {name: record[name] for name in _COPIED_FACTS if name in record},
            run.seen(),
            run,
            run.learnt(which),
        )

    @classmethod
    def without_run(
        cls, certified: CertifiedRule, preprocessor: Preprocessor, kind: str
    ) -> "BaseModelFiles":
        """The calibration rows become the ``test`` split. ``kind`` says where they came from."""
        predictions = certified.data.calibration.predictions
        loss = resolve_loss("zero_one" if predictions.outputs is None else "auto", predictions.task)
        losses = predictions.score(loss)
        values = risks.evaluate(risks.resolve(None), losses.sample())
        metrics = {"epoch": 0, "split": "test", "objective": float(values["mean"])}
        if losses.accuracy is not None:
            metrics["accuracy"] = losses.accuracy
        metrics |= {name: float(value) for name, value in values.items()}
        if (worst := losses.worst_group_accuracy()) is not None:
            metrics[WORST_GROUP] = worst
        config = {
            "dataset": {"kind": kind},
            "model": {"kind": kind},
            "objective": {"kind": "mean"},
            "loss": {"kind": loss.name},
            "risks": list(values),
        }
        test = SplitRecord(len(predictions), predictions.examples.identity, "")
        return cls(
            config | Settings(epochs="auto").plain(),
            DatasetRecord(preprocessor, {"test": test}, certified.candidates - 1),
            pd.DataFrame([metrics]),
            {"test": losses},
            {"objective": "mean", "loss": loss.name, "loss_bound": loss.bound},
        )

    def write(
        self, path: Path, model: Pipeline, certified: CertifiedRule, inputs: list[str]
    ) -> None:
        """Write the run of ``model``, which ends with the rule. Its page names the ``inputs``."""
        constraint, losses, metrics = certified.constraint, self.losses, self.metrics
        if certified.rule.changes_predictions:  # the saved classes and accuracies no longer hold
            losses = {name: replace(split, predictions=None) for name, split in losses.items()}
            metrics = metrics.drop(columns=[*ACCURACIES], errors="ignore")
        keys = constraint.keys.plain() | {"group": self.group}
        keys |= {"risk": constraint.risk.name, "loss": saved_loss_name(constraint.rule.loss)}
        keys = {name: keys[name] for name in RuleStage.described_by if keys[name] is not None}
        config = self.config | {"model": ending_with(RuleStage, self.config["model"], **keys)}
        run, curve = Run(path), certified.cost_curve()
        tables = {"metrics": metrics, "control": certified.table, "limits": curve}
        with run.writing():
            check_unused(path)
            run.begin(config, epochs=0, **self.facts)
            run.write_dataset(self.dataset)
            run.write_weights("final", weights_of(model), self.learnt)
            run.write_losses("final", losses)
            if self.seen is not None:
                run.write_seen(self.seen)
            run.write_seen(SeenExamples.of(identifiable(certified.risk.predictions)), by="rule")
            if self.run is not None:
                tables["splits"] = pd.concat(
                    pd.DataFrame({"id": split.examples.ids, "split": name})
                    for name, split in losses.items()
                )
                if (baseline := self.run.baseline()) is not None:
                    tables["baseline"] = baseline
                if (predictions := self.run.out_of_fold()) is not None:
                    run.write_out_of_fold(predictions)
            for name, table in tables.items():
                run.write_table(name, table)
            write_control_page(path, certified, curve, inputs, run.warnings())
            statement, notes = certified.statement, certified.notes
            run.end("done", last_epoch=0, best_epoch=None, guarantee=statement, conditions=notes)


def add_rule(
    source: Any,
    data: Any,
    keys: dict[str, Any],
    path: Path | None,
    inputs: list[str],
) -> ControlResult:
    """Certify a rule for a ``Run``, a module, an estimator, or else for ``keys["predictions"]``."""
    # In Python, these two keys may hold a value for each example, and not the name of a column.
    arrays = {n: keys[n] for n in ("cluster", "time") if not isinstance(keys.get(n), str | None)}
    if is_estimator(source):  # a name is that of one of its inputs
        arrays = {name: keys.get(name) for name in ("cluster", "time")}
    keys, network = {name: value for name, value in keys.items() if name not in arrays}, None
    if not isinstance(source, Run | nn.Module):
        certified, base = _for_predictions(source, data, keys, arrays)
    elif isinstance(source, Run):
        if path is not None:
            check_no_rows(source, Sharing.pick(keys).keep_rows)
        certified, base, network = _for_run(source, data, keys, arrays)
    else:
        certified, base, network = _for_module(source, data, keys, arrays)
    preprocessor = base.dataset.preprocessor
    stage = RuleStage(preprocessor.task, certified.rule)
    model = Pipeline.of(nn.Identity() if network is None else network.module).then(stage)
    predictor = (
        ExternalPredictor(stage, preprocessor.saved[GIVEN], source)
        if network is None
        else Predictor(model, preprocessor, network.hardware)
    )
    if network is not None:
        base.facts["rule_precision"] = network.hardware.precision
    if path is not None:
        if GROUP in certified.rule.groups:
            base.group = describe_groups(certified.risk.predictions.examples, keys.get("group"))
        base.write(path, model, certified, inputs)
    table, summary = certified.table, control_summary(certified)
    return ControlResult(table, certified.statement, certified.notes, predictor, summary, path)


def _for_run(
    run: Run, data: Any, keys: dict[str, Any], arrays: dict[str, Any]
) -> tuple[CertifiedRule, BaseModelFiles, Network]:
    """Certify a rule for a run's model, on ``data`` or else on its test split."""
    run.require_done()
    if not run.has_model():
        raise InputError(f"{run.path} has a rule and no model. Give the file, with predictions=.")
    request, columns = ControlKeys.pick(keys), column_keys(keys)
    task = replace(run.task, cut_off=None)  # the new rule replaces any that the run has
    constraint = RiskConstraint.of(request, task)
    constraint.check()
    if not isinstance(keys.get("model"), nn.Module | None):
        raise InputError("With a run, model= is the nn.Module that receives its weights.")
    if data is None and columns.target is not None:
        raise InputError("target= names a column of data=. A run's test split has its own.")

    for warning in run.warnings():
        log.warning("%s", warning)
    model = RunModel.load(run, keys, task=task)
    each, target = request.each or [], target_column(run, columns)
    reading = {"weighted": request.weighted, "with_table": bool(each), "arrays": arrays}
    predictions = held_out_predictions(model, data, columns=columns, **reading)
    rows = RuleData(GroupedPredictions.of(predictions, each, target))
    # The run's other splits are optional. They may be gone, or may lack the columns of each=.
    if each:  # the guarantee must cover every training group, even if these rows lack it
        with suppress(InputError):
            run.data()
            train = run.examples("train", with_table=True)
            if columns.group and train.tables and predictions.examples.tables:  # cut them alike
                train.tables[0][0].dialect.cuts |= predictions.examples.tables[0][0].dialect.cuts
            train = with_roles(train, ExampleKeys(group=columns.group, cuts=columns.cuts))
            rows.other_groups = group_values(train, task, each, target)
    rows.positions = _positions(
        input_positions(run.preprocessor, predictions.examples.inputs), each
    )
    if task.classes is None and "train" in (saved := run.losses(model.which)):
        rows.other_targets = saved["train"].examples.values
    if constraint.may_use_tuning:
        with suppress(InputError):
            if (tuning := tuning_predictions(model, columns, bool(each))) is not None:
                rows.tuning = GroupedPredictions.of(tuning, each, target)

    certified = certify(constraint, rows)
    preprocessor = replace(run.preprocessor, task=certified.rule.apply_to(task))
    return certified, BaseModelFiles.of_run(run, model.which, preprocessor), model


def _positions(inputs: dict[str, InputPositions], each: list[str]) -> list[int]:
    """Where a lone column of ``each`` is among the encoded ``inputs``, if it is one."""
    wanted = [*map(name_key, each)]
    return next((at.numbers for name, at in inputs.items() if [name_key(name)] == wanted), [])


def held_out_predictions(model: RunModel, data: Any, **reading: Any) -> Predictions:
    """A run's predictions on ``data`` or on its test split, whose dataset must be unchanged."""
    if data is None and "test" in model.run.dataset().splits:
        model.run.data()
    return evaluate(model, data, **reading)


def tuning_predictions(
    model: RunModel, columns: PredictionKeys, with_table: bool = False
) -> Predictions | None:
    """A run's predictions on its other held-out rows: a blend's out-of-fold rows, or ``val``."""
    splits, is_blend = model.run.data().splits, model.run.out_of_fold() is not None
    if not is_blend and "val" not in splits:
        return None
    groups = PredictionKeys(group=columns.group, cuts=columns.cuts)  # no other role matters here
    split = OUT_OF_FOLD if is_blend else "val"
    predictions = evaluate(model, split=split, columns=groups, with_table=with_table)
    return predictions if is_blend else replace(predictions, source="rows of the val split")


def _for_module(
    module: nn.Module, data: Any, keys: dict[str, Any], arrays: dict[str, Any]
) -> tuple[CertifiedRule, BaseModelFiles, Network]:
    """Certify a rule for a module, on the test split of a ``Data``, or else on all of ``data``."""
    if data is None:
        raise InputError("A module needs examples that it was not fitted to, as data=.")
    if isinstance(data, Data) and "test" not in data.splits:
        raise InputError("This data has no test split to certify a rule on.")
    data, request = as_data(data, module), ControlKeys.pick(keys)
    network, each = Network(module, data.task, Hardware.pick(keys)), request.each or []
    constraint = RiskConstraint.of(request, data.task)

    # as_data puts examples that come without splits into ``train``.
    has_test, train = "test" in data.splits, data.splits["train"]
    examples = data.splits.get("test", train)
    predictions = network.predict(with_roles(examples, ExampleKeys.pick(keys)))
    if has_test:
        predictions.uncertified_reason = uncertified_reason(data.records()["test"], examples)
    else:
        predictions.uncertified_reason = repeats_itself("held-out", examples)
    rows = RuleData(GroupedPredictions.of(_annotated(predictions, arrays), each))
    rows.other_groups = group_values(train, data.task, each)
    if not has_test and data.task.classes is not None:  # the targets may lack the last classes
        assert predictions.outputs is not None
        rows.other_groups[CLASS] = data.task.names(predictions.outputs.shape[1]).tolist()
    if "val" in data.splits:
        tuning = replace(network.predict(data.splits["val"]), source="rows of the val split")
        rows.tuning = GroupedPredictions.of(tuning, each)

    preprocessor = restore_preprocessor(data.task, data.preprocessing)
    rows.positions = _positions(input_positions(preprocessor, examples.inputs), each)
    rows.other_targets = train.values if has_test else None

    certified = certify(constraint, rows)
    preprocessor = replace(preprocessor, task=certified.rule.apply_to(data.task))
    base = BaseModelFiles.without_run(certified, preprocessor, FROM_PYTHON)
    if has_test:
        base.seen = SeenExamples.in_data(data)
    else:  # the module's training data is unknown, so the user must keep it separate
        base.seen = SeenExamples(*np.zeros((2, 0), np.uint64))
    return certified, base, network


def _for_predictions(
    estimator: Any, data: Any, keys: dict[str, Any], arrays: dict[str, Any]
) -> tuple[CertifiedRule, BaseModelFiles]:
    """Certify a rule for an ``estimator`` on ``data``, or else on ``keys["predictions"]``."""
    request = ControlKeys.pick(keys)
    if estimator is None:
        rule = rule_named(keys["rule"])
        predictions, layout, free = read_first_predictions(rule, request.loss, keys)
    else:
        predictions, layout = read_estimator(estimator, data)
        free = [*predictions.examples.tables[-1][0].columns]
        if hasattr(estimator, "classes_") and predictions.probabilities is None:
            raise InputError(
                "A rule for classes needs the estimator's predict_proba. scikit-learn's "
                "CalibratedClassifierCV adds one."
            )
    constraint, each = RiskConstraint.of(request, predictions.task), request.each or []
    rows = RuleData(GroupedPredictions.of(_annotated(predictions, arrays), each))

    # The other columns feed an error model, or else may tell a row's group.
    if constraint.rule.needs == "quantiles":
        rows = with_tuning_rows(constraint, rows)
        assert rows.tuning is not None
        tuning, may_leak = rows.tuning.predictions, estimator is None
        encoder, note = fit_covariates(tuning, free, request.features, may_leak)
    else:
        table, at = predictions.examples.tables[-1]
        names = [name for name in free if name in map(table.match, each)]
        encoder, note = encoder_of(table, usable_columns(table, names, at), at), ""
    layout["covariates"] = encoder.plain()
    for part in filter(None, [rows.calibration, rows.tuning]):
        part.predictions = with_covariates(part.predictions, layout)
    rows.positions = _positions(encoded_positions(encoder), each)

    certified = certify(constraint, rows)
    certified.choices.append(note)
    if not (certified.rule.error_model or certified.rule.routing):
        del layout["covariates"]
    preprocessor = ArrayPreprocessor(certified.rule.apply_to(predictions.task), {GIVEN: layout})
    return certified, BaseModelFiles.without_run(certified, preprocessor, GIVEN)


def _annotated(predictions: Predictions, arrays: dict[str, Any]) -> Predictions:
    return replace(predictions, examples=predictions.examples.annotated(**arrays))
