"""Pretrained models' losses on images, cached block by block."""

from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch

from riskrun.data.images.decoding import ImageRef, Preprocess, stamp
from riskrun.data.images.pixels import StreamedImages
from riskrun.data.inputs import digest
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation.scoring.blocks import Blocks
from riskrun.files import cache_dir
from riskrun.models.zoo import Zoo, head_size, matches
from riskrun.options import Hardware
from riskrun.training.losses import LOSSES
from riskrun.training.runner import ModelRunner

#: Every classification loss is stored, so that asking for another repeats no inference.
STORED = [name for name, loss in LOSSES.items() if loss.task == "classification"]
#: Each image's predicted class is stored after them.
COLUMNS = [*STORED, "predicted"]
#: Images to a cache file, which is the most that an interruption loses.
BLOCK = 128


class Inference:
    """One model on one list of images. The weights load only if some block is not cached.

    ``is_stated`` says that the user gave ``classes`` as the order of the model's outputs.
    """

    def __init__(
        self,
        zoo: Zoo,
        preprocess: Preprocess,
        classes: list[str],
        hardware: Hardware,
        is_stated: bool = False,
    ) -> None:
        self.zoo, self.preprocess, self.hardware = zoo, preprocess, hardware
        self.is_stated = is_stated
        self.task = Task([3, preprocess.crop, preprocess.crop], classes)
        weights = ""
        if zoo.weights is not None and zoo.weights.is_file():
            weights = stamp([ImageRef("", str(zoo.weights))])
        library = version("timm" if zoo.name.startswith("timm/") else "torchvision")
        recipe = (zoo.plain(), weights, library, asdict(preprocess), hardware.precision, COLUMNS)
        self._folder = cache_dir() / "losses" / digest(repr(recipe), *classes)

    @cached_property
    def _runner(self) -> ModelRunner:
        model = self.zoo.load()
        if self.is_stated and head_size(model) != self.task.outputs:
            raise InputError(
                f"{self.zoo.name} has {head_size(model):,} outputs for classes, and classes names "
                f"{self.task.outputs:,}. Name one for each output."
            )
        if not (self.is_stated or matches(model, self.task.classes)):
            raise InputError(
                f"{self.zoo.name} does not predict this dataset's {self.task.outputs} classes. "
                "Use dataset=imagenet_val, pass fine-tuned weights=FILE, name its own classes with "
                f"classes=, or fine-tune it with: riskrun train model=zoo "
                f"model.name={self.zoo.name}"
            )
        model = self.zoo.fit(model, self.task, keep_head=True).eval()
        return ModelRunner(model, self.task, LOSSES[STORED[0]], self.hardware)

    @torch.no_grad()
    def _compute(self, refs: list[ImageRef], labels: np.ndarray) -> np.ndarray:
        runner, size = self._runner, self.hardware.chunk_size
        images = StreamedImages(refs=refs, preprocess=self.preprocess, device=runner.device)
        with runner.session():
            batches = images.batches(torch.arange(len(refs)).split(size))
            logits = torch.cat([runner.predictions(batch) for batch in batches])
        targets = torch.tensor(labels, device=runner.device)
        losses = [LOSSES[name](logits, targets) for name in STORED]
        return torch.stack([*losses, logits.argmax(1).to(losses[0].dtype)], 1).cpu().numpy()

    def losses(self, refs: list[ImageRef], labels: np.ndarray) -> dict[str, np.ndarray]:
        """Each of the ``COLUMNS`` for every image."""
        results = Blocks(self._folder, self.zoo.name, "images", len(COLUMNS), BLOCK).results(
            len(refs),
            lambda block: digest(stamp(refs[block]), labels[block]),
            lambda block: self._compute(refs[block], labels[block]),
        )
        return dict(zip(COLUMNS, results.T, strict=True))
