"""A pipeline's frozen features, computed once, so that a solver takes them as its inputs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.encoding.encoder import CodedInputs
from riskrun.data.images.pixels import ImageInputs
from riskrun.data.split import Inputs, Split, TensorInputs, digest
from riskrun.data.text_inputs import Strings, TextInputs
from riskrun.errors import InputError
from riskrun.models.backbones.frozen import Backbone, head_task
from riskrun.models.pipeline import Pipeline
from riskrun.models.text.documents import DocumentInputs, Documents
from riskrun.models.text.features import TextFeatures
from riskrun.progress import Progress, log
from riskrun.training.caches import FeatureCache
from riskrun.training.devices import World
from riskrun.training.runner import ModelRunner, even_slices
from riskrun.training.solver import Problem

#: A table's usual chunk of texts would take minutes, with no sign of progress.
TEXTS_AT_ONCE = 512


class _Extractor:
    """Runs the features stage on whole splits, and counts the examples that the cache spared."""

    def __init__(self, runner: ModelRunner, world: World, bar: Progress) -> None:
        self.runner, self.world, self.bar, self.spared = runner, world, bar, 0

    def features(self, split: Split) -> Tensor:
        backbone = self.runner.model
        # A user's Dataset may give other values each time, so its hashes would prove nothing.
        is_fixed = isinstance(split.inputs, ImageInputs | TensorInputs | Strings)
        if not (isinstance(backbone, Backbone) and is_fixed):
            return self.runner.all_outputs(split, self.bar.advance).float()
        own = self._cached(backbone, split, np.arange(*self.world.share(len(split))))
        self.bar.advance(len(split) - len(own), quiet=True)
        on_device = torch.from_numpy(own).to(self.runner.device)
        return self.world.assemble(on_device, len(split)).float()

    def _key(self, backbone: Backbone, inputs: Inputs) -> str:
        shape = None if isinstance(inputs, Strings) else self.runner.task.input_shape
        form = type(inputs).__name__, getattr(inputs, "preprocess", shape)
        hardware = self.runner.hardware.precision, self.runner.device.type
        return digest(backbone.key, repr(form), repr(hardware))

    def _chunk_size(self, split: Split) -> int:
        size = self.runner.hardware.chunk_size
        return min(size, TEXTS_AT_ONCE) if isinstance(split.inputs, Strings) else size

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
            chunks = even_slices(0, len(missing), self._chunk_size(split))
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


def _random(width: int, split: Split, problem: Problem) -> Tensor:
    rng = torch.Generator().manual_seed(len(split))
    return torch.randn(len(split), width, generator=rng).to(problem.runner.device)


def _run(stage: nn.Module, problem: Problem) -> dict[str, Tensor]:
    whole = problem.runner
    return _computed(ModelRunner(stage, whole.task, whole.loss, whole.hardware), problem)


def _texts_of(split: Split) -> TextInputs:
    assert isinstance(split.inputs, TextInputs)
    return split.inputs


def _embeddings(stage: TextFeatures, problem: Problem) -> dict[str, list[Tensor]]:
    """Each split's, for each of its columns of text."""
    found: dict[str, list[Tensor]] = {name: [] for name in problem.splits}
    for column in range(stage.task.texts):
        splits = {
            name: replace(split, inputs=Strings(_texts_of(split).texts[:, [column]]))
            for name, split in problem.splits.items()
        }
        if stage.backbone is None:
            own = {name: torch.empty(len(split), 0) for name, split in splits.items()}
        else:
            own = _run(stage.backbone, replace(problem, splits=splits))
        for name, embedded in own.items():
            found[name].append(embedded.cpu())
    return found


def _with_documents(
    rows: Tensor, documents: Documents | None, split: Split, stage: TextFeatures
) -> TensorInputs:
    if documents is None:
        return TensorInputs(rows)
    columns = _texts_of(split).columns
    codes = columns.codes if isinstance(columns, CodedInputs) else []
    return DocumentInputs(rows, codes, documents, stage.is_alone)


def _of_texts(stage: TextFeatures, problem: Problem, trial: bool) -> dict[str, TensorInputs]:
    """A stage that no earlier run has fitted is fitted here, to the training texts."""
    splits, found = problem.splits, {}
    for split in splits.values():
        stage.check_size(_texts_of(split).texts)
    if trial:
        for name, split in splits.items():
            rows = _random(stage.width, split, problem)
            documents = Documents.empty(len(split)) if stage.reads_ngrams else None
            found[name] = _with_documents(rows, documents, split, stage)
        return found
    embeddings = _embeddings(stage, problem)
    for name, split in splits.items():  # train comes first
        inputs = _texts_of(split)
        counts = stage.counts(inputs.texts)
        if not stage.fitted:
            stage.fit(counts, embeddings[name])
        rows, documents = stage.features(inputs.columns.values, counts, embeddings[name])
        found[name] = _with_documents(rows, documents, split, stage)
    return found


def _features(stage: nn.Module, problem: Problem, trial: bool) -> dict[str, TensorInputs]:
    if isinstance(stage, TextFeatures):
        return _of_texts(stage, problem, trial)
    if trial and isinstance(stage, Backbone):
        found = {name: _random(stage.width, own, problem) for name, own in problem.splits.items()}
    else:
        found = _run(stage, problem)
    return {name: TensorInputs(values) for name, values in found.items()}


@torch.no_grad()
def on_features(problem: Problem, trial: bool = False) -> Problem:
    """The problem that is left for the stages after the features.

    A ``trial`` only shows whether the parts fit together, so random numbers of the right shape do.
    """
    whole, pipeline = problem.runner, Pipeline.of(problem.runner.model)
    if pipeline.features is None:
        return problem
    found = _features(pipeline.features, problem, trial)
    splits = {name: replace(split, inputs=found[name]) for name, split in problem.splits.items()}
    task = head_task(whole.task, list(found["train"].values.shape[1:]))
    head, compiles = pipeline.after_features(), problem.settings.compile
    rest = ModelRunner(head, task, whole.loss, whole.hardware, compiles)
    return replace(problem, runner=rest, splits=splits, whole=whole)
