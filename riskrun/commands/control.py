"""Keeping a risk under a limit, by a certified rule."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from riskrun.analysis.control import given, wording
from riskrun.analysis.control.cases import CLASS, Evidence
from riskrun.analysis.control.choosing import Chosen, choose
from riskrun.analysis.control.promise import RiskConstraint
from riskrun.commands.paths import AnyPath, files_among, unused_path
from riskrun.commands.sources import take_predictions
from riskrun.data.arrays import on_host
from riskrun.data.overlap import repeats_itself
from riskrun.data.preprocessing import ArrayPreprocessor, restore_preprocessor
from riskrun.data.sources.labelled import Labelled
from riskrun.data.sources.own import as_data
from riskrun.data.split import Data
from riskrun.data.task import Classification
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import Examples
from riskrun.evaluation.scoring.run_columns import uncertified_reason
from riskrun.files import full_path
from riskrun.jobs.controlled import Base, ControlResult, with_rule, write_run
from riskrun.jobs.evidence import Predicting, RunEvidence
from riskrun.jobs.held_out import HeldOut
from riskrun.keys.assessment import ExampleKeys, PredictionKeys
from riskrun.keys.common import Hardware, WhichModel
from riskrun.keys.control import ControlKeys
from riskrun.models.pipeline import Pipeline
from riskrun.models.rules import RuleStage
from riskrun.options import check_keys, takes
from riskrun.runs import open_run
from riskrun.runs.config.parts import FROM_PYTHON, GIVEN
from riskrun.runs.fitted import Fitted
from riskrun.runs.loading import load_model
from riskrun.runs.predictor import Predictor
from riskrun.training.losses import LOSSES

#: The losses of predictions that tell the reader what kind of file each rule needs.
_WANTS = {"interval": "absolute", "set": "brier", "threshold": "brier", "abstain": "auto"}


@dataclass
class _Controlled:
    chosen: Chosen
    base: Base
    model: nn.Module
    predictor: Any


def _with_rule(model: nn.Module, chosen: Chosen, base: Base, hardware: Hardware) -> _Controlled:
    fitted = base.dataset.preprocessor
    pipeline = Pipeline.of(model).then(RuleStage(fitted.task, chosen.rule))
    return _Controlled(chosen, base, pipeline, Predictor(pipeline, fitted, hardware))


def _take_units(keys: dict[str, Any]) -> dict[str, Any]:
    """Remove a ``cluster`` or ``time`` that has a value for each example, and names no column."""
    given = [name for name in ("cluster", "time") if not isinstance(keys.get(name), str | None)]
    return {name: keys.pop(name) for name in given}


def _of_run(path: AnyPath, data: Any, promised: ControlKeys, keys: dict[str, Any]) -> _Controlled:
    units = _take_units(keys)
    run = open_run(full_path(path))
    run.require_done()
    if run.config()["dataset"].get("kind") == GIVEN:
        raise InputError(f"{run.path} has a rule and no model. Give the file, with predictions=.")
    head = keys.pop("model") if isinstance(keys.get("model"), nn.Module) else None
    hardware = Hardware.pick({"chunk_size": run.config()["chunk_size"], **keys})
    which, own = run.choose(WhichModel.pick(keys).checkpoint), HeldOut(run)
    task, columns = replace(own.fitted.task, cut_off=None), PredictionKeys.pick(keys)
    promise = RiskConstraint.of(promised, task)
    promise.check()
    if head is None and keys.get("model") is not None:
        raise InputError("With a run, model= is the nn.Module that receives its weights.")
    if data is None and columns.target is not None:
        raise InputError("target= names a column of data=. A run's test split has its own.")
    model = load_model(run, which, head)
    predicting = Predicting(model, task, hardware, promised.each or [], own.target(columns))
    evidence = RunEvidence(own, predicting, columns).gather(data, promised)
    chosen = choose(promise, evidence.annotated(**units))
    fitted = replace(own.fitted, task=with_rule(task, chosen))
    return _with_rule(model, chosen, Base.of_run(run, which, fitted), hardware)


def _module_evidence(predicting: Predicting, data: Data, keys: dict[str, Any]) -> Evidence:
    """Examples that were given alone are in the ``train`` split."""
    units, split = _take_units(keys), data.splits.get("test", data.splits["train"])
    held = predicting.cases(Labelled(split).described(ExampleKeys.pick(keys)))
    evidence = Evidence(held, "the data", known=predicting.known(Labelled(data.splits["train"])))
    if "test" in data.splits:
        evidence.uncertified_reason = uncertified_reason(
            data.records()["test"], Examples.of(split, data.task)
        )
    else:
        evidence.uncertified_reason = repeats_itself("held-out", split)
        if isinstance(held.task, Classification):  # these targets may lack its last classes
            evidence.known[CLASS] = held.task.names(held.outputs["chances"].shape[1]).tolist()
    if "val" in data.splits:
        evidence.planning = predicting.cases(Labelled(data.splits["val"]))
        evidence.planned_on = "rows of the val split"
    return evidence.annotated(**units)


def _seen_in(data: Data) -> Fitted:
    """What a module is known to have seen. Its user vouches for any other examples."""
    if "test" not in data.splits:
        return Fitted(*np.zeros((2, 0), np.uint64))
    return Fitted.joined([Fitted.of(s) for name, s in data.splits.items() if name != "test"])


def _of_module(
    model: nn.Module, data: Any, promised: ControlKeys, keys: dict[str, Any]
) -> _Controlled:
    if data is None:
        raise InputError("A module needs examples that it was not fitted to, as data=.")
    if isinstance(data, Data) and "test" not in data.splits:
        raise InputError("This data has no test split to certify a rule on.")
    loaded, hardware = as_data(data, model), Hardware.pick(keys)
    promise = RiskConstraint.of(promised, loaded.task)
    predicting = Predicting(model, loaded.task, hardware, promised.each or [])
    chosen = choose(promise, _module_evidence(predicting, loaded, keys))
    fitted = restore_preprocessor(with_rule(loaded.task, chosen), loaded.preprocessing)
    base = replace(Base.of_cases(chosen, fitted, FROM_PYTHON), seen=_seen_in(loaded))
    return _with_rule(model, chosen, base, hardware)


def _of_predictions(promised: ControlKeys, keys: dict[str, Any]) -> _Controlled:
    units = _take_units(keys)
    files, tables, truth = take_predictions(keys)
    assert promised.rule is not None
    is_open = promised.rule == "abstain" and isinstance(promised.loss, str)
    wanted = promised.loss if is_open and promised.loss in LOSSES else _WANTS[promised.rule]
    found = files.load("top_brier" if wanted == "zero_one" else wanted, None, tables, truth)
    evidence = given.evidence_in(found, promised.each or []).annotated(**units)
    chosen = choose(RiskConstraint.of(promised, evidence.held.task), evidence)
    task, layout = with_rule(evidence.held.task, chosen), given.layout_of(found, files)
    base = Base.of_cases(chosen, ArrayPreprocessor(task, {GIVEN: layout}), GIVEN)
    stage = RuleStage(task, chosen.rule)
    return _Controlled(
        chosen, base, Pipeline(nn.Identity(), [stage]), given.GivenPredictor(stage, layout)
    )


def _check_keys(run: Any, keys: dict[str, Any]) -> None:
    """A key that the source has no use for is refused, since the promise might rest on it."""
    if run is None:
        owner, own = "predictions", PredictionKeys.keys()
    elif isinstance(run, nn.Module):
        owner, own = "a module", ["cluster", "time", *Hardware.keys()]
    else:
        columns = [name for name in ExampleKeys.keys() if name not in ("id", "drop")]
        owner, own = "a run", [*columns, "target", *WhichModel.keys(), *Hardware.keys()]
    given = {name: value for name, value in keys.items() if value is not None}
    check_keys(given, [*ControlKeys.keys(), *own], owner=f"control of {owner}")


@takes(ControlKeys, PredictionKeys, WhichModel, Hardware)
def control(
    run: AnyPath | nn.Module | None = None,
    data: Any = None,
    *,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> ControlResult:
    """The boldest ``rule`` for which ``risk`` of ``loss`` is certified to be within ``limit``.

    ``run`` is a run's folder, whose test split certifies the rule unless ``data`` has other
    labelled examples; ``model=`` receives its weights if its model was a Python object. Or it is a
    module, with ``data`` that it was not fitted to. Or it is left out, and ``predictions`` has any
    library's predictions, as :func:`riskrun.assess` takes them.

    Raises ``riskrun.errors.NotCertified`` if no rule passes. With ``output_dir``, the result is
    written as a run.
    """
    has_model = run is not None
    if has_model == (keys.get("predictions") is not None) or (data is not None and not has_model):
        raise InputError("Give either a run, with any data=, or predictions=FILE.")
    _check_keys(run, keys)
    promised, path, keys = ControlKeys.pick(keys), unused_path(output_dir), on_host(keys)
    if promised.rule is None or promised.limit is None:
        raise InputError(
            "Set rule and limit, as in rule=abstain limit=0.05. The rules are abstain, set (for "
            "classes), interval (for values) and threshold (for two classes)."
        )
    read = files_among(run, data, keys.get("predictions"), keys.get("truth"))
    if run is None:
        made = _of_predictions(promised, keys)
    elif isinstance(run, nn.Module):
        made = _of_module(run, on_host(data), promised, keys)
    elif isinstance(run, str | os.PathLike):
        made = _of_run(run, on_host(data), promised, keys)
    else:
        raise InputError(
            f"control takes a run's folder or an nn.Module, not a {type(run).__name__}. A result "
            "has those as .path and .model; for another library's model, give predictions=."
        )
    chosen = made.chosen
    result = ControlResult(
        chosen.table, wording.statement(chosen), wording.notes(chosen), made.predictor, path
    )
    result.is_rate, result.sources = chosen.promise.is_rate, read
    if path is not None:
        write_run(path, made.base, made.model, chosen, result)
    return result
