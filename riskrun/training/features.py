"""A pipeline's frozen features, computed once, so that a solver takes them as its inputs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from riskrun.data.images.pixels import ImageInputs
from riskrun.data.split import Inputs, Split, TensorInputs, digest
from riskrun.errors import InputError
from riskrun.models.backbones.frozen import Backbone, head_task
from riskrun.models.pipeline import Pipeline
from riskrun.progress import Progress, log
from riskrun.training.feature_cache import FeatureCache
from riskrun.training.runner import ModelRunner, even_slices
from riskrun.training.solver import Problem
from riskrun.training.world import World


class _Extractor:
    """Runs the features stage on whole splits, and counts the examples that the cache spared."""

    def __init__(self, runner: ModelRunner, world: World, bar: Progress) -> None:
        self.runner, self.world, self.bar, self.spared = runner, world, bar, 0

    def features(self, split: Split) -> Tensor:
        backbone = self.runner.model
        # A user's Dataset may give other values each time, so its hashes would prove nothing.
        is_fixed = isinstance(split.inputs, ImageInputs | TensorInputs)
        if not (isinstance(backbone, Backbone) and is_fixed):
            return self.runner.all_outputs(split, self.bar.advance).float()
        own = self._cached(backbone, split, np.arange(*self.world.share(len(split))))
        self.bar.advance(len(split) - len(own), quiet=True)
        on_device = torch.from_numpy(own).to(self.runner.device)
        return self.world.assemble(on_device, len(split)).float()

    def _key(self, backbone: Backbone, inputs: Inputs) -> str:
        form = type(inputs).__name__, getattr(inputs, "preprocess", self.runner.task.input_shape)
        hardware = self.runner.hardware.precision, self.runner.device.type
        return digest(backbone.key, repr(form), repr(hardware))

    def _cached(self, backbone: Backbone, split: Split, rows: np.ndarray) -> np.ndarray:
        every = split.inputs.to(torch.device("cpu")).hashes(len(split))[rows]
        hashes, first, place = np.unique(every, return_index=True, return_inverse=True)
        features = np.empty((len(hashes), backbone.width), np.float32)
        if not len(rows):
            return features
        cache = FeatureCache(self._key(backbone, split.inputs))
        with cache.working_on(hashes):
            missing = cache.fill(hashes, features)
            self.spared += int(np.isin(place, missing, invert=True).sum())
            self.bar.advance(len(rows) - len(missing), quiet=True)
            index = torch.from_numpy(rows[first[missing]]).to(split.index_device)
            chunks = even_slices(0, len(missing), self.runner.hardware.chunk_size)
            batches = split.inputs.batches(index[chunk] for chunk in chunks)
            for chunk, batch in zip(chunks, batches, strict=True):
                found, done = self.runner.outputs(batch).cpu().numpy(), missing[chunk]
                if len(bad := done[~np.isfinite(found).all(1)]):
                    raise InputError(
                        f"backbone={backbone.name} gives NaN or infinite features for example "
                        f"{split.ids[rows[first[bad[0]]]]}. Check it, or use precision=fp32."
                    )
                features[done] = found
                cache.add(hashes[done], found)
                self.bar.advance(len(done))
        return features[place]


def _computed(frozen: ModelRunner, problem: Problem) -> dict[str, Tensor]:
    total = sum(map(len, problem.splits.values()))
    with Progress("Computing features", total, "examples") as bar:
        extractor = _Extractor(frozen, problem.world, bar)
        found = {name: extractor.features(split) for name, split in problem.splits.items()}
    if isinstance(backbone := frozen.model, Backbone):
        log.info(
            "%s gives %s features. Those of %s of the %s examples came from the cache.",
            backbone.name,
            f"{backbone.width:,}",
            f"{extractor.spared:,}",
            f"{total:,}",
        )
    return found


def _stand_ins(backbone: Backbone, problem: Problem) -> dict[str, Tensor]:
    rng = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(len(split), backbone.width, generator=rng).to(problem.runner.device)
        for name, split in problem.splits.items()
    }


@torch.no_grad()
def on_features(problem: Problem, trial: bool = False) -> Problem:
    """The problem that is left for the stages after the features.

    A ``trial`` only shows whether the parts fit together, so random numbers of the right shape do.
    """
    whole, pipeline = problem.runner, Pipeline.of(problem.runner.model)
    if pipeline.features is None:
        return problem
    if trial and isinstance(pipeline.features, Backbone):
        found = _stand_ins(pipeline.features, problem)
    else:
        frozen = ModelRunner(pipeline.features, whole.task, whole.loss, whole.hardware)
        found = _computed(frozen, problem)
    splits = {
        name: replace(split, inputs=TensorInputs(found[name]))
        for name, split in problem.splits.items()
    }
    task = head_task(whole.task, list(found["train"].shape[1:]))
    head, compiles = pipeline.after_features(), problem.settings.compile
    rest = ModelRunner(head, task, whole.loss, whole.hardware, compiles)
    return replace(problem, runner=rest, splits=splits, whole=whole)
