"""The gradient of a risk over one batch, in bounded memory and across workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.split import Split, Task, TensorInputs
from riskrun.models.dense import Affine
from riskrun.training.devices import World
from riskrun.training.estimators import WithinBatch
from riskrun.training.losses import LOSSES
from riskrun.training.runner import Evaluation, ModelRunner, even_slices

#: An extra forward pass pays when at most this share of the examples needs a backward pass…
SPARSE_SHARE = 0.5
#: …and parameters × examples is large enough for arithmetic to outweigh call overhead.
SPARSE_WORK = 10_000_000


class RiskGradient:
    """Leaves ∇ρ/``unit`` in each trainable parameter's ``grad``.

    A batch that fits in a chunk takes one pass. A larger one takes two: all losses without a
    graph, then chunk by chunk with the weights ∂ρ/∂ℓ, under the same random draws.
    """

    def __init__(
        self,
        runner: ModelRunner,
        split: Split,
        estimator: WithinBatch,
        world: World,
        batch_size: int,
    ) -> None:
        self.runner, self.split, self.estimator, self.world = runner, split, estimator, world
        self.parameters = [p for p in runner.model.parameters() if p.requires_grad]
        # A risk of higher degree, such as the variance, would barely move on a tiny target.
        unit = runner.loss.unit(runner.task)
        self.unit = unit * min(unit, 1) ** (estimator.risk.loss_power - 1)
        # Finding the non-zero weights would synchronise a GPU.
        self.skips_zeros = runner.device.type == "cpu" and (
            getattr(runner.model, "examples_independent", False) is True
        )
        losses, groups = torch.linspace(0, 1, 1000, dtype=torch.float64), torch.zeros(1000)
        probe = estimator.risk.gradient(losses, groups=groups)
        self.prefers_two_passes = (
            self.skips_zeros
            and float((probe != 0).float().mean()) <= SPARSE_SHARE
            and sum(p.numel() for p in self.parameters) * batch_size >= SPARSE_WORK
        )

    @torch.no_grad()
    def losses(self, batch: Tensor, key: int, limit: int | None = None) -> Tensor:
        """The batch's training-mode losses, from all workers. Batch-norm statistics stay put."""
        start, stop = self.world.share(len(batch))
        buffers = list(self.runner.model.buffers())
        before = [buffer.clone() for buffer in buffers]
        losses = torch.empty(stop - start, dtype=torch.float64, device=self.runner.device)
        size = self.runner.hardware.chunk_size
        for chunk in even_slices(start, stop, min(size, limit or size)):
            part = self.runner.training_losses(self.split, batch[chunk], key, chunk.start)
            losses[chunk.start - start : chunk.stop - start] = part
        for buffer, value in zip(buffers, before, strict=True):
            buffer.copy_(value)
        return self.world.assemble(losses, len(batch))

    def _push(self, losses: Tensor, shares: Tensor) -> None:
        # Passing the shares to backward() would make torch import SymPy, which takes a while.
        losses.dot((shares if self.unit == 1 else shares / self.unit).to(losses.dtype)).backward()

    def __call__(self, batch: Tensor, key: int) -> Tensor:
        """Compute the gradient, and return the losses of the whole batch."""
        for parameter in self.parameters:
            parameter.grad = None
        start, stop = self.world.share(len(batch))
        size = self.runner.hardware.chunk_size
        if 0 < stop - start <= size and not self.prefers_two_passes:
            own = self.runner.training_losses(self.split, batch[start:stop], key, start)
            losses = self.world.assemble(own.detach(), len(batch))
            self._push(own, self.estimator.shares(losses, batch)[start:stop])
        else:
            losses = self.losses(batch, key)
            shares = self.estimator.shares(losses, batch)
            if self.skips_zeros:
                weighted = start + shares[start:stop].nonzero()[:, 0]
                batch, shares, start, stop = batch[weighted], shares[weighted], 0, len(weighted)
            for chunk in even_slices(start, stop, size):
                own = self.runner.training_losses(self.split, batch[chunk], key, chunk.start)
                self._push(own, shares[chunk])
        self.world.add_up(self.gradients())
        return losses

    def evaluate(self, split: Split, after_chunk: Callable[[int], None]) -> Evaluation:
        """The current model on one of the run's splits."""
        return self.runner.evaluate(split, self.world, after_chunk)

    def gradients(self) -> list[Tensor]:
        """Each parameter's gradient, which is zero if the batch did not reach it."""
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            elif parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
            gradients.append(parameter.grad)
        return gradients


