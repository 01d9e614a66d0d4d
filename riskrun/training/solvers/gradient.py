"""The gradient of a risk over one batch, in bounded memory and across workers."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskrun.data.split import Split
from riskrun.training.runner import Evaluation, ModelRunner, even_slices
from riskrun.training.solvers.estimators import WithinBatch
from riskrun.training.world import World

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
