"""A neural network as a member. The folds' networks train together, as one batch of networks."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from riskrun.models.fold_networks import FoldNetworks, layer_outputs
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: How often in its training a network is tried on the rows left out.
LOOKS = 12
#: The most columns that get waves.
WAVE_COLUMNS = 48


class _AdamW:
    """On one flat tensor. torch.optim would cost more than the step of so small a network."""

    def __init__(self, values: Tensor, decay: Tensor, speed: Tensor) -> None:
        self.values, self.decay, self.speed, self.steps = values, decay, speed, 0
        self.mean, self.square = torch.zeros_like(values), torch.zeros_like(values)

    def step(self, gradient: Tensor, rate: float) -> None:
        self.steps += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.98).addcmul_(gradient, gradient, value=0.02)
        correction = math.sqrt(1 - 0.98**self.steps) / (1 - 0.9**self.steps)
        self.values.addcmul_(self.values, self.decay, value=-rate)
        divisor = self.square.sqrt().add_(1e-9).div_(self.speed)
        self.values.addcdiv_(self.mean, divisor, value=-rate * correction)


def _one_cycle(progress: float) -> float:
    return progress / 0.1 if progress < 0.1 else (1 - progress) / 0.9


@dataclass(frozen=True)
class NetworkMember(Member):
    """SiLU layers of the ``hidden`` widths. With ``waves``, each column also enters by that many
    sines, which lets the network follow sharp changes along one column as trees do.
    """

    hidden: tuple[int, ...] = (96, 96, 96)
    waves: int = 0
    frequency: float = 2.0
    rate: float = 0.01
    decay: float = 0.05
    steps: int = 2000
    passes: int = 200
    batch: int = 128
    tilt: float = 0.0
    cost = 2.0

    def _initial(self, folds: Folds, width: int, waves: int, rng: torch.Generator) -> list[Tensor]:
        count, start = folds.count, folds.criterion.start().float()
        shape = (count, 1, waves, self.waves)
        parameters = [
            self.frequency * torch.randn(shape, generator=rng),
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
        scaling = fit_scaling(folds.rows)
        waves = scaling["graded"][: WAVE_COLUMNS if self.waves else 0]
        features, fitting, mass = (
            scaled(folds.rows, scaling),
            criterion.for_fitting(),
            criterion.mass,
        )
        parts = [folds.parts(fold) for fold in range(folds.count)]
        judges = [criterion.take(held) for _, held in parts]

        initial = self._initial(folds, features.shape[1], len(waves), rng)
        flat = torch.cat([part.flatten() for part in initial])
        views = flat.split([part.numel() for part in initial])
        parameters = [
            v.view(p.shape).detach().requires_grad_() for v, p in zip(views, initial, strict=True)
        ]
        is_weight = torch.cat(
            [torch.full((p.numel(),), k > 0 and k % 2 == 0) for k, p in enumerate(initial)]
        )
        optimiser = _AdamW(flat, torch.where(is_weight, self.decay, 0), torch.ones_like(flat))

        n = min(len(fitted) for fitted, _ in parts)
        growth = max(1, math.sqrt(n / 16_000))  # a large table gets more steps, and larger ones
        batch = min(round(self.batch * growth), n)
        steps = min(round(self.steps * growth), max(100, self.passes * n // batch))
        best, least = [part.clone() for part in initial], [math.inf] * folds.count
        scores = criterion.start().repeat(len(features), 1)

        @torch.no_grad()
        def look() -> None:
            for fold, ((_, held), judge) in enumerate(zip(parts, judges, strict=True)):
                own = [part[fold : fold + 1] for part in parameters]
                blocks = features[held][None].split(4096, 1)
                current = torch.cat([layer_outputs(x, waves, own)[0] for x in blocks]).double()
                if (loss := judge.tilted_loss(current, self.tilt)) < least[fold]:
                    least[fold], scores[held] = loss, current
                    for kept, part in zip(best, parameters, strict=True):
                        kept[fold] = part[fold]

        look()
        unit, looks, step, progress = fitting.loss.unit(fitting.task), 0, 0, 0.0
        while progress < 1:
            if (at := step % (n // batch) * batch) == 0:
                order = torch.stack(
                    [
                        torch.from_numpy(x)[torch.randperm(len(x), generator=rng)[:n]]
                        for x, _ in parts
                    ]
                )
            index = order[:, at : at + batch]
            with torch.enable_grad():
                outputs = layer_outputs(features[index], waves, parameters).flatten(0, 1)
                index = index.flatten()
                losses, shares = fitting.losses(outputs, index), mass[index]
                if self.tilt:
                    own = criterion.objective.shares(
                        criterion.rows.sample(losses.detach(), index)
                    ).clamp(min=0)
                    shares = torch.lerp(shares, own / own.mean(), self.tilt)
                total = losses.dot(shares.to(losses.dtype)) / (unit * batch)
                slopes = torch.autograd.grad(total, parameters, materialize_grads=True)
            step += 1
            progress = min(1, max(step / steps, allowance.used / 0.9))
            gradient = torch.cat([slope.flatten() for slope in slopes]).nan_to_num_(0, 0, 0)
            optimiser.step(gradient, self.rate * _one_cycle(progress))
            # A small table can be overfitted well before the first of the regular looks.
            if progress * LOOKS >= looks + 1 or step in (8, 16, 32):
                looks = int(progress * LOOKS)
                look()
            if step % 50 == 0:
                yield progress
        return Fitted(
            FoldNetworks({"scaling": scaling, "waves": waves, "parameters": best}), scores
        )
