"""A training problem as a convex program, or the reason why it is none."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.errors import InputError
from riskrun.models.dense import Affine, Perceptron
from riskrun.training.losses import LOSSES
from riskrun.training.runner import ModelRunner, even_slices
from riskrun.training.solver import Problem
from riskrun.training.solvers.exact.losses import ConvexLoss, CrossEntropy, Huber
from riskrun.training.solvers.exact.program import Program
from riskrun.training.solvers.exact.terms import as_term

#: The inputs and the outputs of all examples are held several times, in float64.
MAX_COEFFICIENTS, MAX_NUMBERS = 200_000, 200_000_000
#: Whitening takes the square of the lesser of inputs and examples, times the greater.
MAX_RANK = 5_000
OTHERWISE = "or optimizer=sgd"


def linear_layer(model: nn.Module) -> nn.Linear:
    """The one layer that the model consists of."""
    parts: list[Any] = (
        [*model.children()] if type(model) in (nn.Sequential, Perceptron) else [model]
    )
    parts = [part for part in parts if type(part) not in (nn.Flatten, nn.Identity)]
    if len(parts) != 1 or type(parts[0]) not in (nn.Linear, Affine):
        raise InputError(
            f"optimizer=exact solves linear models, and this one is a {type(model).__name__}. "
            f"Use model=linear, model=logistic or an nn.Linear, {OTHERWISE}."
        )
    if any(part._forward_hooks or part._forward_pre_hooks for part in model.modules()):
        raise InputError(
            "optimizer=exact solves linear models, and a forward hook may make this one something "
            f"else. Remove the hook (weight_norm and pruning add one), {OTHERWISE}."
        )
    if not all(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"optimizer=exact fits every parameter. Unfreeze them, {OTHERWISE}.")
    return parts[0]


def _convex_loss(runner: ModelRunner, targets: np.ndarray, outputs: int) -> ConvexLoss:
    loss = runner.loss
    if loss == LOSSES["cross_entropy"]:
        return CrossEntropy(targets, outputs)
    is_built_in = loss.task == "regression"
    if not (
        is_built_in and (loss.name in ("squared", "power_2") or loss.name.startswith("huber_"))
    ):
        raise InputError(
            f"optimizer=exact cannot solve for the loss {loss.name}. Use loss=squared, huber or "
            f"cross_entropy, {OTHERWISE}."
        )
    centred = np.ascontiguousarray((targets - runner.task.shift).reshape(len(targets), -1).T)
    if loss.name.startswith("huber_") and loss.parameter is not None:
        return Huber(centred, 1.0, loss.parameter)
    return Huber(centred, 2.0, math.inf)


def _inputs(problem: Problem, rows: Tensor, layer: nn.Linear) -> np.ndarray:
    """``[input, example]`` with a row of ones for the bias."""
    inputs = torch.ones(
        layer.in_features + (layer.bias is not None), len(rows), dtype=torch.float64
    )
    chunks = even_slices(0, len(rows), problem.settings.chunk_size)
    batches = problem.splits["train"].inputs.batches(rows[chunk] for chunk in chunks)
    for chunk, batch in zip(chunks, batches, strict=True):
        if not isinstance(batch, Tensor) or batch[0].numel() != layer.in_features:
            raise InputError(
                f"optimizer=exact needs one input vector per example. Give that, {OTHERWISE}."
            )
        inputs[: layer.in_features, chunk] = batch.reshape(len(batch), -1).T
    if not np.isfinite(inputs.numpy()).all():
        raise InputError("optimizer=exact needs finite inputs, and some are NaN or infinite.")
    return inputs.numpy()


def _rounding(problem: Problem) -> float:
    """The relative error of inputs that are held in less precision than a file's numbers."""
    split = problem.splits["train"]
    first = split.inputs.fetch(torch.zeros(1, dtype=torch.int64, device=split.index_device))
    assert isinstance(first, Tensor)
    is_narrow = first.is_floating_point() and first.dtype != torch.float64
    return torch.finfo(first.dtype).eps / 2 if is_narrow else 0.0


def _check_size(layer: nn.Linear, examples: int) -> None:
    sizes = {
        "coefficients": (sum(part.numel() for part in layer.parameters()), MAX_COEFFICIENTS),
        "inputs × examples": (layer.in_features * examples, MAX_NUMBERS),
        "outputs × examples": (layer.out_features * examples, MAX_NUMBERS),
        "as the lesser of inputs and examples": (min(layer.in_features, examples), MAX_RANK),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            raise InputError(
                f"optimizer=exact takes at most {most:,} {what}, and this problem has {size:,}. "
                f"Use fewer inputs or examples, {OTHERWISE}."
            )


def read_program(problem: Problem, layer: nn.Linear) -> Program:
    """Examples of weight zero are left out."""
    runner, split, task = problem.runner, problem.splits["train"], problem.runner.task
    _check_size(layer, len(split))
    mass = (
        np.ones(len(split)) if split.weights is None else split.weights.double().numpy(force=True)
    )
    (rows,) = (mass > 0).nonzero()
    groups = None
    if problem.objective.needs_groups and split.group_codes is not None:
        groups = np.unique(split.group_codes.numpy(force=True)[rows], return_inverse=True)[1]
    term = as_term(problem.objective, mass[rows] / mass.sum(), groups)
    if term is None:
        raise InputError(
            f"optimizer=exact cannot solve for {problem.objective.name}, which is not known to be "
            "convex. Use mean, cvar, max, extremile, exponential, power, chi_square, kl, entropic "
            f"with a positive aversion, their group forms or a sum of them, {OTHERWISE}."
        )
    loss = _convex_loss(runner, split.targets.numpy(force=True)[rows], layer.out_features)
    runner.check(split, seed=problem.settings.seed)
    inputs = _inputs(problem, torch.from_numpy(rows).to(split.index_device), layer)
    # The program's predictions and risk are in the target's units, and Eq. (7)'s are scaled.
    ridge = problem.settings.weight_decay * runner.loss.unit(task) / task.scale**2
    return Program(inputs, loss, term, ridge, layer.weight.dtype, task.scale, _rounding(problem))
