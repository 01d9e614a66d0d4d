"""What the sources that read image files share."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from riskrun.data.images import ImageRef, Preprocess
from riskrun.data.pixels import StreamedImages
from riskrun.data.preprocessing import Preprocessor, Wanted, for_images
from riskrun.data.source import ClassSource
from riskrun.data.split import SPLITS, Data, Split, Task
from riskrun.errors import MissingData
from riskrun.keys.data import ImageKeys
from riskrun.progress import log


@dataclass
class Listing:
    """Labelled image files. ``parts`` has the rows of any splits that the folders define."""

    refs: list[ImageRef]
    labels: np.ndarray
    classes: list[str]
    parts: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(kw_only=True)
class ImageSource(ImageKeys, ClassSource):
    """Image files under ``root``: in memory if they fit in ``memory_gb``, and else streamed."""

    @abstractmethod
    def find(self, root: Path) -> Listing:
        """The images under ``root``."""

    @abstractmethod
    def adapt(self, preprocess: Preprocess | None) -> Preprocess:
        """The preprocessing for this dataset, given the model's own if it has one."""

    def listing(self) -> Listing:
        if self.root is None:
            raise MissingData("Set dataset.root to the folder that holds the images.")
        if not self.root.exists():
            raise MissingData(f"dataset.root={self.root} does not exist. Check the path.")
        return self.find(self.root)

    def load(self, preprocess: Wanted = None) -> Data:
        preprocess = self.adapt(for_images(preprocess))
        if size := self.image_size:
            resize = round(size * preprocess.resize / preprocess.crop)
            preprocess = replace(preprocess, resize=resize, crop=size)
        return self._load(preprocess)

    def load_for(self, fitted: Preprocessor) -> Data:
        return fitted.adopt(self._load(fitted.images) if fitted.images else self.load())

    def _load(self, preprocess: Preprocess) -> Data:
        found = self.listing()
        train, test = found.parts.get("train", np.arange(len(found.refs))), found.parts.get("test")
        if test is None:
            train, test = self.hold_out(train, self.test_fraction, "test")
        rows = self.choose(train, test, found.labels)
        if "val" in found.parts and "val" not in rows:
            rows["val"] = found.parts["val"]
            rows = {name: rows[name] for name in SPLITS if name in rows}

        task = Task([3, preprocess.crop, preprocess.crop], found.classes)
        inputs = StreamedImages(
            refs=found.refs, preprocess=preprocess, crop=self.crop, flip=self.flip
        )
        names = np.array([ref.name for ref in found.refs])
        splits = self.divide(Split(inputs, torch.from_numpy(found.labels), names), rows, task)
        size_gb = sum(map(len, splits.values())) * 3 * preprocess.crop**2 / 1e9
        if size_gb > self.memory_gb:
            log.info("Streaming the images: %.2g GB of pixels exceed dataset.memory_gb.", size_gb)
        else:
            for split in splits.values():
                assert isinstance(split.inputs, StreamedImages)
                split.inputs = split.inputs.stored()
        return Data(splits, task, {"images": asdict(preprocess)})
