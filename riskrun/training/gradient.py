"""The gradient of a risk over one batch, in bounded memory and across workers.

By the chain rule, ∇ρ = Σᵢ (∂ρ/∂ℓᵢ) ∇ℓᵢ. An estimator gives each example's share ∂ρ/∂ℓᵢ from the
batch's losses, and :class:`RiskGradient` back-propagates their weighted sum.
:class:`LinearGradient` is its fast path for linear models.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.task import Task
from riskrun.models.networks import Affine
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
        with keeping(self.runner.model.buffers()):
            for chunk in even_slices(start, stop, min(size, limit or size)):
                part = torch.stack(self._forward(batch[chunk], key, chunk.start), 1)
                losses[chunk.start - start : chunk.stop - start] = part
        return self.world.assemble(losses, len(batch)).T.contiguous()

    def probe(self) -> Tensor:
        """Two examples' losses in training mode, for their graph. The model stays as it was."""
        rows = torch.arange(2, device=self.split.index_device) % len(self.split)
        with keeping(self.runner.model.train().buffers()), torch.compiler.set_stance("force_eager"):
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


@contextmanager
def keeping(tensors: Iterable[Tensor]) -> Iterator[None]:
    """On exit, give ``tensors`` back the values that they have now."""
    kept = [(tensor, tensor.detach().clone()) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, value in kept:
            tensor.detach().copy_(value)


class LinearGradient(RiskGradient):
    """The gradient in closed form for a linear model, whose step is mostly torch's overhead.

    It is for the built-in linear models under their default losses, in one process on the CPU.
    Each number is rounded as autograd rounds it, so sums and exponentials are left to torch. Near
    the optimum of a tail risk, a change in the last digit would reorder the losses and change the
    run.
    """

    def __init__(
        self,
        runner: ModelRunner,
        split: Examples,
        estimator: Estimator,
        world: World,
        batch_size: int,
    ) -> None:
        super().__init__(runner, split, estimator, world, batch_size)
        self._inputs, self._targets = _as_arrays(split)
        self._gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._pass_by_batch_size: dict[int, _LinearPass] = {}
        #: By ``id(split)``. Each of these holds its split's inputs.
        self._pass_by_split: dict[int, _LinearPass] = {}

    @staticmethod
    def suits(runner: ModelRunner, split: Examples, world: World, batch_size: int) -> bool:
        model, hardware, loss = runner.model, runner.hardware, runner.loss
        if not (_is_plain_affine(model) and isinstance(split.inputs, TensorInputs)):
            return False
        return (
            loss.name in _PASSES
            and loss is LOSSES[loss.name]
            and split.targets.ndim == 1
            and (runner.device.type, world.size) == ("cpu", 1)
            and hardware.precision != "bf16"
            and batch_size <= hardware.chunk_size
            and sum(p.numel() for p in model.parameters()) * batch_size < SPARSE_WORK
        )

    def _new_pass(self, rows: int) -> "_LinearPass":
        model = self.runner.model
        assert isinstance(model, Affine)
        return _PASSES[self.runner.loss.name](model, self.runner.task, rows)

    @np.errstate(over="ignore", invalid="ignore")  # the trainer reports a divergence
    def __call__(self, batch: Tensor, key: int) -> Tensor:
        rows = batch.numpy()
        if (linear := self._pass_by_batch_size.get(len(rows))) is None:
            linear = self._pass_by_batch_size[len(rows)] = self._new_pass(len(rows))
        self._inputs.take(rows, 0, linear.inputs, "clip")  # the default mode would copy them twice
        losses = torch.from_numpy(linear.forward(self._targets[rows]))
        linear.backward(self.estimator.shares(losses, batch).numpy() / self.unit, self._gradients)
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
        if (linear := self._pass_by_split.get(id(split))) is None:
            linear = self._pass_by_split[id(split)] = self._new_pass(len(split))
            linear.inputs[:] = _as_arrays(split)[0]
        losses = linear.forward(split.targets.numpy()).astype(np.float64, copy=False)
        after_chunk(len(split))
        return Evaluation(torch.from_numpy(losses), linear.predicted())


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


def _as_arrays(split: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The inputs ``[n, features]`` and the targets ``[n]``."""
    assert isinstance(split.inputs, TensorInputs)
    return split.inputs.values.reshape(len(split), -1).numpy(force=True), split.targets.numpy()


class _LinearPass(ABC):
    """The buffers for a fixed number of ``rows`` to go through the model and back.

    ``inputs`` is ``[rows, features]``. ``outputs`` and ``slopes``, the gradient with respect to the
    outputs, are ``[rows, outputs]``. These arrays share their memory with the tensors.
    """

    def __init__(self, model: Affine, task: Task, rows: int) -> None:
        self.task, self._weight, self._bias = task, model.weight.detach().T, model.bias.detach()
        self._inputs = self._weight.new_empty(rows, model.in_features)
        self._outputs = self._bias.new_empty(rows, model.out_features)
        self._slopes = torch.empty_like(self._outputs)
        self._slopes_transposed = self._slopes.T
        self.inputs, self.outputs = self._inputs.numpy(), self._outputs.numpy()
        self.slopes = self._slopes.numpy()

    def forward(self, targets: np.ndarray) -> np.ndarray:
        """The losses of the rows that are now in ``inputs``."""
        torch.addmm(self._bias, self._inputs, self._weight, out=self._outputs)
        return self._losses(targets)

    def backward(self, shares: np.ndarray, gradients: list[Tensor]) -> None:
        """Fill ``gradients``, the weight's and the bias's, for the latest losses' weighted sum."""
        self._set_slopes(shares)
        torch.mm(self._slopes_transposed, self._inputs, out=gradients[0])
        torch.sum(self._slopes, 0, out=gradients[1])

    @abstractmethod
    def _losses(self, targets: np.ndarray) -> np.ndarray:
        """The losses of ``outputs``."""

    @abstractmethod
    def _set_slopes(self, shares: np.ndarray) -> None:
        """Fill ``slopes``, for the latest losses' weighted sum."""

    @abstractmethod
    def predicted(self) -> Tensor | None:
        """The latest predicted values or classes, as an ``Evaluation`` has them."""


class _SquaredPass(_LinearPass):
    def _losses(self, targets: np.ndarray) -> np.ndarray:
        self._values = self.outputs[:, 0].astype(np.float64) * self.task.scale + self.task.shift
        self._errors = self._values - targets
        return self._errors * self._errors

    def _set_slopes(self, shares: np.ndarray) -> None:
        self.slopes[:, 0] = shares * self._errors * (2 * self.task.scale)

    def predicted(self) -> Tensor:
        return torch.from_numpy(self._values)


class _CrossEntropyPass(_LinearPass):
    """A model with one output gives the second class's logit, and the first's is 0."""

    def __init__(self, model: Affine, task: Task, rows: int) -> None:
        super().__init__(model, task, rows)
        self._logits = self._bias.new_zeros(rows, max(2, model.out_features))
        self._model_columns = np.s_[:, -model.out_features :]
        self._model_logits = self._logits.numpy()[self._model_columns]
        self._row_starts = np.arange(rows) * self._logits.shape[1]

    def _losses(self, targets: np.ndarray) -> np.ndarray:
        self._model_logits[:] = self.outputs
        self._log_probabilities = self._logits.log_softmax(1)
        self._flat_targets = self._row_starts + targets
        return -self._log_probabilities.numpy().take(self._flat_targets)

    def _set_slopes(self, shares: np.ndarray) -> None:
        upstream = np.zeros(self._logits.shape, np.float32)
        upstream.put(self._flat_targets, -shares)
        slopes = torch._log_softmax_backward_data(
            torch.from_numpy(upstream), self._log_probabilities, 1, torch.float32
        )
        self.slopes[:] = slopes.numpy()[self._model_columns]

    def predicted(self) -> Tensor | None:
        return self.task.predicted(self._logits)


_PASSES: dict[str, type[_LinearPass]] = {
    "squared": _SquaredPass,
    "cross_entropy": _CrossEntropyPass,
}
