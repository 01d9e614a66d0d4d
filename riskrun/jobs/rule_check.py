"""TRANSITION."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from riskrun.errors import InputError
from riskrun.options import Hardware


def read_later_predictions(
    run: Any, data: Any, loss: Any, keys: dict[str, Any]
) -> Any:  # TRANSITION
    from riskrun.analysis.control import given
    from riskrun.evaluation.sources import take_predictions

    layout = run.preprocessor.saved["predictions"]
    stated = {name: value for name, value in keys.items() if value is not None}
    reader, tables, truth = take_predictions(given.keys_of(layout) | stated | {"predictions": data})
    found = reader.load(loss, None, tables, truth, run.task.classes is not None)
    found = given.as_first_read(found, reader, layout, run.task)
    cases: Any = given.cases_in(found, run.config()["model"].get("each", []), run.task)
    reason = next(iter(found.uncertified_reason.values()), None)
    cases.score = lambda loss: replace(cases.column(loss), uncertified_reason=reason)
    cases.candidates, cases.why_uncertified = 1, lambda: reason
    return cases


def check_rule(
    run: Any, cases: Any, loss: Any, chosen: Any, settings: Any, target: Any
) -> Any:  # TRANSITION
    from riskrun.analysis.control import wording
    from riskrun.analysis.control.promise import RiskConstraint, saved_name
    from riskrun.analysis.control.watching import watch
    from riskrun.data.sources.labelled import Labelled
    from riskrun.jobs.evidence import Predicting
    from riskrun.keys.control import ControlKeys
    from riskrun.risks import parse

    stated = run.config()["model"]
    reason = cases.why_uncertified()
    if run.has_model():
        predicting = Predicting(run, run.task, Hardware(), stated.get("each", []), target)
        labelled = Labelled(cases.examples, *(cases.examples.tables or [()])[0])
        cases = predicting.cases(labelled, cases.outputs)
    if loss.task == "any" and saved_name(loss) == stated["loss"]:
        stated = stated | {"loss": loss}
    risks = [risk for risk in chosen if risk.name == stated["risk"]]
    try:
        risk = risks[0] if risks else parse(stated["risk"])
        promise = RiskConstraint.of(ControlKeys.pick(stated | {"risk": risk}), cases.task)
    except InputError:
        raise InputError(
            f"The rule of {run.path} limits the risk {stated['risk']} of the loss "
            f"{run.config()['model']['loss']}. Give a loss of your own as loss=, and a risk of "
            "your own in risks=."
        ) from None
    frame = watch(promise, run.rule().rule, cases, settings, reason)
    sentence = wording.standing(promise, frame, reason, cases.examples.dependent)
    name = f"{promise.risk} of {promise.loss_name}"
    return SimpleNamespace(table=frame, sentence=sentence, risk_name=name, limit=promise.limit)
