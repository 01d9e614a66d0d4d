"""A run's trained model, from its folder."""

from pathlib import Path

from torch import nn

from riskrun.errors import InputError, last_line
from riskrun.models.pipeline import Pipeline
from riskrun.models.rules import RuleStage
from riskrun.runs import RunFolder
from riskrun.runs.config import targets
from riskrun.runs.parts import load_backbone, make_model, stages_of, with_features
from riskrun.runs.run import Which


def load_stages(run: RunFolder, which: Which, pipeline: Pipeline) -> None:
    """Give ``pipeline`` the trained weights of the stages that it shares with a run."""
    state, stages = run.weights(which), stages_of(run.config()["model"])
    try:
        pipeline.take_over(state, [stage.name for stage in stages])
    except RuntimeError as error:
        cause = last_line(error)
        raise InputError(f"The weights in {run.path} do not fit the model: {cause}") from None


def load_rule(run: RunFolder) -> RuleStage:
    """A controlled run's rule, without its model."""
    stage = RuleStage(run.dataset().preprocessor.task)
    stage.set_extra_state(run.weights("final")[f"{stage.name}._extra_state"])
    return stage


def load_model(run: RunFolder, which: Which, model: nn.Module | None = None) -> nn.Module:
    """A run's trained model. Its head is ``model``, or else is made from its configuration."""
    config, task = run.config(), run.dataset().preprocessor.task
    has_features = model is not None and Pipeline.of(model).features is not None
    backbone = None if has_features else load_backbone(config.get("backbone"), task)
    if model is None:
        targets.add_import_paths([*config.get("import_paths", []), str(Path.cwd())])
        model = make_model(config["model"], task, 0, saved=True, backbone=backbone)
    else:
        model = with_features(model, task, backbone)
        for stage in stages_of(config["model"])[len(Pipeline.of(model).outputs) :]:
            model = Pipeline.of(model).then(stage(task))
    load_stages(run, which, Pipeline.of(model))
    return model.eval()
