"""What the datasets of image files share. A subclass lists the files, and this loads them."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from riskrun.data.copies import find_copies
from riskrun.data.examples import SPLITS, Data, Examples
from riskrun.data.images.decoding import ImageRef, ImageTransform, find_depth
from riskrun.data.images.inputs import ImageInputs, StreamedImages
from riskrun.data.keys import ImageKeys
from riskrun.data.metadata import Metadata
from riskrun.data.overlap import find_overlap
from riskrun.data.preprocessor import InputFormat, Preprocessor, for_images
from riskrun.data.source import ClassSource, Dependence, Rows
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData
from riskrun.progress import log


@dataclass
class Listing:
    """Labelled image files. ``parts`` has each split's rows, if the files are already split.

    Without ``classes``, the ``labels`` are a regression's values.
    """

    refs: list[ImageRef]
    labels: np.ndarray
    classes: list[str] | None
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    #: Why pretrained models cannot be certified on these images, if there is a reason.
    uncertified_reason: str | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    clusters: np.ndarray | None = None
    metadata: Metadata | None = None
    #: The cut points of the group columns that were binned into ranges.
    cuts: dict[str, list[float] | None] = field(default_factory=dict)
    #: The keys that the images' table called for.
    inferred: dict[str, str] = field(default_factory=dict)

    @property
    def dependence(self) -> Dependence | None:
        return None if self.clusters is None else Dependence(clusters=self.clusters)

    @property
    def class_labels(self) -> np.ndarray | None:
        return self.labels if self.classes else None

    def as_examples(self, inputs: StreamedImages) -> Examples:
        targets, names = torch.from_numpy(self.labels), np.array([ref.name for ref in self.refs])
        return Examples(
            names, inputs, targets, self.weights, self.groups, self.clusters, metadata=self.metadata
        )

    def task(self, side: int, train: np.ndarray) -> Task:
        """The task for images of this ``side``. A regression is scaled by the ``train`` rows."""
        if self.classes:
            return Task([3, side, side], self.classes)
        seen = self.labels[train]
        if not np.ptp(seen):
            raise InputError("The training images all have one value. Check dataset.target.")
        return Task([3, side, side], shift=float(seen.mean()), scale=float(seen.std()))


def _warn_if_alike(splits: list[Examples]) -> None:
    """Warn if all images decode to the same pixels, as white on a transparent background does."""
    first, count = None, 0
    for split in splits:
        assert isinstance(split.inputs, ImageInputs)
        for rows in torch.arange(len(split)).split(8):
            pixels = split.inputs.raw(rows)
            first = pixels[0] if first is None else first
            if (pixels != first).any():
                return
        count += len(split)
    assert first is not None
    log.warning(
        "All %d images are identical%s once decoded, so nothing can be learnt from them. "
        "Transparent areas become white.",
        count,
        " and blank" if (first == first[0, 0]).all() else "",
    )


@dataclass(kw_only=True)
class ImageSource(ImageKeys, ClassSource):
    """Image files under ``root``: in memory if they fit in ``memory_gb``, and else streamed."""

    #: Whether images of more than 8 bits are scaled by their range. If not, their top 8 bits are
    #: kept.
    scales_depth: ClassVar[bool] = True
    #: Whether a model that saw no deep images scales new ones by their range, or refuses them.
    guesses_depth: ClassVar[bool] = False

    @abstractmethod
    def find(self, root: Path) -> Listing:
        """The images under ``root``."""

    @abstractmethod
    def adapt(self, preprocess: ImageTransform | None) -> ImageTransform:
        """The preprocessing for this dataset, given the model's own if it has one."""

    def listing(self) -> Listing:
        if self.root is None:
            raise MissingData("Set dataset.root to the folder that holds the images.")
        if not self.root.exists():
            raise MissingData(f"dataset.root={self.root} does not exist. Check the path.")
        return self.find(self.root)

    def load(self, preprocess: InputFormat = None) -> Data:
        preprocess = self.adapt(for_images(preprocess))
        if size := self.image_size:
            resize = round(size * preprocess.resize / preprocess.crop)
            preprocess = replace(preprocess, resize=resize, crop=size)
        return self._load(preprocess, self.scales_depth)

    def load_for(self, fitted: Preprocessor) -> Data:
        return fitted.adopt(self._load(fitted.images) if fitted.images else self.load())

    def rows_of(self, found: Listing) -> tuple[Rows, list[str]]:
        """Each split's rows, and the names of the splits that the user gave."""
        if found.parts and "train" not in found.parts:
            raise MissingData(f"{self.root} has no labelled images in a train folder.")
        train, test = found.parts.get("train", np.arange(len(found.refs))), found.parts.get("test")
        if test is None:
            train, test = self.hold_out(train, self.test_fraction, "test", found.dependence)
        rows = self.choose(train, test, found.class_labels, found.dependence)
        given = [name for name in found.parts if name != "val" or name not in rows]
        if "val" in given:
            rows["val"] = found.parts["val"]
            rows = {name: rows[name] for name in SPLITS if name in rows}
        return rows, given

    def _load(self, preprocess: ImageTransform, finds_depth: bool = False) -> Data:
        found = self.listing()
        rows, given = self.rows_of(found)
        for name, own in rows.items():
            if found.weights is not None and not found.weights[own].any():
                raise InputError(f"The weights of dataset.weight are all zero in the {name} split.")
        if finds_depth:
            preprocess = replace(
                preprocess, depth=find_depth([found.refs[k] for k in rows["train"]])
            )

        task = found.task(preprocess.crop, rows["train"])
        inputs = StreamedImages(
            refs=found.refs, preprocess=preprocess, crop=self.crop, flip=self.flip
        )
        splits = self.divide(found.as_examples(inputs), rows, task)
        size_gb = sum(map(len, splits.values())) * 3 * preprocess.crop**2 / 1e9
        if size_gb > self.memory_gb:
            log.info("Streaming the images: %.2g GB of pixels exceed dataset.memory_gb.", size_gb)
        else:
            for split in splits.values():
                assert isinstance(split.inputs, StreamedImages)
                split.inputs = split.inputs.stored()
        _warn_if_alike(list(splits.values()))
        reason = found.dependence.reason if found.dependence else found.uncertified_reason
        dependent = dict.fromkeys(splits, reason) if reason else {}
        infer = getattr(self, "infer", False)  # ImageNet's images are taken as they are
        dependent |= find_overlap(splits, "images", dict.fromkeys(given), leaves_out=infer)
        if infer and not found.dependence:  # for a val split or folds that are drawn later
            splits["train"].copies = find_copies(splits["train"], holds_test=False)
        saved = {"images": asdict(preprocess), "scales_depth": self.scales_depth}
        saved |= {key: x for key, x in (("cuts", found.cuts), ("inferred", found.inferred)) if x}
        if self.scales_depth and self.guesses_depth:
            saved["guesses_depth"] = True
        return Data(splits, task, saved, dependent)
