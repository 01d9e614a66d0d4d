"""``optimizer=exact`` as a solver, and the translation of a training problem into a program."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]
from torch import Tensor, nn

from riskrun.errors import InputError, amount
from riskrun.models.networks import Affine, Perceptron
from riskrun.progress import log
from riskrun.training.exact.losses import ConvexLoss, CrossEntropyLoss, HuberLoss
from riskrun.training.exact.newton import STAGES, NewtonSearch, NewtonState
from riskrun.training.exact.program import Program
from riskrun.training.exact.smoothing import smoothed_risk
from riskrun.training.losses import LOSSES
from riskrun.training.runner import AfterChunk, Evaluation, ModelRunner, even_slices
from riskrun.training.solver import Problem, Solver

#: Below this many examples × coefficients², NumPy is limited to one thread.
THREADED_WORK = 10**8
#: Rounding matters if it moves the objective, or may move its optimum, by more than this share.
NOTICEABLE = 1e-4
_pools = cache(ThreadpoolController)


class ExactSolver(Solver):
    """An epoch is one stage of the search, after which the model gets the best coefficients."""

    epochs, total = STAGES, 0
    _losses: torch.Tensor | None = None

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if self.world.size > 1:
            raise InputError("optimizer=exact runs in one process. Start it without torchrun.")
        self.layer = linear_layer(self.runner.model)
        with self._threads():
            self.search = NewtonSearch(make_program(problem, self.layer), self.settings.tolerance)

    def _threads(self) -> AbstractContextManager[Any]:
        """Limit NumPy's threads on small problems, where they only compete with torch's."""
        is_small = self.layer.weight.numel() ** 2 * len(self.split) < THREADED_WORK
        return _pools().limit(limits=1, user_api="blas") if is_small else nullcontext()

    @property
    def _is_zero(self) -> bool:
        return self.search.state.rounded <= self.search.program.negligible_risk

    @property
    def _input_rounding_matters(self) -> bool:
        """Whether the inputs' own rounding may hide a noticeably better model."""
        state = self.search.state
        return state.lower - state.lower_given > NOTICEABLE * state.rounded

    @property
    def _lower(self) -> float:
        state = self.search.state
        return state.lower_given if self._input_rounding_matters else state.lower

    @property
    def _gap(self) -> float:
        return self.search.gap_of(self.search.state.rounded, self._lower)

    @property
    def _is_solved(self) -> bool:
        return self._is_zero or self._gap <= self.settings.tolerance

    def advance(self, epoch: int) -> Iterator[None]:
        if self.search.state.stage >= epoch:
            return
        with self._threads():
            for _ in self.search.stage():
                self.step += 1
                yield
        if self.search.is_done:
            self.epochs = epoch
            if not self._is_solved:
                log.warning(
                    "optimizer=exact stopped short of tolerance=%g.", self.settings.tolerance
                )
        weights = self.search.program.weights(self.search.state.best)
        with torch.no_grad():
            self.layer.weight.copy_(weights[:, : self.layer.in_features])
            if self.layer.bias is not None:
                self.layer.bias.copy_(weights[:, -1])

    def state_dict(self) -> dict[str, Any]:
        search = {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in vars(self.search.state).items()
        }
        return super().state_dict() | {"search": search}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        saved: dict[str, Any] = {
            name: value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            for name, value in state["search"].items()
        }
        self.search.state = NewtonState(**saved)
        if self.search.is_done:
            self.epochs = self.search.state.stage

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        upper = self.search.state.rounded
        return {"stages": {"upper": upper, "lower": self._lower, "gap": self._gap}}

    def facts(self) -> dict[str, Any]:
        return {"gap": self._gap, "lower_bound": self._lower, "epochs": self.epochs}

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        result = super().evaluate(name, after_chunk)
        if name == "train":
            self._losses = result.losses
        return result

    def _reached(self) -> float:
        """The objective to report.

        If rounding changes it noticeably, this is the value in ``metrics.csv``.
        """
        exact = self.search.state.rounded
        if self._losses is None:
            return exact
        computed = float(self.problem.objective(self.split.sample(self._losses).precise()))
        computed += self.search.program.ridge_penalty(self.search.state.best)
        return computed if abs(computed - exact) > NOTICEABLE * exact else exact

    def _why_unsolved(self) -> str:
        """Why the gap is above the tolerance, and what to do."""
        search = self.search
        unrounded = search.gap_of(search.state.upper)
        if self._input_rounding_matters:
            return (
                "The inputs were rounded, which may hide a better model. On the rounded ones, the "
                f"gap was {unrounded:.2g} before the weights were rounded too. If two inputs are "
                "nearly equal, as a start and an end time are, replace one by their difference. "
                "Otherwise, raise tolerance."
            )
        if unrounded <= max(self.settings.tolerance, search.gap / 2):
            dtype = str(self.layer.weight.dtype).removeprefix("torch.")
            return (
                f"It was {unrounded:.2g} before the weights were rounded to {dtype}. "
                "Raise tolerance, or centre and scale the inputs."
            )
        if search.program.whitening.drops_signal:
            return (
                "Some inputs or sample weights are too far apart in size for a proof. Remove or "
                "clip the extreme ones."
            )
        if isinstance(search.program.loss, CrossEntropyLoss) and not search.program.has_ridge:
            return (
                "If some classes can be separated, the weights grow without limit. Set "
                "weight_decay=0.0001, or raise tolerance."
            )
        return "Raise tolerance, or add some weight_decay."

    def remarks(self) -> list[str]:
        search, state, program = self.search, self.search.state, self.search.program
        what = f"training {self.problem.objective.name}"
        what += " plus weight decay" if program.has_ridge else ""
        what += " of the last stage" if self.settings.select else ""
        if state.separable:
            return [
                f"The classes are separable, so the {what} falls toward 0 as the weights grow. "
                f"It is now {state.rounded:.2g}, with overconfident probabilities. For moderate "
                "ones, set weight_decay=0.001."
            ]
        if self._is_zero:
            return [f"The model fits almost exactly: the {what} counts as 0."]
        reached = self._reached()
        gap = search.gap_of(reached, state.lower_given)
        proof = (
            f"the {what} is {amount(reached, 7)}, and no linear model has less than "
            f"{_rounded_down(state.lower_given)}, a relative gap of {_rounded_up(gap)}."
        )
        if self._is_solved and gap > self.settings.tolerance:
            proof += f" Without the allowance for rounded inputs, it is {_rounded_up(search.gap)}."
        if program.whitening.drops_noise:
            proof += (
                " That holds only if the columns that are collinear up to rounding truly are. If "
                "their difference matters, make it a column of its own."
            )
        if self._is_solved:
            return [f"Solved: {proof}"]
        return [
            f"Not solved to tolerance={self.settings.tolerance:g}: {proof} {self._why_unsolved()}"
        ]


