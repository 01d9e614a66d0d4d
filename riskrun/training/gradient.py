"""The gradient of a risk over one batch, in bounded memory and across workers.

By the chain rule, ∇ρ = Σᵢ (∂ρ/∂ℓᵢ) ∇ℓᵢ. An estimator gives each example's share ∂ρ/∂ℓᵢ from the
batch's losses, and :class:`RiskGradient` back-propagates their weighted sum.
:class:`LinearGradient` is its fast path for linear models.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.task import Task
from riskrun.models.networks import Affine
from riskrun.risks.replay import buffers_of, restoring
from riskrun.training.devices import World
from riskrun.training.estimators import Estimator, batch_sample
from riskrun.training.learnt import Learnt
from riskrun.training.losses import LOSSES, LossFunction
from riskrun.training.runner import AfterChunk, Evaluation, ModelRunner, even_slices

#: It pays to find the examples of non-zero share first, by an extra forward pass, if they are at
#: most this fraction of a batch…
SPARSE_SHARE = 0.5
#: …and parameters × examples is at least this, so that arithmetic outweighs the calls' overhead.
SPARSE_WORK = 10_000_000


class RiskGradient:
    """Calling it with a batch leaves ∇ρ/``unit`` in each trainable parameter's ``grad``.

    A batch that fits in a chunk takes one pass. A larger one takes two: all losses without a
    graph, and then a backward pass for each chunk, under the same random draws.
    """

    #: The loss of which ρ is taken, if that is not the runner's plain loss.
    modified_loss: LossFunction | None = None

    def __init__(
        self,
        runner: ModelRunner,
        split: Examples,
        estimator: Estimator,
        world: World,
        batch_size: int,
    ) -> None:
        self.runner, self.split, self.estimator, self.world = runner, split, estimator, world
        self.parameters = [p for p in runner.model.parameters() if p.requires_grad]
        self._of_risk: list[nn.Parameter] = []
        # A risk of higher degree, such as the variance, would barely move on a tiny target.
        unit = runner.loss.unit(runner.task)
        self.unit = unit * min(unit, 1) ** (estimator.risk.loss_power - 1)
        #: Whether examples of share 0 skip the backward pass. On a GPU, finding them would force a
        #: sync.
        self.skips_zeros = runner.device.type == "cpu" and (
            getattr(runner.model, "examples_independent", False) is True
        )
        losses, groups = torch.linspace(0, 1, 1000, dtype=torch.float64), torch.zeros(1000)
        shares = estimator.risk.gradient(losses, groups=groups)
        self.prefers_two_passes = (
            self.skips_zeros
            and float((shares != 0).float().mean()) <= SPARSE_SHARE
            and sum(p.numel() for p in self.parameters) * batch_size >= SPARSE_WORK
        )

    def also_train(self, learnt: Learnt) -> None:
        """Add the parameters of the loss and of the risk, and move them to the model's device."""
        learnt.move(self.runner.device)
        self.parameters += learnt.parameters()
        self._of_risk = learnt.parameters("objective")

    def __call__(self, batch: Tensor, key: int) -> Tensor:
        """Compute the gradient on the examples with these indices, and return their plain losses.

        ``key`` is the step's random seed. Each worker computes its part, and all get the sum.
        """
        for parameter in self.parameters:
            parameter.grad = None
        start, stop = self.world.share(len(batch))
        size = self.runner.hardware.chunk_size
        if 0 < stop - start <= size and not self.prefers_two_passes:
            own, plain = self._forward(batch[start:stop], key, start)
            losses, plain = own.detach(), plain.detach()
            if self.world.size > 1:  # as in losses(), since another worker may need two passes
                both = torch.stack([losses, plain], 1)
                losses, plain = self.world.assemble(both, len(batch)).T.contiguous()
            self._backward(own, self._shares(losses, batch)[start:stop])
        else:
            losses, plain = self.losses(batch, key)
            shares = self._shares(losses, batch)
            if self.skips_zeros:
                kept = start + shares[start:stop].nonzero()[:, 0]
                batch, shares, start, stop = batch[kept], shares[kept], 0, len(kept)
            for chunk in even_slices(start, stop, size):
                self._backward(self._forward(batch[chunk], key, chunk.start)[0], shares[chunk])
        self.world.add_up(self.gradients())
        return plain

    def risk(self, batch: Tensor, key: int) -> Tensor:
        """Compute the gradient as a call does, and return the plain losses' ρ/``unit``."""
        with torch.enable_grad():
            losses = self(batch, key)
        return self.estimator.risk(self.split.sample(losses.double(), batch)).detach() / self.unit

    def _shares(self, losses: Tensor, batch: Tensor) -> Tensor:
        """∂ρ/∂ℓ. Any parameters of the risk get this worker's part of the batch's gradient."""
        if self._of_risk:
            sample, weightless = batch_sample(self.split, losses, batch)
            risk = torch.where(weightless, 0, self.estimator.risk(sample))
            (risk / (self.unit * self.world.size)).backward(inputs=self._of_risk)
        return self.estimator.shares(losses, batch)

    def _forward(self, index: Tensor, key: int, position: int) -> tuple[Tensor, Tensor]:
        """The losses that are trained on, and the plain ones, which are usually the same tensor."""
        predictions = self.runner.training_predictions(self.split, index, key, position)
        targets = self.split.targets[index]
        if self.modified_loss is None:
            return (plain := self.runner.loss(predictions, targets)), plain
        plain = self.runner.loss(predictions.detach(), targets)
        return self.modified_loss(predictions, targets), plain

    def _backward(self, losses: Tensor, shares: Tensor) -> None:
        # Passing the shares to backward() would make torch import SymPy, which takes a while.
        losses.dot((shares if self.unit == 1 else shares / self.unit).to(losses.dtype)).backward()

    @torch.no_grad()
    def losses(self, batch: Tensor, key: int, limit: int | None = None) -> Tensor:
        """``[2, batch]``: the losses that are trained on and the plain ones, from all workers.

        The model is in training mode, and takes chunks of at most ``limit``. Batch norm's running
        statistics are left as they were.
        """
        start, stop = self.world.share(len(batch))
        losses = torch.empty(stop - start, 2, dtype=torch.float64, device=self.runner.device)
        size = self.runner.hardware.chunk_size
        with restoring(buffers_of(self.runner.model.modules())):
            for chunk in even_slices(start, stop, min(size, limit or size)):
                part = torch.stack(self._forward(batch[chunk], key, chunk.start), 1)
                losses[chunk.start - start : chunk.stop - start] = part
        return self.world.assemble(losses, len(batch)).T.contiguous()

    def probe(self) -> Tensor:
        """Two examples' losses in training mode, for their graph. The model stays as it was."""
        rows = torch.arange(2, device=self.split.index_device) % len(self.split)
        buffers = buffers_of(self.runner.model.train().modules())
        with restoring(buffers), torch.compiler.set_stance("force_eager"):
            return self.runner.training_losses(self.split, rows, 0, 0)

    def gradients(self) -> list[Tensor]:
        """Each parameter's dense gradient, which is zero if the batch did not reach it."""
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            elif parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
            gradients.append(parameter.grad)
        return gradients

    def evaluate(self, split: Examples, after_chunk: AfterChunk) -> Evaluation:
        """The current model's evaluation on a split. It is here so that it can have a fast path."""
        return self.runner.evaluate(split, self.world, after_chunk)


