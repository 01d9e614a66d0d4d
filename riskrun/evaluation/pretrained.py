"""Pretrained models as a loss table: classifiers on images, and language models on texts.

Their inference is slow. So everything that can be refused is checked before it starts, and results
are cached on disk in blocks. A model's weights are loaded only if some block is missing.
"""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from riskrun.data.corpus import Texts
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.images.decoding import ImageRef, ImageTransform, find_depth, hash_files, stamp
from riskrun.data.images.inputs import StreamedImages
from riskrun.data.images.source import ImageSource
from riskrun.data.inputs import digest
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.source import random_subset
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.checks import apply_warnings
from riskrun.evaluation.checks.classifiers import check_output_order
from riskrun.evaluation.classes import check_covered, follow_order, respell, stated_classes
from riskrun.evaluation.evaluate import evaluate
from riskrun.evaluation.keys import PretrainedKeys
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.new_data import with_roles
from riskrun.evaluation.predictions import AnyLoss, Predictions
from riskrun.files import atomic, cache_dir
from riskrun.models.architectures import Zoo
from riskrun.models.language import LanguageModel, negative_log_likelihoods
from riskrun.models.zoo import adapt_to_task, head_size, predicts_classes
from riskrun.options import Hardware
from riskrun.progress import Progress, log
from riskrun.risks import Risk, require_groups
from riskrun.runs.lineage import candidates_on
from riskrun.runs.run import Run
from riskrun.training.devices import World
from riskrun.training.losses import LOSSES, resolve_loss
from riskrun.training.runner import ModelRunner

#: The examples in one cache file, which is the most work that an interruption loses.
BLOCK = 128
#: The cached results for an image: every classification loss, so that asking for another repeats
#: no inference, and then the predicted class.
_LOSS_NAMES = [name for name, loss in LOSSES.items() if loss.task == "classification"]
_IMAGE_RESULTS = [*_LOSS_NAMES, "predicted"]
#: Those for a text: its negative log-likelihood, and the number of its tokens.
_TEXT_RESULTS = ["nats", "tokens"]


def _cached(
    name: str,
    unit: str,
    shape: tuple[int, int],
    file_of: Callable[[slice], Path],
    compute: Callable[[slice], np.ndarray],
) -> np.ndarray:
    """The results of the model ``name``, with a row for each of its ``unit`` (images or texts).

    Each block of rows is read from its file, or else computed and saved. Workers take turns.
    """
    world, own, computed = World.current(), np.zeros(shape), 0
    starts = range(0, len(own), BLOCK)[world.rank :: world.size]
    blocks = [slice(start, start + BLOCK) for start in starts]
    with Progress(name, sum(len(own[block]) for block in blocks), unit) as progress:
        for block in blocks:
            if (values := _read_block(path := file_of(block), own[block].shape)) is None:
                _write_block(path, values := compute(block))
                computed += len(values)
            own[block] = values
            progress.advance(len(values))
    parts, counts = zip(*world.gather((own, computed)), strict=True)
    cached = len(own) - sum(counts)
    log.info("%s: %s %s, %s of them cached.", name, f"{len(own):,}", unit, f"{cached:,}")
    return np.sum(parts, axis=0)