def _rounded_up(gap: float) -> str:
    """Two digits, rounded so that the gap is never understated."""
    return f"{float(Context(2, ROUND_CEILING).create_decimal(gap)):.2g}"


def _rounded_down(bound: float) -> str:
    """Seven digits, rounded down so that a lower bound stays valid."""
    return amount(float(Context(7, ROUND_FLOOR).create_decimal(bound)), 7)


# From a training problem to a convex program, or to the reason that there is none

#: Limits on memory: the inputs and the outputs of all examples are held several times, in float64.
MAX_COEFFICIENTS, MAX_NUMBERS = 200_000, 200_000_000
#: A limit on time: whitening costs min(inputs, examples)² × max(inputs, examples).
MAX_RANK = 5_000
_OR_SGD = "or optimizer=sgd"


def linear_layer(model: nn.Module) -> nn.Linear:
    """The single linear layer that the model consists of. Refuses any other model."""
    parts: list[Any] = (
        [*model.children()] if type(model) in (nn.Sequential, Perceptron) else [model]
    )
    parts = [part for part in parts if type(part) not in (nn.Flatten, nn.Identity)]
    if len(parts) != 1 or type(parts[0]) not in (nn.Linear, Affine):
        raise InputError(
            f"optimizer=exact solves linear models, and this one is a {type(model).__name__}. "
            f"Use model=linear, model=logistic or an nn.Linear, {_OR_SGD}."
        )
    if any(part._forward_hooks or part._forward_pre_hooks for part in model.modules()):
        raise InputError(
            "optimizer=exact solves linear models, and a forward hook may make this one something "
            f"else. Remove the hook (weight_norm and pruning add one), {_OR_SGD}."
        )
    if not all(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"optimizer=exact fits every parameter. Unfreeze them, {_OR_SGD}.")
    return parts[0]


