"""A model's stages in its configuration: an output stage's ``base`` is what comes before it."""

from typing import Any

from riskrun.models.calibration import Calibration
from riskrun.models.pipeline import OutputStage
from riskrun.models.rules import RuleStage
from riskrun.runs.config.targets import Spec

#: The output stages by their kind, in the order in which they apply.
STAGES: dict[str, type[OutputStage]] = {stage.kind: stage for stage in (Calibration, RuleStage)}


def stages_of(model: Spec) -> list[type[OutputStage]]:
    """The output stages of a model's configuration, in order."""
    stage = STAGES.get(model.get("kind", ""))
    return [] if stage is None else [*stages_of(model["base"]), stage]


def head_of(model: Spec) -> Spec:
    return head_of(model["base"]) if stages_of(model) else model


def ending_with(stage: type[OutputStage], model: Spec, **keys: Any) -> dict[str, Any]:
    """``model`` up to the place of ``stage``, followed by that. Later stages no longer hold."""
    order = list(STAGES.values())
    while (own := stages_of(model)) and order.index(own[-1]) >= order.index(stage):
        model = model["base"]
    return {"kind": stage.kind, **keys, "base": model}