class _Pass(ABC):
    """Room for so many ``rows`` to go through the model and back. NumPy shares torch's memory."""

    def __init__(self, model: Affine, task: Task, rows: int) -> None:
        self.task, self._weight, self._bias = task, model.weight.detach().T, model.bias.detach()
        self._inputs = self._weight.new_empty(rows, model.in_features)
        self._outputs = self._bias.new_empty(rows, model.out_features)
        self._slopes = torch.empty_like(self._outputs)
        self.outputs, self.slopes = self._outputs.numpy(), self._slopes.numpy()
        self.inputs, self._by_output = self._inputs.numpy(), self._slopes.T

    def forward(self, targets: np.ndarray) -> np.ndarray:
        """The losses of ``inputs``."""
        torch.addmm(self._bias, self._inputs, self._weight, out=self._outputs)
        return self._losses(targets)

    def backward(self, shares: np.ndarray, gradients: list[Tensor]) -> None:
        """Write the gradient of the latest losses' weighted sum, in the weight and in the bias."""
        self._set_slopes(shares)
        torch.mm(self._by_output, self._inputs, out=gradients[0])
        torch.sum(self._slopes, 0, out=gradients[1])

    @abstractmethod
    def _losses(self, targets: np.ndarray) -> np.ndarray:
        """Those of ``outputs``."""

    @abstractmethod
    def _set_slopes(self, shares: np.ndarray) -> None:
        """Fill ``slopes`` with the gradient in ``outputs``."""

    @abstractmethod
    def predicted(self) -> Tensor | None:
        """The latest values or classes, as an :class:`Evaluation` has them."""


class _Squared(_Pass):
    def _losses(self, targets: np.ndarray) -> np.ndarray:
        self._values = self.outputs[:, 0].astype(np.float64) * self.task.scale + self.task.shift
        self._errors = self._values - targets
        return self._errors * self._errors

    def _set_slopes(self, shares: np.ndarray) -> None:
        self.slopes[:, 0] = shares * self._errors * (2 * self.task.scale)

    def predicted(self) -> Tensor:
        return torch.from_numpy(self._values)


class _CrossEntropy(_Pass):
    """A lone output is the second class's logit, and the first's is 0."""

    def __init__(self, model: Affine, task: Task, rows: int) -> None:
        super().__init__(model, task, rows)
        self._logits = self._bias.new_zeros(rows, max(2, model.out_features))
        self._own = np.s_[:, -model.out_features :]
        self._own_logits = self._logits.numpy()[self._own]
        self._starts = np.arange(rows) * self._logits.shape[1]

    def _losses(self, targets: np.ndarray) -> np.ndarray:
        self._own_logits[:] = self.outputs
        self._logs, self._true = self._logits.log_softmax(1), self._starts + targets
        return -self._logs.numpy().take(self._true)

    def _set_slopes(self, shares: np.ndarray) -> None:
        in_logs = np.zeros(self._logs.shape, np.float32)
        in_logs.put(self._true, -shares)
        in_logits = torch._log_softmax_backward_data(
            torch.from_numpy(in_logs), self._logs, 1, torch.float32
        )
        self.slopes[:] = in_logits.numpy()[self._own]

    def predicted(self) -> Tensor | None:
        return self.task.predicted(self._logits)


_PASSES: dict[str, type[_Pass]] = {"squared": _Squared, "cross_entropy": _CrossEntropy}


def _is_plain(model: nn.Module) -> bool:
    """Whether it is the built-in layer, with nothing frozen and no hook that would be skipped."""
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


def _arrays(split: Split) -> tuple[np.ndarray, np.ndarray]:
    assert isinstance(split.inputs, TensorInputs)
    return split.inputs.values.reshape(len(split), -1).numpy(force=True), split.targets.numpy()


class LinearGradient(RiskGradient):
    """For the built-in linear models under their default losses, in one process on the CPU."""

    def __init__(
        self,
        runner: ModelRunner,
        split: Split,
        estimator: WithinBatch,
        world: World,
        batch_size: int,
    ) -> None:
        super().__init__(runner, split, estimator, world, batch_size)
        self._inputs, self._targets = _arrays(split)
        self._gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        #: A pass for each size of batch, and one that holds each split's inputs.
        self._of_batches: dict[int, _Pass] = {}
        self._of_splits: dict[int, _Pass] = {}

    @staticmethod
    def suits(runner: ModelRunner, split: Split, world: World, batch_size: int) -> bool:
        model, hardware, loss = runner.model, runner.hardware, runner.loss
        if not (_is_plain(model) and isinstance(split.inputs, TensorInputs)):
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

    def _new_pass(self, rows: int) -> _Pass:
        model = self.runner.model
        assert isinstance(model, Affine)
        return _PASSES[self.runner.loss.name](model, self.runner.task, rows)

    @np.errstate(over="ignore", invalid="ignore")  # the trainer reports a divergence
    def __call__(self, batch: Tensor, key: int) -> Tensor:
        rows = batch.numpy()
        if (own := self._of_batches.get(len(rows))) is None:
            own = self._of_batches[len(rows)] = self._new_pass(len(rows))
        self._inputs.take(rows, 0, own.inputs, "clip")  # the default mode would copy them twice
        losses = torch.from_numpy(own.forward(self._targets[rows]))
        own.backward(self.estimator.shares(losses, batch).numpy() / self.unit, self._gradients)
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient
        return losses

    def gradients(self) -> list[Tensor]:
        return self._gradients

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(self, split: Split, after_chunk: Callable[[int], None]) -> Evaluation:
        if len(split) > self.runner.hardware.chunk_size:
            return super().evaluate(split, after_chunk)
        if self.runner.model.training:
            self.runner.model.eval()
        if (own := self._of_splits.get(id(split))) is None:
            own = self._of_splits[id(split)] = self._new_pass(len(split))
            own.inputs[:] = _arrays(split)[0]
        losses = own.forward(split.targets.numpy()).astype(np.float64, copy=False)
        after_chunk(len(split))
        return Evaluation(torch.from_numpy(losses), own.predicted())