def _convex_loss(runner: ModelRunner, targets: np.ndarray, outputs: int) -> ConvexLoss:
    loss = runner.loss
    if loss == LOSSES["cross_entropy"]:
        return CrossEntropyLoss(targets, outputs)
    is_built_in = loss.task == "regression"
    if not (
        is_built_in and (loss.name in ("squared", "power_2") or loss.name.startswith("huber_"))
    ):
        raise InputError(
            f"optimizer=exact cannot solve for the loss {loss.name}. Use loss=squared, huber or "
            f"cross_entropy, {_OR_SGD}."
        )
    centred = np.ascontiguousarray((targets - runner.task.shift).reshape(len(targets), -1).T)
    if loss.name.startswith("huber_") and loss.parameter is not None:
        return HuberLoss(centred, 1.0, loss.parameter)
    return HuberLoss(centred, 2.0, math.inf)


def _inputs(problem: Problem, rows: Tensor, layer: nn.Linear) -> np.ndarray:
    """The inputs of these training ``rows`` as ``[input, example]``, with ones for any bias."""
    inputs = torch.ones(
        layer.in_features + (layer.bias is not None), len(rows), dtype=torch.float64
    )
    chunks = even_slices(0, len(rows), problem.settings.chunk_size)
    batches = problem.splits["train"].inputs.batches(rows[chunk] for chunk in chunks)
    for chunk, batch in zip(chunks, batches, strict=True):
        if not isinstance(batch, Tensor) or batch[0].numel() != layer.in_features:
            raise InputError(
                f"optimizer=exact needs one input vector per example. Give that, {_OR_SGD}."
            )
        inputs[: layer.in_features, chunk] = batch.reshape(len(batch), -1).T
    if not np.isfinite(inputs.numpy()).all():
        raise InputError("optimizer=exact needs finite inputs, and some are NaN or infinite.")
    return inputs.numpy()


def _input_precision(problem: Problem) -> float:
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
                f"Use fewer inputs or examples, {_OR_SGD}."
            )


def make_program(problem: Problem, layer: nn.Linear) -> Program:
    """The program for fitting ``layer`` to the training examples that have any weight."""
    runner, split, task = problem.runner, problem.splits["train"], problem.runner.task
    _check_size(layer, len(split))
    weights = split.weight_tensor
    mass = np.ones(len(split)) if weights is None else weights.double().numpy(force=True)
    (rows,) = (mass > 0).nonzero()
    groups = None
    if problem.objective.needs_groups and split.group_codes is not None:
        groups = np.unique(split.group_codes.numpy(force=True)[rows], return_inverse=True)[1]
    risk = smoothed_risk(problem.objective, mass[rows] / mass.sum(), groups)
    if risk is None:
        raise InputError(
            f"optimizer=exact cannot solve for {problem.objective.name}, which is not known to be "
            "convex. Use mean, cvar, max, extremile, exponential, power, chi_square, kl, entropic "
            f"with a positive aversion, their group forms or a sum of them, {_OR_SGD}."
        )
    loss = _convex_loss(runner, split.targets.numpy(force=True)[rows], layer.out_features)
    runner.check(split, seed=problem.settings.seed)
    inputs = _inputs(problem, torch.from_numpy(rows).to(split.index_device), layer)
    # The program works in the target's units, while weight_decay applies to the scaled problem.
    ridge = problem.settings.weight_decay * runner.loss.unit(task) / task.scale**2
    return Program(
        inputs, loss, risk, ridge, layer.weight.dtype, task.scale, _input_precision(problem)
    )
