"""Linear models on the inputs of a network's last layer, and a new head that starts from one.

A random head sends noise back through a pretrained network, which spoils its features before the
head has learnt to use them. So ``fit_head`` first fits the head with the rest frozen, as Kumar et
al. (2022) propose.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.examples import Examples
from riskrun.errors import InputError
from riskrun.models.backbones import last_layer
from riskrun.models.embeddings import Recipe
from riskrun.models.hugging_face import FineTuned
from riskrun.models.scaling import Scaling
from riskrun.progress import Progress, log
from riskrun.training.blend.linear import ProbeMember, RidgeMember
from riskrun.training.blend.member import Folds, Member, TimeBudget, assign_folds
from riskrun.training.criterion import Criterion
from riskrun.training.losses import LOSSES
from riskrun.training.metrics import sampled_rows, without_inputs
from riskrun.training.runner import ModelRunner
from riskrun.training.solver import Problem

#: A linear model is fitted on at most this many examples, in this many folds.
MAX_ROWS, FOLDS = 20_000, 4


class LinearFit(NamedTuple):
    """``slopes[features, width]`` and ``biases[width]``, with each example's out-of-fold scores."""

    slopes: Tensor
    biases: Tensor
    scores: Tensor


class _EvenFolds(Folds):
    """All columns share one scale, so that a nearly constant feature gets no huge slope."""

    def scaling(self, limit: float = math.inf) -> Scaling:
        spread = self.rows.var(0).mean().sqrt()
        return {
            "centre": self.rows.mean(0),
            "scale": torch.where(spread > 0, spread, math.inf),
            "limit": torch.tensor(math.inf),
            "flagged": torch.arange(0),
        }


def fit_linear(
    member: Member, features: Tensor, examples: Examples, problem: Problem, title: str
) -> LinearFit | None:
    """Fit a linear ``member`` of a blend. None if the examples are too few for its folds."""
    task, examples = problem.runner.task, without_inputs(examples)
    try:
        fold = assign_folds(examples, FOLDS, 0, stratify=task.classes is not None)
    except InputError:
        return None
    criterion = Criterion(examples, task, LOSSES[task.default_loss], problem.objective)
    fitting = member.fit(_EvenFolds(features, criterion, fold), 0, TimeBudget())
    with Progress(title, 100, "%") as bar:
        shown = 0
        try:
            while True:
                done = int(100 * next(fitting))
                bar.advance(done - shown, quiet=True)
                shown = done
        except StopIteration as end:
            model, scores = end.value
    scaling, (*_, slopes, biases) = model.state["scaling"], model.state["parameters"]
    slopes = slopes[0] / scaling["scale"]
    return LinearFit(slopes, biases[0, 0] - scaling["centre"] @ slopes, scores)


class LastLayer(NamedTuple):
    """The linear layer that gives a model's outputs. ``runner`` runs the whole model."""

    runner: ModelRunner
    name: str
    layer: nn.Linear

    @classmethod
    @torch.no_grad()
    def of(cls, problem: Problem) -> "LastLayer | None":
        """None if the model ends in another way."""
        given, some = problem.runner, problem.splits["train"].take(np.zeros(2, int))
        runner = ModelRunner(given.model, given.task, given.loss, given.hardware)  # not compiled
        runner.check(some, trains=False, seed=problem.settings.seed)
        name = last_layer(runner.model, lambda: runner.all_outputs(some))[0]
        if not isinstance(layer := runner.model.get_submodule(name), nn.Linear):
            return None
        found, outputs = cls(runner, name, layer), runner.all_outputs(some).float()
        try:
            again = layer(found._inputs(some)).view_as(outputs)
        except RuntimeError:
            return None
        return found if (again - outputs).norm() <= 0.05 * outputs.norm() else None

    def inputs(self, split: Examples) -> Tensor:
        """``[examples, features]`` on the CPU, in evaluation mode."""
        with Progress("Computing features", len(split), "examples") as bar:
            return self._inputs(split, bar).cpu()

    def _inputs(self, split: Examples, bar: Progress | None = None) -> Tensor:
        # A hook would not do: a text model sorts its batch, and may pool after this layer.
        self.layer.forward = nn.Identity().forward  # type: ignore[method-assign]
        try:
            return self.runner.all_outputs(split, bar.advance if bar else lambda _: None).float()
        finally:
            del self.layer.forward


@torch.no_grad()
def fit_head(problem: Problem, dry_run: bool = False) -> None:
    """Do what the key ``fit_head`` asks. A ``dry_run`` only shows whether that is possible."""
    model, is_asked = problem.runner.model, problem.settings.fit_head is True
    is_new = getattr(model, "has_new_head", False)
    if not (is_asked or (is_new and problem.settings.fit_head == "auto")):
        return
    if is_new and isinstance(model, FineTuned) and model.tokeniser and not dry_run:
        _pool_as_frozen(model)
    last, task = LastLayer.of(problem), problem.runner.task
    if last is None or task.target_width > 1 or last.layer.out_features > task.outputs:
        reason = "needs one target, and a model that ends with a linear layer for it"
    elif dry_run or _fit(last, problem):
        setattr(model, "has_new_head", False)  # noqa: B010
        return
    else:
        reason = f"needs at least {2 * FOLDS} training examples, in {FOLDS} clusters or times"
    if is_asked:
        raise InputError(f"fit_head=true {reason}. Leave it out.")
    log.info("The head starts from random weights, because fit_head %s.", reason)


def _pool_as_frozen(model: FineTuned) -> None:
    """Give a sentence-transformers model the pooling that it was trained for."""
    assert model.hub is not None
    try:
        if model.hub.json_file("modules.json") and not model.hub.config.is_encoder_decoder:
            model.pool_by(Recipe.read(model.hub).poolings)
            model.choose_padding()
    except InputError as error:
        log.warning("The head pools the tokens as transformers does. %s", error)


def _fit(last: LastLayer, problem: Problem) -> bool:
    """Set the layer to the best linear model of its inputs, and return whether there is one."""
    split, has_classes = problem.splits["train"], problem.runner.task.classes is not None

    def weights() -> tuple[Tensor, Tensor] | None:
        examples = split.take(sampled_rows(split, MAX_ROWS, "probe"))
        features, balanced = last.inputs(examples), problem.objective.needs_groups
        member = ProbeMember(balanced=balanced) if has_classes else RidgeMember()
        if (fit := fit_linear(member, features, examples, problem, "Fitting the head")) is None:
            return None
        slopes, biases = fit.slopes, fit.biases
        if len(biases) < last.layer.out_features:  # two classes share the one logit
            slopes, biases = (torch.cat([-part, part], -1) / 2 for part in (slopes, biases))
        if last.layer.bias is None:
            slopes = slopes + _constant(features)[:, None] * biases
        return slopes.T, biases

    if (found := problem.world.lead(weights)) is None:
        return False
    last.layer.weight.copy_(found[0])
    if last.layer.bias is not None:
        last.layer.bias.copy_(found[1])
    log.info("The head is first fitted to the frozen features. fit_head=false skips that.")
    return True


def _constant(features: Tensor) -> Tensor:
    """The slopes whose score is nearest to 1 on every example. They stand in for a bias."""
    x = features.double()
    moments = x.T @ x / len(x)
    ridge = 1e-4 * x.var(0).mean() * torch.eye(len(moments))
    return torch.linalg.lstsq(moments + ridge, x.mean(0)[:, None]).solution[:, 0].float()