def _read_block(path: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        return stored if (stored := np.load(path)).shape == shape else None
    except Exception:  # a damaged header can raise anything
        return None


def _write_block(path: Path, values: np.ndarray) -> None:
    try:
        with atomic(path) as file:
            np.save(file, values)
    except OSError as error:
        log.warning("Could not cache losses: %s", error)


# Classifiers on images


@dataclass(kw_only=True)
class Lineup(PretrainedKeys):
    """The classifiers to run, and the size of their images. The default is each model's own."""

    def members(self) -> list[Zoo]:
        """Each model, with its file among ``weights`` if it has one."""
        names, paths = _names(self, "resnet18,timm/resnet50.a1_in1k"), self.weights or []
        if len(paths) == 1 and paths[0].is_dir():
            found = [
                [paths[0] / file for file in Zoo(name=name).classifier.file_names()]
                for name in names
            ]
            files = [next((path for path in own if path.is_file()), None) for own in found]
            if not any(files):
                raise MissingData(
                    f"weights={paths[0]} holds none of: {listing(p.name for p in found[0])}."
                )
        elif paths and len(paths) != len(names):
            raise InputError(
                f"weights has {len(paths)} file(s) for {len(names)} model(s). Give one for each, "
                "in order, or a folder of files named after the models."
            )
        else:
            files = [*paths] or [None] * len(names)
        return [Zoo(name=name, weights=file) for name, file in zip(names, files, strict=True)]

    def preprocess(self, zoo: Zoo) -> ImageTransform:
        """The model's own preprocessing, with ``resize`` and ``crop`` if they are set."""
        own = zoo.preprocess()
        crop = self.crop or min(own.crop, self.resize or own.crop)
        resize = self.resize or round(crop * own.resize / own.crop)
        if crop > resize and self.crop and self.resize:
            raise InputError(f"crop={crop} is larger than resize={resize}. Lower it.")
        return replace(own, resize=resize, crop=crop)


def _names(keys: PretrainedKeys, example: str) -> list[str]:
    if not keys.models or len(set(keys.models)) < len(keys.models):
        raise InputError(f"Name each model once, as in 'models=[{example}]'.")
    return keys.models


def losses_on_images(
    lineup: Lineup, dataset: ImageSource, loss: AnyLoss, hardware: Hardware
) -> LossTable:
    """Each model's losses on the dataset's test images, or on all of them if it has no test."""
    members = [(zoo, dataset.adapt(lineup.preprocess(zoo))) for zoo in lineup.members()]
    found = dataset.listing()
    if found.classes is None:
        raise InputError("These models predict classes. Set dataset.task=classification.")
    if "val" in found.parts and "test" not in found.parts:
        raise InputError("dataset.split puts no image in test. Leave it out to assess them all.")
    if dataset.group is not None:
        found.roles.setdefault("groups", np.array(found.classes)[found.labels])
    classes, stated = found.classes, stated_classes(lineup.classes)
    if stated is not None:  # number the classes as the models' outputs are
        classes = respell(np.array(stated), found.classes).tolist()
        check_covered(found.classes, classes, "the folders")
        positions = np.array([*map(classes.index, found.classes)])
        found = replace(found, labels=positions[found.labels])
    runs = _runs_of_weights([zoo for zoo, _ in members], classes)
    rows = found.parts.get("test", np.arange(len(found.refs)))
    rows, uncertified_reason = _unseen(list(runs.values()), found.refs, rows)
    rows = random_subset(rows, dataset.test_size, dataset.seed, "test")
    task, (loss, positive) = Task([], classes), follow_order(loss, classes, stated)
    resolved, depth = resolve_loss(loss, task), find_depth([found.refs[row] for row in rows])
    # The report's pictures use this size. Each model decodes the files again, at its own.
    shown = dataset.adapt(ImageTransform(160, 160, depth=depth))
    images = StreamedImages(refs=found.refs, preprocess=shown)
    examples, columns = found.as_examples(images).take(rows).for_evaluation(task), {}
    for zoo, preprocess in members:
        preprocess = replace(preprocess, depth=_depth(runs.get(zoo.name), depth))
        classifier = PretrainedClassifier(zoo, preprocess, classes, hardware, stated is not None)
        column = columns[zoo.name] = evaluate(classifier, examples).score(resolved).with_accuracy()
        if zoo.name not in runs:  # a run has recorded the order of its classes
            apply_warnings(
                [check_output_order(zoo.name, column, classes, stated and classes)], [column]
            )
    table = LossTable(columns, resolved.bound, loss=resolved.name, positive=positive)
    table.candidates = candidates_on("test", runs.values())
    table.uncertified_reason = uncertified_reason or found.uncertified_reason
    if (present := len(set(found.labels))) < len(classes):
        table.caveats.append(
            f"These images cover {present:,} of {len(classes):,} classes. Unless they are a "
            "random sample, that changes the class shares, and voids any guarantee for the whole."
        )
    return table


@dataclass
class PretrainedClassifier:
    """One model of the zoo, for examples whose inputs are image files."""

    zoo: Zoo
    preprocess: ImageTransform
    classes: list[str]
    hardware: Hardware
    #: Whether the user gave ``classes`` as the order of the model's outputs.
    is_stated: bool

    def predict(self, examples: Examples) -> Predictions:
        assert isinstance(examples.inputs, StreamedImages)
        refs, labels, folder = examples.inputs.refs, examples.targets.numpy(), self._cache_folder()
        results = _cached(
            self.zoo.name,
            "images",
            (len(refs), len(_IMAGE_RESULTS)),
            lambda block: folder / f"{digest(stamp(refs[block]), labels[block])}.npy",
            lambda block: self._compute(refs[block], labels[block]),
        )
        losses = dict(zip(_IMAGE_RESULTS, results.T, strict=True))
        decisions = losses.pop("predicted").astype(np.int64)
        # top_brier is (confidence − correct)², so the confidence need not be cached.
        confidence = np.abs(1 - losses["zero_one"] - np.sqrt(losses["top_brier"]))
        task = Task([], self.classes)
        return Predictions(task, examples, decisions, confidence=confidence, cached_losses=losses)

    def _cache_folder(self) -> Path:
        """The cache's folder.

        Its name is a hash of all that affects the results, except the images.
        """
        zoo, weights = self.zoo, ""
        if zoo.weights is not None and zoo.weights.is_file():
            weights = stamp([ImageRef("", str(zoo.weights))])
        library = version("timm" if zoo.name.startswith("timm/") else "torchvision")
        preprocess, precision = asdict(self.preprocess), self.hardware.precision
        recipe = (zoo.plain(), weights, library, preprocess, precision, _IMAGE_RESULTS)
        return cache_dir() / "losses" / digest(repr(recipe), *self.classes)

    @cached_property
    def _runner(self) -> ModelRunner:
        model, name, side = self.zoo.classifier.load(), self.zoo.name, self.preprocess.crop
        task = Task([3, side, side], self.classes)
        if self.is_stated and head_size(model) != task.outputs:
            raise InputError(
                f"{name} has {head_size(model):,} outputs for classes, and classes names "
                f"{task.outputs:,}. Name one for each output."
            )
        if not (self.is_stated or predicts_classes(model, self.classes)):
            raise InputError(
                f"{name} does not predict this dataset's {task.outputs} classes. "
                "Use dataset=imagenet_val, pass fine-tuned weights=FILE, name its own classes with "
                f"classes=, or fine-tune it with: riskrun train model=zoo model.name={name}"
            )
        model = adapt_to_task(model, task, keep_head=True).eval()
        return ModelRunner(model, task, LOSSES["cross_entropy"], self.hardware)

    @torch.no_grad()
    def _compute(self, refs: list[ImageRef], labels: np.ndarray) -> np.ndarray:
        runner, chunks = self._runner, torch.arange(len(refs)).split(self.hardware.chunk_size)
        images = StreamedImages(refs=refs, preprocess=self.preprocess, device=runner.device)
        with runner.session():
            logits = torch.cat([runner.predictions(batch) for batch in images.batches(chunks)])
        targets = torch.tensor(labels, device=runner.device)
        losses = [LOSSES[name](logits, targets) for name in _LOSS_NAMES]
        return torch.stack([*losses, logits.argmax(1).to(losses[0].dtype)], 1).cpu().numpy()


# Weights that riskrun itself trained


def _runs_of_weights(members: list[Zoo], classes: list[str]) -> dict[str, Run]:
    """The run whose folder holds a model's weights file, for the models that have one."""
    folders = {zoo.name: Run(zoo.weights.resolve().parent) for zoo in members if zoo.weights}
    runs = {name: run for name, run in folders.items() if run.exists() and run.has_dataset()}
    for run in runs.values():
        own = run.task.classes or []
        if own != classes and len(own) == len(classes) and set(own) & set(classes):
            raise InputError(
                f"{run.path} was trained on the classes {listing(own)}, and these folders are "
                f"{listing(classes)}. Give them the same names."
            )
    return runs


def _depth(run: Run | None, found: list[float] | None) -> list[float] | None:
    """The range that images of over 8 bits are scaled by: the run's own, or else ``found``."""
    if run is None or (images := run.preprocessor.images) is None:
        return found
    return images.depth or (found if run.preprocessor.saved.get("scales_depth") else None)


def _unseen(
    runs: list[Run], refs: list[ImageRef], rows: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """Those of ``rows`` that no run was fitted to, and any reason why they get no interval."""
    if not runs:
        return rows, None
    refs = [refs[row] for row in rows]
    hashes, seen, uncertified_reason = hash_files(refs), np.zeros(len(rows), bool), None
    for run in runs:
        if (own := _seen_by(run, refs, hashes)) is None:
            uncertified_reason = f"{run.path} may have been fitted to these images"
        else:
            seen |= own
    count = f"{seen.sum():,} of {len(rows):,} images were used to train these weights"
    if seen.all():
        log.warning("%s, so their risks say little about new data.", count)
        return rows, count
    if seen.any():
        log.warning("%s, so only the other %s are assessed.", count, f"{(~seen).sum():,}")
    return rows[~seen], uncertified_reason


def _seen_by(run: Run, refs: list[ImageRef], hashes: np.ndarray) -> np.ndarray | None:
    """Whether the run was fitted or selected on each image. None if that is unknown."""
    if (seen := run.seen()) is not None and run.dataset_keys.get("kind") != "cifar10":
        return np.isin(hashes, seen.examples)
    if run.status() != "done" or run.config().get("init"):
        return None
    # Without hashes of the files, only the run's own images can be recognised, by their names.
    ids = {name: saved.examples.ids.astype(str) for name, saved in run.losses().items()}
    names = np.array([ref.name for ref in refs])
    if not np.isin(names, np.concatenate([*ids.values()])).all():
        return None
    return ~np.isin(names, ids["test"]) if "test" in ids else np.ones(len(refs), bool)


# Language models on texts


def losses_on_texts(
    keys: PretrainedKeys, dataset: Texts, loss: AnyLoss, hardware: Hardware, risks: list[Risk]
) -> LossTable:
    """Each model's bits per byte on each text. ``risks`` are checked before the inference."""
    names = _names(keys, "distilbert/distilgpt2,my/folder")
    for name in ("weights", "resize", "crop", "classes"):
        if getattr(keys, name) is not None:
            raise InputError(f"{name} is for models of images. Leave it out.")
    if loss != "auto":
        raise InputError("Language models are assessed in bits per byte. Leave out loss.")
    table, rows, texts = dataset.read()
    metadata = Metadata.by(TableRows.of(table, [dataset.split], rows=rows))
    examples = Examples(rows + 1, metadata=metadata, identity=digest(str(table.path), rows))
    examples = with_roles(replace(examples, tables=[(table, rows)]), dataset).without_inputs()
    require_groups(risks, examples.groups)
    scorers = [TextScorer(LanguageModel(name), keys.context, hardware) for name in names]
    sizes = np.array([len(text.encode(errors="replace")) for text in texts])
    for scorer in scorers:
        scorer.check(texts)
    columns = {}
    for name in names:
        scorer = scorers.pop(0)  # so that one model's weights are held at a time
        nats, tokens = scorer.scores(texts).T
        bits = nats / math.log(2)
        columns[name] = ModelLosses(bits / sizes, examples)
        log.info("%s: %.4f bits per byte over all the texts.", name, bits.sum() / sizes.sum())
        if long := (tokens >= scorer.context).sum():
            told = "%s: %s text(s) are scored in windows of %d tokens."
            log.info(told, scorer.model.name, f"{long:,}", scorer.context)
    return LossTable(columns, loss="bits_per_byte", sources=[str(dataset.path)])


class TextScorer:
    """One language model, which sees ``context`` tokens at once."""

    def __init__(self, model: LanguageModel, context: int | None, hardware: Hardware) -> None:
        self.model, self.context, self.hardware = model, model.context(context), hardware
        recipe = (model.revision(), version("transformers"), self.context, hardware.precision)
        self._folder = cache_dir() / "losses" / digest(repr(recipe), *_TEXT_RESULTS)

    def check(self, texts: list[str]) -> None:
        """Refuse a text that the model cannot be scored on."""
        for text in texts:
            self.model.tokens(text)

    def scores(self, texts: list[str]) -> np.ndarray:
        """A row of ``_TEXT_RESULTS`` for each text."""
        return _cached(
            self.model.name,
            "texts",
            (len(texts), len(_TEXT_RESULTS)),
            lambda block: self._folder / f"{digest(json.dumps(texts[block]))}.npy",
            lambda block: self._compute(texts[block]),
        )

    @cached_property
    def _runner(self) -> ModelRunner:
        return ModelRunner(self.model.network(), Task([]), LOSSES["cross_entropy"], self.hardware)

    @torch.no_grad()
    def _compute(self, texts: list[str]) -> np.ndarray:
        tokens = [self.model.tokens(text) for text in texts]
        runner, size = self._runner, self.hardware.chunk_size
        with runner.session():
            totals = negative_log_likelihoods(
                runner.outputs, tokens, self.context, size, runner.device
            )
        return np.column_stack([totals, [len(own) - 1 for own in tokens]])
