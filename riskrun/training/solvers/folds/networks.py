"""A neural network as a member. The folds' networks train together, as one batch of networks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from riskrun.models.fold_networks import FoldNetworks, layer_outputs
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: How often in its training a network is tried on the rows left out. A small table can be
#: overfitted well before the first of those looks, so some early steps get one too.
LOOKS, EARLY_LOOKS = 12, (8, 16, 32)
#: The most columns that get waves, and the deviation of their first frequencies.
WAVE_COLUMNS, FREQUENCY = 48, 2.0
#: A table with more rows than this gets more steps, and larger ones.
USUAL_ROWS = 16_000
DECAY = 0.05


class _AdamW:
    """On one flat tensor. torch.optim would cost more than the step of so small a network."""

    def __init__(self, initial: list[Tensor]) -> None:
        self.values, self.steps = torch.cat([part.flatten() for part in initial]), 0
        views = self.values.split([part.numel() for part in initial])
        self.parameters = [
            view.view(part.shape).detach().requires_grad_()
            for view, part in zip(views, initial, strict=True)
        ]
        self.mean, self.square, self.decay = (torch.zeros_like(self.values) for _ in range(3))
        for weights in self.decay.split([part.numel() for part in initial])[2::2]:
            weights.fill_(DECAY)

    def step(self, loss: Tensor, rate: float) -> None:
        slopes = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([slope.flatten() for slope in slopes]).nan_to_num_(0, 0, 0)
        self.steps += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.98).addcmul_(gradient, gradient, value=0.02)
        correction = math.sqrt(1 - 0.98**self.steps) / (1 - 0.9**self.steps)
        self.values.addcmul_(self.values, self.decay, value=-rate)
        self.values.addcdiv_(self.mean, self.square.sqrt().add_(1e-9), value=-rate * correction)


class _Best:
    """Each fold's best parameters so far, and their scores on the rows that it leaves out."""

    def __init__(self, folds: Folds, features: Tensor, waves: Tensor, tilt: float) -> None:
        self.features, self.waves, self.tilt = features, waves, tilt
        self.held = [folds.parts(fold)[1] for fold in range(folds.count)]
        self.judges = [folds.criterion.take(rows) for rows in self.held]
        self.least, self.scores = (
            [math.inf] * folds.count,
            folds.criterion.start().repeat(len(features), 1),
        )
        self.parameters: list[Tensor] = []

    @torch.no_grad()
    def look(self, parameters: list[Tensor]) -> None:
        self.parameters = self.parameters or [part.clone() for part in parameters]
        for fold, (held, judge) in enumerate(zip(self.held, self.judges, strict=True)):
            own = [part[fold : fold + 1] for part in parameters]
            blocks = self.features[held][None].split(4096, 1)
            scores = torch.cat([layer_outputs(x, self.waves, own)[0] for x in blocks]).double()
            if (loss := judge.tilted_loss(scores, self.tilt)) < self.least[fold]:
                self.least[fold], self.scores[held] = loss, scores
                for kept, part in zip(self.parameters, parameters, strict=True):
                    kept[fold] = part[fold]


def _batches(fitted: list[Tensor], size: int, rng: torch.Generator) -> Iterator[Tensor]:
    """Rows ``[folds, size]`` without end, each fold's in a new order for every pass."""
    usable = min(map(len, fitted)) // size * size
    while True:
        orders = [rows[torch.randperm(len(rows), generator=rng)[:usable]] for rows in fitted]
        yield from torch.stack(orders).split(size, 1)


def _one_cycle(progress: float) -> float:
    return progress / 0.1 if progress < 0.1 else (1 - progress) / 0.9


@dataclass(frozen=True)
class NetworkMember(Member):
    """SiLU layers of the ``hidden`` widths, trained for ``steps`` but at most ``passes``.

    With ``waves``, each column also enters by that many sines. That lets the network follow sharp
    changes along one column, as trees do.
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

    def _initial(self, folds: Folds, width: int, waves: int, rng: torch.Generator) -> list[Tensor]:
        count, start = folds.count, folds.criterion.start().float()
        shape = (count, 1, waves, self.waves)
        parameters = [
            FREQUENCY * torch.randn(shape, generator=rng),
            2 * math.pi * torch.rand(shape, generator=rng),
        ]
        for inputs, units in pairwise([width + waves * self.waves, *self.hidden, len(start)]):
            weights = torch.randn(count, inputs, units, generator=rng) / math.sqrt(inputs)
            parameters += [weights, torch.zeros(count, 1, units)]
        parameters[-2] *= 0.1
        parameters[-1] += start
        return parameters

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        criterion, rng = folds.criterion, torch.Generator().manual_seed(seed)
        scaling, fitting = fit_scaling(folds.rows), criterion.for_fitting()
        features = scaled(folds.rows, scaling)
        waves = scaling["graded"][: WAVE_COLUMNS if self.waves else 0]
        optimiser = _AdamW(self._initial(folds, features.shape[1], len(waves), rng))
        best = _Best(folds, features, waves, self.tilt)
        best.look(optimiser.parameters)

        fitted = [torch.from_numpy(folds.parts(fold)[0]) for fold in range(folds.count)]
        n = min(map(len, fitted))
        growth = max(1, math.sqrt(n / USUAL_ROWS))
        size = min(round(self.batch * growth), n)
        steps = min(round(self.steps * growth), max(100, self.passes * n // size))
        unit, looks = fitting.loss.unit(fitting.task) * size, 0
        for step, rows in enumerate(_batches(fitted, size, rng), start=1):
            progress, index = min(1, max(step / steps, allowance.used / 0.9)), rows.flatten()
            with torch.enable_grad():
                scores = layer_outputs(features[rows], waves, optimiser.parameters).flatten(0, 1)
                losses = fitting.losses(scores, index)
                mass = criterion.tilted_mass(scores, self.tilt, index).to(losses.dtype)
                optimiser.step(losses.dot(mass) / unit, self.rate * _one_cycle(progress))
            if progress * LOOKS >= looks + 1 or step in EARLY_LOOKS:
                looks = int(progress * LOOKS)
                best.look(optimiser.parameters)
            if progress == 1:
                break
            if step % 50 == 0:
                yield progress
        state = {"scaling": scaling, "waves": waves, "parameters": best.parameters}
        return Fitted(FoldNetworks(state), best.scores)
