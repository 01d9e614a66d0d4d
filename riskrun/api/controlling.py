"""Keeping a risk under a limit, by a certified rule."""

import os
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from riskrun.api.paths import AnyPath, unused_path
from riskrun.api.sources import take_predictions
from riskrun.assessment.scoring.run_columns import unearned
from riskrun.certifying import given, wording
from riskrun.certifying.cases import Evidence
from riskrun.certifying.choosing import Chosen, choose
from riskrun.certifying.promise import Promise
from riskrun.config.parts import FROM_PYTHON, GIVEN
from riskrun.data.arrays import on_host
from riskrun.data.overlap import repeats_itself
from riskrun.data.preprocessing import ArrayPreprocessor, restore_preprocessor
from riskrun.data.sources.labelled import Labelled
from riskrun.data.sources.own import as_data
from riskrun.data.split import Data
from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.jobs.controlled import Base, ControlResult, with_rule, write_run
from riskrun.jobs.evidence import Predicting, RunEvidence
from riskrun.jobs.held_out import HeldOut
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.common import Hardware, WhichModel
from riskrun.keys.control import ControlKeys
from riskrun.models.pipeline import Pipeline
from riskrun.models.rules import RuleStage
from riskrun.options import check_keys, takes
from riskrun.prediction.loading import load_model
from riskrun.prediction.predictor import Predictor
from riskrun.runs import open_run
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


def _of_run(path: AnyPath, data: Any, promised: ControlKeys, keys: dict[str, Any]) -> _Controlled:
    run = open_run(full_path(path))
    run.require_done()
    if run.config()["dataset"].get("kind") == GIVEN:
        raise InputError(f"{run.path} has a rule and no model. Give the file, with predictions=.")
    head = keys.pop("model") if isinstance(keys.get("model"), nn.Module) else None
    hardware = Hardware.pick({"chunk_size": run.config()["chunk_size"], **keys})
    which, own = run.choose(WhichModel.pick(keys).checkpoint), HeldOut(run)
    task, columns = replace(own.fitted.task, cut_off=None), PredictionKeys.pick(keys)
    promise = Promise.of(promised, task)
    promise.check()
    model, target = load_model(run, which, head), columns.target or own.fitted.saved.get("target")
    predicting = Predicting(model, task, hardware, promised.each or [], target)
    chosen = choose(promise, RunEvidence(own, predicting).gather(data, promised, columns))
    fitted = replace(own.fitted, task=with_rule(task, chosen))
    return _with_rule(model, chosen, Base.of_run(run, which, fitted), hardware)


def _of_module(
    model: nn.Module, data: Any, promised: ControlKeys, keys: dict[str, Any]
) -> _Controlled:
    if data is None:
        raise InputError("A module needs examples that it was not fitted to, as data=.")
    loaded, hardware = as_data(data, model), Hardware.pick(keys)
    name, promise = "test" if isinstance(data, Data) else "train", Promise.of(promised, loaded.task)
    if name not in loaded.splits:
        raise InputError("This data has no test split to certify a rule on.")
    predicting, split = (
        Predicting(model, loaded.task, hardware, promised.each or []),
        loaded.splits[name],
    )
    evidence = Evidence(predicting.cases(Labelled(split)), "the data")
    if name == "test":
        evidence.unearned = unearned(loaded.records()[name], evidence.held.examples)
    else:
        evidence.unearned = repeats_itself("held-out", split)
    if "val" in loaded.splits:
        evidence.planning = predicting.cases(Labelled(loaded.splits["val"]))
        evidence.planned_on = "rows of the val split"
    chosen = choose(promise, evidence)
    fitted = restore_preprocessor(with_rule(loaded.task, chosen), loaded.preprocessing)
    return _with_rule(model, chosen, Base.of_cases(chosen, fitted, FROM_PYTHON), hardware)


def _of_predictions(promised: ControlKeys, keys: dict[str, Any]) -> _Controlled:
    files, tables, truth = take_predictions(keys)
    assert promised.rule is not None
    is_open = promised.rule == "abstain" and isinstance(promised.loss, str)
    wanted = promised.loss if is_open and promised.loss in LOSSES else _WANTS[promised.rule]
    found = files.load("top_brier" if wanted == "zero_one" else wanted, None, tables, truth)
    evidence = given.evidence_in(found, promised.each or [])
    chosen = choose(Promise.of(promised, evidence.held.task), evidence)
    task, layout = with_rule(evidence.held.task, chosen), given.layout_of(found, files)
    base = Base.of_cases(chosen, ArrayPreprocessor(task, {GIVEN: layout}), GIVEN)
    stage = RuleStage(task, chosen.rule)
    return _Controlled(
        chosen, base, Pipeline(nn.Identity(), [stage]), given.GivenPredictor(stage, layout)
    )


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
    shared = [*ControlKeys.keys(), *PredictionKeys.keys()]
    has_model = run is not None
    check_keys(
        keys, shared + (WhichModel.keys() + Hardware.keys() if has_model else []), owner="control"
    )
    promised, path = ControlKeys.pick(keys), unused_path(output_dir)
    if has_model == (keys.get("predictions") is not None) or (data is not None and not has_model):
        raise InputError("Give either a run, with any data=, or predictions=FILE.")
    if promised.rule is None or promised.limit is None:
        raise InputError(
            "Set rule and limit, as in rule=abstain limit=0.05. The rules are abstain, set (for "
            "classes), interval (for values) and threshold (for two classes)."
        )
    if run is None:
        made = _of_predictions(promised, on_host(keys))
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
    if path is not None:
        write_run(path, made.base, made.model, chosen, result)
    return result