class LinearGradient(RiskGradient):
    """The gradient in closed form for a linear model, whose step is mostly torch's overhead.

    It is for the built-in linear models under their default losses, in one process on the CPU.
    Each number is rounded as autograd rounds it, so sums and exponentials are left to torch. Near
    the optimum of a tail risk, a change in the last digit would reorder the losses and change the
    run.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._weight, self._bias = self.parameters[0].detach().T, self.parameters[1].detach()
        self._gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        #: The inputs and targets by ``id(split)``.
        self._tables = {id(self.split): _as_table(self.split)}

    @staticmethod
    def suits(runner: ModelRunner, split: Examples, world: World, batch_size: int) -> bool:
        model, hardware, loss = runner.model, runner.hardware, runner.loss
        if not (_is_plain_affine(model) and isinstance(split.inputs, TensorInputs)):
            return False
        return (
            loss.name in _CLOSED_FORMS
            and loss is LOSSES[loss.name]
            and split.targets.ndim == 1
            and (runner.device.type, world.size) == ("cpu", 1)
            and hardware.precision != "bf16"
            and batch_size <= hardware.chunk_size
            and sum(p.numel() for p in model.parameters()) * batch_size < SPARSE_WORK
        )

    @np.errstate(over="ignore", invalid="ignore")  # the trainer reports a divergence
    def __call__(self, batch: Tensor, key: int) -> Tensor:
        inputs, targets = self._tables[id(self.split)]
        inputs = inputs.index_select(0, batch)
        losses, _, slopes_for = self._in_closed_form(inputs, targets.take(batch.numpy()))
        slopes = slopes_for(self.estimator.shares(losses, batch).numpy() / self.unit)
        torch.mm(slopes.t(), inputs, out=self._gradients[0])
        torch.sum(slopes, 0, out=self._gradients[1])
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        return losses

    def gradients(self) -> list[Tensor]:
        return self._gradients

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(self, split: Examples, after_chunk: AfterChunk) -> Evaluation:
        if len(split) > self.runner.hardware.chunk_size:
            return super().evaluate(split, after_chunk)
        if self.runner.model.training:
            self.runner.model.eval()
        if id(split) not in self._tables:
            self._tables[id(split)] = _as_table(split)
        losses, predictions, _ = self._in_closed_form(*self._tables[id(split)])
        after_chunk(len(split))
        return Evaluation(losses.double(), self.runner.task.predicted(predictions))

    def _in_closed_form(self, inputs: Tensor, targets: np.ndarray) -> "_Forward":
        outputs = torch.addmm(self._bias, inputs, self._weight)
        return _CLOSED_FORMS[self.runner.loss.name](outputs, targets, self.runner.task)


def _is_plain_affine(model: nn.Module) -> bool:
    """Whether ``model`` is the built-in layer, with nothing frozen and no hook to be skipped."""
    if type(model) is not Affine:
        return False
    parameters = list(model.parameters())
    hooks = [model._forward_pre_hooks, model._forward_hooks]
    hooks += [model._backward_pre_hooks, model._backward_hooks]
    return (
        len(parameters) == 2
        and all(p.requires_grad and p.dtype == torch.float32 for p in parameters)
        and not any([*hooks, *(p._backward_hooks for p in parameters)])
    )


def _as_table(split: Examples) -> tuple[Tensor, np.ndarray]:
    """The float32 inputs ``[n, features]`` and the targets ``[n]``."""
    assert isinstance(split.inputs, TensorInputs)
    inputs = split.inputs.values.detach().reshape(len(split), -1)
    return inputs.float().contiguous(), split.targets.numpy()


class _Forward(NamedTuple):
    """What a closed form computes from a model's outputs ``[rows, outputs]``."""

    losses: Tensor
    #: As ``Task.predictions`` gives them.
    predictions: Tensor
    #: From the losses' shares to the gradient of their weighted sum in the outputs.
    slopes: Callable[[np.ndarray], Tensor]


