"""A pipeline's frozen features, computed once, so that a solver takes them as its inputs.

The features stage is a backbone for images, or ``TextFeatures`` for a table with text, which may
hold a backbone too. A backbone's features are cached on disk.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.examples import Examples
from riskrun.data.images.inputs import ImageInputs
from riskrun.data.inputs import Inputs, TensorInputs, digest
from riskrun.data.tables.encoder import CodedInputs
from riskrun.data.text_inputs import Strings, TextInputs
from riskrun.errors import InputError
from riskrun.models.backbones import Backbone, head_task
from riskrun.models.pipeline import Pipeline
from riskrun.models.text import DocumentInputs, Documents, TextFeatures
from riskrun.progress import Progress, log
from riskrun.training.caches import FeatureCache
from riskrun.training.devices import World
from riskrun.training.runner import ModelRunner, even_slices
from riskrun.training.solver import Problem

#: The most texts in a chunk. A table's usual chunk would take minutes, with no sign of progress.
MAX_TEXTS_IN_CHUNK = 512


@torch.no_grad()
def on_features(problem: Problem, dry_run: bool = False) -> Problem:
    """The problem for the stages after the features, with the features as its inputs.

    A ``dry_run`` only shows whether the parts fit together, so it uses random features.
    """
    whole, pipeline = problem.runner, Pipeline.of(problem.runner.model)
    if (stage := pipeline.features) is None:
        return problem
    if isinstance(stage, TextFeatures):
        inputs = _text_features(stage, problem, dry_run)
    elif dry_run and isinstance(stage, Backbone):
        inputs = {
            name: TensorInputs(_random_features(len(split), stage.width, problem))
            for name, split in problem.splits.items()
        }
    else:
        computed = _compute(stage, problem.splits, problem)
        inputs = {name: TensorInputs(features) for name, features in computed.items()}
    splits = {name: replace(split, inputs=inputs[name]) for name, split in problem.splits.items()}
    task = head_task(whole.task, list(inputs["train"].values.shape[1:]))
    head, compiles = pipeline.after_features(), problem.settings.compile
    runner = ModelRunner(head, task, whole.loss, whole.hardware, compiles)
    return replace(problem, runner=runner, splits=splits, whole=whole)


def _random_features(rows: int, width: int, problem: Problem) -> Tensor:
    rng = torch.Generator().manual_seed(rows)
    return torch.randn(rows, width, generator=rng).to(problem.runner.device)


def _text_features(stage: TextFeatures, problem: Problem, dry_run: bool) -> dict[str, TensorInputs]:
    """Each split's features. A stage that is not yet fitted is fitted to the training texts."""
    for split in problem.splits.values():
        stage.check_size(_text_inputs(split).texts)
    embeddings = {} if dry_run else _embeddings(stage, problem)
    found: dict[str, TensorInputs] = {}
    for name, split in problem.splits.items():  # train comes first
        inputs = _text_inputs(split)
        if dry_run:
            rows = _random_features(len(split), stage.width, problem)
            documents = Documents.empty(len(split)) if stage.reads_ngrams else None
        else:
            counts = stage.counts(inputs.texts)
            if not stage.fitted:
                stage.fit(counts, embeddings[name])
            rows, documents = stage.features(inputs.columns.values, counts, embeddings[name])
        if documents is None:
            found[name] = TensorInputs(rows)
        else:
            codes = inputs.columns.codes if isinstance(inputs.columns, CodedInputs) else []
            found[name] = DocumentInputs(rows, codes, documents, stage.is_alone)
    return found


def _text_inputs(split: Examples) -> TextInputs:
    assert isinstance(split.inputs, TextInputs)
    return split.inputs


def _embeddings(stage: TextFeatures, problem: Problem) -> dict[str, list[Tensor]]:
    """By split, a ``[rows, width]`` tensor for each text column. Width 0 without a backbone."""
    found: dict[str, list[Tensor]] = {name: [] for name in problem.splits}
    for column in range(stage.task.texts):
        splits = {
            name: replace(split, inputs=Strings(_text_inputs(split).texts[:, [column]]))
            for name, split in problem.splits.items()
        }
        if stage.backbone is None:
            embedded = {name: torch.empty(len(split), 0) for name, split in splits.items()}
        else:
            embedded = _compute(stage.backbone, splits, problem)
        for name, features in embedded.items():
            found[name].append(features.cpu())
    return found


