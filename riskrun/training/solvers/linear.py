"""A linear model's losses and gradient in closed form, where torch's bookkeeping is most of a step.

Each number is rounded as autograd rounds it, so sums and exponentials are left to torch. Near the
optimum of a tail risk, a change in the last digit would reorder the losses and change the run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.split import Split, Task, TensorInputs
from riskrun.models.dense import Affine
from riskrun.training.losses import LOSSES
from riskrun.training.runner import Evaluation, ModelRunner
from riskrun.training.solvers.estimators import WithinBatch
from riskrun.training.solvers.gradient import SPARSE_WORK, RiskGradient
from riskrun.training.world import World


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
