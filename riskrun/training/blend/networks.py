"""A neural network as a member. The folds' networks train together, as one batch of networks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from riskrun.models.blend import NetworkModel, network_scores
from riskrun.models.scaling import scaled
from riskrun.training.blend.member import FittedMember, Fitting, Folds, Member, TimeBudget

#: The number of evenly spaced evaluations on the held-out rows. A small table can be overfitted
#: well before the first of them, so the networks are also evaluated after some early steps.
EVALUATIONS, EARLY_STEPS = 12, (8, 16, 32)
#: The most columns that get periodic embeddings, and the standard deviation of their initial
#: frequencies.
MAX_WAVE_COLUMNS, FREQUENCY_SCALE = 48, 2.0
#: A table with more rows than this gets more steps, and larger batches.
LARGE_TABLE_ROWS = 16_000
WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class NetworkMember(Member):
    """SiLU layers of the ``hidden`` widths, trained for ``steps`` but at most ``passes`` epochs.

    With ``waves``, each numeric column also enters through that many learnt sines. That lets the
    network follow sharp changes along one column, as trees do. ``tilt`` is as for trees.
    """

    hidden: tuple[int, ...]
    waves: int = 0
    rate: float = 0.01
    steps: int = 2000
    passes: int = 200
    batch: int = 128
    tilt: float = 0.0

    @property
    def follows_objective(self) -> bool:
        return bool(self.tilt)

    def fit(self, folds: Folds, seed: int, budget: TimeBudget) -> Fitting:
        criterion, rng = folds.criterion, torch.Generator().manual_seed(seed)
        scaling, fitting = folds.scaling(), criterion.for_fitting()
        features = scaled(folds.rows, scaling)
        waves = scaling["graded"][: MAX_WAVE_COLUMNS if self.waves else 0]
        optimiser = _FlatAdamW(self._initial_parameters(folds, features.shape[1], len(waves), rng))
        best = _BestNetworks(folds, features, waves, self.tilt)
        best.update(optimiser.parameters)

        train = [torch.from_numpy(folds.train_rows(fold)) for fold in range(folds.count)]
        n = min(map(len, train))
        growth = max(1, math.sqrt(n / LARGE_TABLE_ROWS))
        size = min(round(self.batch * growth), n)
        steps = min(round(self.steps * growth), max(100, self.passes * n // size))
        unit, evaluations = fitting.loss.unit(fitting.task) * size, 0
        for step, rows in enumerate(_batches(train, size, rng), start=1):
            # Under a time limit, speed up the schedule so that it ends with 10% of the time left.
            progress, index = min(1, max(step / steps, budget.used / 0.9)), rows.flatten()
            with torch.enable_grad():
                scores = network_scores(features[rows], waves, optimiser.parameters).flatten(0, 1)
                losses = fitting.losses(scores, index)
                weights = criterion.tilted_weights(scores, self.tilt, index).to(losses.dtype)
                optimiser.step(losses.dot(weights) / unit, self.rate * _one_cycle(progress))
            if progress * EVALUATIONS >= evaluations + 1 or step in EARLY_STEPS:
                evaluations = int(progress * EVALUATIONS)
                best.update(optimiser.parameters)
            if progress == 1:
                break
            if step % 50 == 0:
                yield progress
        state = {"scaling": scaling, "waves": waves, "parameters": best.parameters}
        return FittedMember(NetworkModel(state), best.scores)

    def _initial_parameters(
        self, folds: Folds, columns: int, wave_columns: int, rng: torch.Generator
    ) -> list[Tensor]:
        """Parameters for :func:`network_scores`, whose outputs are near the best constant."""
        count, baseline = folds.count, folds.criterion.baseline().float()
        shape = (count, 1, wave_columns, self.waves)
        parameters = [
            FREQUENCY_SCALE * torch.randn(shape, generator=rng),
            2 * math.pi * torch.rand(shape, generator=rng),
        ]
        widths = [columns + wave_columns * self.waves, *self.hidden, len(baseline)]
        for inputs, units in pairwise(widths):
            weights = torch.randn(count, inputs, units, generator=rng) / math.sqrt(inputs)
            parameters += [weights, torch.zeros(count, 1, units)]
        parameters[-2] *= 0.1
        parameters[-1] += baseline
        return parameters


def _batches(train: list[Tensor], size: int, rng: torch.Generator) -> Iterator[Tensor]:
    """Endless batches ``[folds, size]`` of each fold's ``train`` rows, reshuffled every epoch."""
    usable = min(map(len, train)) // size * size
    while True:
        orders = [rows[torch.randperm(len(rows), generator=rng)[:usable]] for rows in train]
        yield from torch.stack(orders).split(size, 1)


def _one_cycle(progress: float) -> float:
    """The learning rate's factor: a linear warmup for a tenth of the steps, then a linear decay."""
    return progress / 0.1 if progress < 0.1 else (1 - progress) / 0.9


class _FlatAdamW:
    """AdamW on one flat tensor. torch.optim's overhead would exceed so small a network's step."""

    def __init__(self, initial: list[Tensor]) -> None:
        self.values, self.steps = torch.cat([part.flatten() for part in initial]), 0
        sizes = [part.numel() for part in initial]
        self.parameters = [
            view.view(part.shape).detach().requires_grad_()
            for view, part in zip(self.values.split(sizes), initial, strict=True)
        ]
        self.mean, self.square, self.decay = (torch.zeros_like(self.values) for _ in range(3))
        for of_weights in self.decay.split(sizes)[2::2]:  # neither the sines nor the biases decay
            of_weights.fill_(WEIGHT_DECAY)

    def step(self, loss: Tensor, rate: float) -> None:
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts]).nan_to_num_(0, 0, 0)
        self.steps += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.98).addcmul_(gradient, gradient, value=0.02)
        correction = math.sqrt(1 - 0.98**self.steps) / (1 - 0.9**self.steps)
        self.values.addcmul_(self.values, self.decay, value=-rate)
        self.values.addcdiv_(self.mean, self.square.sqrt().add_(1e-9), value=-rate * correction)


class _BestNetworks:
    """Early stopping: each fold's best ``parameters`` so far, and their out-of-fold ``scores``."""

    def __init__(self, folds: Folds, features: Tensor, waves: Tensor, tilt: float) -> None:
        self.features, self.waves, self.tilt = features, waves, tilt
        self.held = [folds.held_out(fold) for fold in range(folds.count)]
        self.criteria = [folds.criterion.take(rows) for rows in self.held]
        self.losses = [math.inf] * folds.count
        self.scores = folds.criterion.baseline().repeat(len(features), 1)
        self.parameters: list[Tensor] = []

    @torch.no_grad()
    def update(self, parameters: list[Tensor]) -> None:
        self.parameters = self.parameters or [part.clone() for part in parameters]
        for fold, (held, criterion) in enumerate(zip(self.held, self.criteria, strict=True)):
            network = [part[fold : fold + 1] for part in parameters]
            blocks = self.features[held][None].split(4096, 1)
            scores = torch.cat([network_scores(x, self.waves, network)[0] for x in blocks]).double()
            if (loss := criterion.validation_loss(scores, self.tilt)) < self.losses[fold]:
                self.losses[fold], self.scores[held] = loss, scores
                for kept, part in zip(self.parameters, parameters, strict=True):
                    kept[fold] = part[fold]
