"""Assessing pretrained models: classifiers on images, and language models on texts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from riskrun import risks as risk_library
from riskrun.commands.assess import Assessment, assess_table, split_keys
from riskrun.commands.language import assess_texts
from riskrun.data.examples import Examples, ModelLosses, label
from riskrun.data.images.decoding import Preprocess, find_depth
from riskrun.data.images.pixels import StreamedImages
from riskrun.data.sources.image_source import ImageSource
from riskrun.data.sources.texts import Texts
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.checks import heed
from riskrun.evaluation.checks.class_order import doubt_of_outputs
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring.inference import Inference
from riskrun.evaluation.scoring.labels import check_covered, respell, stated_classes
from riskrun.evaluation.scoring.origins import Origins
from riskrun.evaluation.scoring.predictions import AnyLoss
from riskrun.files import AnyPath, files_among
from riskrun.jobs.output import holds_output_dir, unused_path
from riskrun.keys.assessment import AssessSettings, LineupKeys
from riskrun.models.zoo import Zoo
from riskrun.options import Hardware, takes
from riskrun.risks.catalog import Risks
from riskrun.training.losses import DecisionLoss, resolve_loss, with_decision_keys

#: Images or texts in one forward pass, unless ``chunk_size`` is set.
CHUNK_SIZE = 32


@dataclass(kw_only=True)
class Lineup(LineupKeys):
    """Which models to run, and on images of what size. The default is each model's own."""

    def members(self) -> list[Zoo]:
        """``weights`` is a file for each model in turn, or one folder to look in by name."""
        names, paths = self.models or [], self.weights or []
        if not names or len(set(names)) < len(names):
            raise InputError(
                "Name each model once, as in 'models=[resnet18,timm/resnet50.a1_in1k]'."
            )
        if len(paths) == 1 and paths[0].is_dir():
            found = [[paths[0] / file for file in Zoo(name=name).file_names()] for name in names]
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

    def preprocess(self, zoo: Zoo) -> Preprocess:
        own = zoo.preprocess()
        crop = self.crop or min(own.crop, self.resize or own.crop)
        resize = self.resize or round(crop * own.resize / own.crop)
        if crop > resize and self.crop and self.resize:
            raise InputError(f"crop={crop} is larger than resize={resize}. Lower it.")
        return replace(own, resize=resize, crop=crop)


def _output_order(folders: list[str], stated: list[str] | None) -> tuple[list[str], np.ndarray]:
    """The classes in the order of the models' outputs, and each folder's place among them."""
    if stated is None:
        return folders, np.arange(len(folders))
    classes = respell(np.array(stated), folders).tolist()
    check_covered(folders, classes, "the folders")
    return classes, np.array([classes.index(name) for name in folders])


def run_models(
    lineup: Lineup, dataset: ImageSource, loss: AnyLoss, hardware: Hardware
) -> LossTable:
    """Each model's losses on the dataset's test folder, or on all its images if it has none."""
    members = [(zoo, dataset.adapt(lineup.preprocess(zoo))) for zoo in lineup.members()]
    found = dataset.listing()
    if found.classes is None:
        raise InputError("These models predict classes. Set dataset.task=classification.")
    if "val" in found.parts and "test" not in found.parts:
        raise InputError("dataset.split puts no image in test. Leave it out to assess them all.")
    if dataset.group is not None and found.groups is None:
        found.groups = np.array(found.classes)[found.labels]
    rows = found.parts.get("test", np.arange(len(found.refs)))
    classes, places = _output_order(found.classes, stated := stated_classes(lineup.classes))
    origins = Origins.of([zoo for zoo, _ in members], classes)
    rows, uncertified_reason = origins.unseen(found.refs, rows)
    rows = dataset.subset(rows, dataset.test_size, "test")
    refs, labels = [found.refs[row] for row in rows], places[found.labels[rows]]
    task = Task([], classes)
    resolved = resolve_loss(loss, task)
    depth = find_depth(refs)
    images = StreamedImages(
        refs=found.refs, preprocess=dataset.adapt(Preprocess(160, 160, depth=depth))
    )
    split = replace(found, labels=places[found.labels]).as_split(images).take(rows)
    examples = Examples.of(split, task)
    columns = {}
    for zoo, preprocess in members:
        preprocess = replace(preprocess, depth=origins.depth(zoo, depth))
        inference = Inference(zoo, preprocess, classes, hardware, stated is not None)
        results = inference.losses(refs, labels)
        accuracy = 1 - float(np.average(results["zero_one"], weights=examples.weights))
        predicted = label(torch.from_numpy(results["predicted"]), task)
        losses = results.get(resolved.name)
        if losses is None and resolved.of_decisions is not None:
            decided = torch.from_numpy(results["predicted"]).long()
            losses = resolved.of_decisions(decided, torch.from_numpy(labels)).double().numpy()
        assert losses is not None
        column = ModelLosses(losses, examples, accuracy, predictions=predicted)
        column.confidence = np.abs(1 - results["zero_one"] - np.sqrt(results["top_brier"]))
        if zoo.name not in origins.runs:  # a run has recorded its order
            heed([doubt_of_outputs(zoo.name, column, classes, stated and classes)], [column])
        columns[zoo.name] = column
    caveats = []
    if (present := len(set(found.labels))) < len(classes):
        caveats.append(
            f"These images cover {present:,} of {len(classes):,} classes. Unless they are a "
            "random sample, that changes the class shares, and voids any guarantee for the whole."
        )
    return LossTable(
        columns,
        resolved.bound,
        origins.candidates(),
        uncertified_reason or found.uncertified_reason,
        caveats,
        resolved.name,
    )


@takes(AssessSettings, Hardware)
@holds_output_dir
def assess_models(
    models: Sequence[str],
    dataset: ImageSource | Texts,
    *,
    weights: AnyPath | Sequence[AnyPath] | None = None,
    resize: int | None = None,
    crop: int | None = None,
    classes: AnyPath | Sequence[str] | None = None,
    context: int | None = None,
    loss: str = "auto",
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """:func:`riskrun.assess` for torchvision and ``timm/…`` models by name.

    ``dataset`` is ``riskrun.data.ImageNetVal(root=…)`` or ``riskrun.data.ImageFolder(root=…)``.
    With ``riskrun.data.Texts(path=…, text=…)``, the models are language models.
    """
    given: dict[str, Any] = {"models": models, "weights": weights, "resize": resize, "crop": crop}
    lineup = Lineup(**given, classes=classes, context=context)  # type: ignore[arg-type]
    settings, hardware = split_keys(keys, chunk_size=CHUNK_SIZE)
    # Whatever can be refused is refused before the inference, which takes long.
    hardware.torch_device()
    chosen, path = risk_library.resolve(risks), unused_path(output_dir)
    if isinstance(dataset, Texts):
        return assess_texts(lineup, dataset, loss, chosen, settings, hardware, path)
    if not isinstance(dataset, ImageSource):
        raise InputError("dataset must be riskrun.data's ImageFolder, ImageNetVal or Texts.")
    if context is not None:
        raise InputError("context is for language models. Leave it out.")
    if not isinstance(judged := with_decision_keys(loss, settings), DecisionLoss):
        settings.resolve_method(resolve_loss(loss, Task([], [])).bound)
    table = run_models(lineup, dataset, judged, hardware)
    table.sources = files_among(dataset.root, getattr(dataset, "metadata", None), lineup.weights)
    return assess_table(table, chosen, settings, path)
