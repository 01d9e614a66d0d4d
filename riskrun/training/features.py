"""A pipeline's frozen features, computed once, so that a solver takes them as its inputs."""

from dataclasses import replace

from riskrun.data.split import TensorInputs
from riskrun.models.pipeline import Pipeline
from riskrun.progress import Progress
from riskrun.training.runner import ModelRunner
from riskrun.training.solver import Problem


def on_features(problem: Problem) -> Problem:
    """The problem that is left for the stages after the features."""
    whole, pipeline = problem.runner, Pipeline.of(problem.runner.model)
    if pipeline.features is None:
        return problem
    frozen, splits = ModelRunner(pipeline.features, whole.task, whole.loss, whole.hardware), {}
    with Progress("Computing features", sum(map(len, problem.splits.values())), "examples") as bar:
        for name, split in problem.splits.items():
            features = frozen.all_outputs(split, bar.advance).float()
            splits[name] = replace(split, inputs=TensorInputs(features))
    task = replace(whole.task, input_shape=list(features.shape[1:]), parts=None, integers=[])
    rest = ModelRunner(pipeline.after_features(), task, whole.loss, whole.hardware)
    return replace(problem, runner=rest, splits=splits, whole=whole)