def _compute(
    network: nn.Module, splits: dict[str, Examples], problem: Problem
) -> dict[str, Tensor]:
    """A frozen network's float32 outputs on each of ``splits``, on the problem's device."""
    whole, total = problem.runner, sum(map(len, splits.values()))
    runner = ModelRunner(network, whole.task, whole.loss, whole.hardware)
    with Progress("Computing features", total, "examples") as bar:
        extractor = _Extractor(runner, problem.world, bar)
        found = {name: extractor.features(split) for name, split in splits.items()}
    if isinstance(network, Backbone):
        log.info(
            "%s gives %s features. Those of %s of the %s examples came from the cache.",
            network.name,
            f"{network.width:,}",
            f"{extractor.cache_hits:,}",
            f"{total:,}",
        )
    return found


class _Extractor:
    """Runs a frozen network on whole splits, through the cache where it can."""

    def __init__(self, runner: ModelRunner, world: World, bar: Progress) -> None:
        self.runner, self.world, self.bar, self.cache_hits = runner, world, bar, 0

    def features(self, split: Examples) -> Tensor:
        backbone = self.runner.model
        # A user's Dataset may give other values each time, so its hashes would prove nothing.
        is_fixed = isinstance(split.inputs, ImageInputs | TensorInputs | Strings)
        if not (isinstance(backbone, Backbone) and is_fixed):
            return self.runner.all_outputs(split, self.bar.advance).float()
        share = self._through_cache(backbone, split, np.arange(*self.world.share(len(split))))
        self.bar.advance(len(split) - len(share), quiet=True)
        on_device = torch.from_numpy(share).to(self.runner.device)
        return self.world.assemble(on_device, len(split)).float()

    def _through_cache(self, backbone: Backbone, split: Examples, rows: np.ndarray) -> np.ndarray:
        """``[len(rows), width]``. Equal inputs are computed once, and cached ones not at all."""
        all_hashes = split.inputs.to(torch.device("cpu")).hashes(len(split))[rows]
        hashes, first, inverse = np.unique(all_hashes, return_index=True, return_inverse=True)
        distinct_rows, features = rows[first], np.empty((len(hashes), backbone.width), np.float32)
        if not len(rows):
            return features
        cache = FeatureCache(self._cache_key(backbone, split.inputs))
        with cache.working_on(hashes):
            missing = cache.fill(hashes, features)
            self.cache_hits += int(np.isin(inverse, missing, invert=True).sum())
            self.bar.advance(len(rows) - len(missing), quiet=True)
            index = torch.from_numpy(distinct_rows[missing]).to(split.index_device)
            chunks = even_slices(0, len(missing), self._chunk_size(split))
            batches = split.inputs.batches(index[chunk] for chunk in chunks)
            for chunk, batch in zip(chunks, batches, strict=True):
                computed, done = self.runner.outputs(batch).cpu().numpy(), missing[chunk]
                if len(bad := done[~np.isfinite(computed).all(1)]):
                    raise InputError(
                        f"backbone={backbone.name} gives NaN or infinite features for example "
                        f"{split.ids[distinct_rows[bad[0]]]}. Check it, or use precision=fp32."
                    )
                features[done] = computed
                cache.add(hashes[done], computed)
                self.bar.advance(len(done))
        return features[inverse]

    def _cache_key(self, backbone: Backbone, inputs: Inputs) -> str:
        shape = None if isinstance(inputs, Strings) else self.runner.task.input_shape
        form = type(inputs).__name__, getattr(inputs, "preprocess", shape)
        hardware = self.runner.hardware.precision, self.runner.device.type
        return digest(backbone.key, repr(form), repr(hardware))

    def _chunk_size(self, split: Examples) -> int:
        size = self.runner.hardware.chunk_size
        return min(size, MAX_TEXTS_IN_CHUNK) if isinstance(split.inputs, Strings) else size
