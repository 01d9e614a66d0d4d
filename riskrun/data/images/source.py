"""What the datasets of image files share. A subclass lists the files, and this loads them."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from riskrun.data.copies import find_copies
from riskrun.data.examples import Data, Examples
from riskrun.data.images.decoding import ImageRef, ImageTransform, find_depth
from riskrun.data.images.inputs import ImageInputs, StreamedImages
from riskrun.data.keys import ImageKeys
from riskrun.data.metadata import Metadata
from riskrun.data.overlap import find_overlap
from riskrun.data.preprocessor import InputFormat, Preprocessor, for_images
from riskrun.data.source import ClassSource, Dependence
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
    #: Each image's weight, group and cluster, as far as they are known, by the field of Examples.
    roles: dict[str, Any] = field(default_factory=dict)
    metadata: Metadata | None = None
    #: What a run saves of the images' table: its ``cuts``, and the keys that were ``inferred``.
    saved: dict[str, Any] = field(default_factory=dict)
    #: Whether the ``parts`` come from a column, and not from folders.
    has_split_column: bool = False

    def as_examples(self, inputs: StreamedImages) -> Examples:
        targets, names = torch.from_numpy(self.labels), np.array([ref.name for ref in self.refs])
        return Examples(names, inputs, targets, metadata=self.metadata, **self.roles)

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

    def _load(self, preprocess: ImageTransform, finds_depth: bool = False) -> Data:
        found = self.listing()
        if found.parts and "train" not in found.parts and not found.has_split_column:
            raise MissingData(f"{self.root} has no labelled images in a train folder.")
        weights, clusters = found.roles.get("weights"), found.roles.get("clusters")
        dependence = None if clusters is None else Dependence(clusters=clusters)
        parts = found.parts or {"train": np.arange(len(found.refs))}
        choose = self.follow if found.has_split_column else self.choose
        rows = choose(parts, found.labels if found.classes else None, dependence)
        for name, own in rows.items():
            if weights is not None and not weights[own].any():
                raise InputError(f"The weights of dataset.weight are all zero in the {name} split.")
        if finds_depth:
            depth = find_depth([found.refs[k] for k in rows["train"]])
            preprocess = replace(preprocess, depth=depth)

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
        reason = dependence.reason if dependence else found.uncertified_reason
        dependent = dict.fromkeys(splits, reason) if reason else {}
        infer = getattr(self, "infer", False)  # ImageNet's images are taken as they are
        given = [name for name in found.parts if name != "val" or not self.val_fraction]
        dependent |= find_overlap(splits, "images", dict.fromkeys(given), leaves_out=infer)
        if infer and not dependence:  # for a val split or folds that are drawn later
            splits["train"].copies = find_copies(splits["train"], holds_test=False)
        saved = {"images": asdict(preprocess), "scales_depth": self.scales_depth, **found.saved}
        if self.scales_depth and self.guesses_depth:
            saved["guesses_depth"] = True
        return Data(splits, task, saved, dependent)