def _squared(outputs: Tensor, targets: np.ndarray, task: Task) -> _Forward:
    values = outputs.numpy()[:, 0].astype(np.float64) * task.scale + task.shift
    errors = values - targets

    def slopes(shares: np.ndarray) -> Tensor:
        return torch.from_numpy((shares * errors * (2 * task.scale)).astype(np.float32)[:, None])

    return _Forward(torch.from_numpy(errors * errors), torch.from_numpy(values), slopes)


def _cross_entropy(outputs: Tensor, targets: np.ndarray, task: Task) -> _Forward:
    logits = outputs
    if outputs.shape[1] == 1:  # that is the second class's logit, and the first's is 0
        logits = outputs.new_zeros(len(targets), 2)
        logits.numpy()[:, 1] = outputs.numpy()[:, 0]
    logs, own = logits.log_softmax(1), np.arange(0, logits.numel(), logits.shape[1]) + targets

    def slopes(shares: np.ndarray) -> Tensor:
        upstream = np.zeros(logs.shape, np.float32)
        upstream.put(own, -shares)
        found = torch._log_softmax_backward_data(torch.from_numpy(upstream), logs, 1, torch.float32)
        return found if logits is outputs else torch.from_numpy(found.numpy()[:, 1:].copy())

    return _Forward(torch.from_numpy(-logs.numpy().take(own)), logits, slopes)


_CLOSED_FORMS = {"squared": _squared, "cross_entropy": _cross_entropy}
