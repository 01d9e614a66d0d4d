"""The choices of ``model=``. Each is one class, which declares its keys and builds its module.

To add one, subclass :class:`Architecture` and name it in ``ARCHITECTURES``. The help reads this
file, so torch and the modules themselves are imported only inside the methods.

A module may switch on two of the trainer's fast paths by an attribute:

``examples_independent``
    An example's output in training mode depends neither on the rest of its batch nor on its
    position there. Examples of weight zero then need no backward pass.
``channels_last``
    The module accepts images in channels-last memory layout.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.options import Check, Count, Fraction, Options, Positive, key

if TYPE_CHECKING:
    from torch import nn

    from riskrun.data.images.decoding import ImageTransform
    from riskrun.data.preprocessor import InputFormat
    from riskrun.data.task import Task
    from riskrun.models.zoo import ZooClassifier

LeafCount = Annotated[int, Check(lambda x: 2 <= x <= 100_000, "a whole number from 2 to 100000")]
FoldCount = Annotated[int, Check(lambda x: 2 <= x <= 50, "a whole number from 2 to 50")]
Tilt = Annotated[float, Check(lambda x: 0 <= x <= 1, "a number in [0, 1]")]
_MIRROR = "predict the mean of the outputs for an image and for its mirror image"


@dataclass(kw_only=True)
class Architecture(Options, ABC):
    """The keys of a built-in model, and how to build it for a task."""

    prefix = "model."

    @abstractmethod
    def create(self, task: Task) -> nn.Module:
        """A new model, initialised from torch's global generator."""

    def skeleton(self, task: Task) -> nn.Module:
        """A model whose weights are about to be replaced by saved ones, so none are downloaded."""
        return self.create(task)

    def size(self, task: Task) -> float:
        """Roughly the number of parameters, for models whose keys can make it exceed the memory."""
        return 0

    def preprocess(self) -> InputFormat:
        """The preprocessing that the model asks of the dataset, or None for the dataset's own."""
        return None

    def for_tables(self) -> InputFormat:
        """Like :meth:`preprocess`, for a dataset that is known to be a table."""
        return self.preprocess()


@dataclass(kw_only=True)
class Auto(Architecture):
    """Trees and networks, fitted in folds and blended to minimise the objective out of fold."""

    folds: FoldCount = key(5, "the number of folds, in each of which every member is fitted")
    seconds: Positive | None = key(None, "a limit on the time that fitting takes")
    members: list[str] | None = key(None, "the only members to use, such as [trees,linear]")

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.blend import Blend

        return Blend(task, self)

    def preprocess(self) -> InputFormat:
        from riskrun.data.preprocessor import KeepMissing

        return KeepMissing(codes=True)


@dataclass(kw_only=True)
class Trees(Architecture):
    """One model of gradient-boosted trees."""

    tilt: Tilt = key(0.3, "the share of each row's weight that the objective decides")
    leaves: LeafCount = key(31, "the most leaves in a tree")
    leaf_rows: Count = key(10, "the fewest rows in a leaf")
    rounds: Count = key(10, "the boosting rounds in an epoch")

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.forest import BoostedTrees

        return BoostedTrees(math.prod(task.input_shape), task.score_width, self)

    def preprocess(self) -> InputFormat:
        from riskrun.data.preprocessor import KeepMissing

        return KeepMissing()


@dataclass(kw_only=True)
class Linear(Architecture):
    """Linear regression, or a logit for each class."""

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.networks import Affine

        return Affine(math.prod(task.input_shape), task.outputs)


@dataclass(kw_only=True)
class Logistic(Architecture):
    """Logistic regression: one logit for two classes, and a logit for each class otherwise."""

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.networks import Affine

        if task.classes is None:
            raise InputError("model=logistic needs classes. For a regression, use model=linear.")
        return Affine(math.prod(task.input_shape), task.score_width)


@dataclass(kw_only=True)
class MLP(Architecture):
    """A multilayer perceptron."""

    hidden: list[Count] = key([64, 64], "the widths of the ReLU layers")
    dropout: Fraction = key(0.0, "the share of units dropped in training")

    def _widths(self, task: Task) -> list[int]:
        return [math.prod(task.input_shape), *self.hidden, task.outputs]

    def size(self, task: Task) -> float:
        return sum(map(math.prod, pairwise(self._widths(task))))

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.networks import perceptron

        return perceptron(self._widths(task), self.dropout)


@dataclass(kw_only=True)
class VGG16(Architecture):
    """VGG-16 for small images."""

    width: Positive = key(
        1.0, "a factor on every layer's channels; 1 gives 14.7 million parameters"
    )
    norm: Literal["batch", "group", "none"] = key(
        "batch", "the normalisation after each convolution: batch, group or none"
    )
    dropout: Fraction = key(0.0, "the share of units dropped before the last layer")

    def size(self, task: Task) -> float:
        return 14.7e6 * self.width * self.width

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.networks import VGG

        require_images("vgg16", task, 32)
        return VGG(task.input_shape[0], task.outputs, self.width, self.norm, self.dropout)


@dataclass(kw_only=True)
class Fastnet(Architecture):
    """A small convolutional network that learns from small images in a few epochs."""

    width: Positive = key(1.0, "a factor on every block's channels; 1 gives 1.2 million parameters")
    mirror: bool = key(False, _MIRROR)

    def size(self, task: Task) -> float:
        return 1.2e6 * self.width * self.width

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.convnets import fastnet

        require_images("fastnet", task, 9)
        return fastnet(task.input_shape[0], task.outputs, self.width, self.mirror)


@dataclass(kw_only=True)
class Resnet(Architecture):
    """The ResNets that papers train on 32-pixel images."""

    depth: Literal[18, 20, 32] = key(18, "18, 20 or 32: 11.2, 0.27 or 0.46 million parameters")
    width: Positive = key(1.0, "a factor on every layer's channels")
    mirror: bool = key(False, _MIRROR)

    def size(self, task: Task) -> float:
        return (11.2e6 if self.depth == 18 else 0.46e6) * self.width * self.width

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.convnets import resnet

        require_images("resnet", task, 8)
        return resnet(task.input_shape[0], task.outputs, self.depth, self.width, self.mirror)


@dataclass(kw_only=True)
class Zoo(Architecture):
    """A published network, to be fine-tuned.

    ``name`` may pick a version of torchvision's weights, as in ``resnet50:IMAGENET1K_V1``.
    """

    name: str = key(
        "resnet18", "the network: a torchvision name, timm/<name>, or a Hugging Face name or folder"
    )
    weights: Path | None = key(
        None, "a local file of weights, in place of the download", resumable=True
    )
    pretrained: bool = key(True, "whether to start from the published weights, or from random ones")

    @property
    def classifier(self) -> ZooClassifier:
        """The torchvision or timm model of this name."""
        from riskrun.models.zoo import zoo_classifier

        return zoo_classifier(self.name, self.weights)

    @property
    def may_be_transformers(self) -> bool:
        """Whether the name is neither timm's nor torchvision's."""
        from riskrun.models.zoo import is_torchvision

        is_timm = self.name.startswith("timm/")
        return not (is_timm or ("/" not in self.name and is_torchvision(self.name)))

    @property
    def _transformers_name(self) -> str | None:
        """The folder or the name on Hugging Face, if transformers is to load the model."""
        if not self.may_be_transformers:
            return None
        if (folder := full_path(self.name)).is_dir():
            return str(folder)
        return self.name if "/" in self.name else None

    def create(self, task: Task) -> nn.Module:
        from riskrun.models.hugging_face import FineTuned

        if self.weights is not None and not self.pretrained:
            raise InputError("model.pretrained=false gives random weights. Omit model.weights.")
        if name := self._transformers_name:
            if self.weights is not None:
                raise InputError(
                    "model.weights is for torchvision and timm. Use model.name=FOLDER."
                )
            return FineTuned.create(name, task, self.pretrained)
        if task.texts:
            raise InputError(
                f"model.name={self.name} is not a text model. Name a Hugging Face model in full, "
                "as in model.name=sentence-transformers/all-MiniLM-L6-v2, or use model=auto."
            )
        return self.classifier.create(task, self.pretrained)

    def skeleton(self, task: Task) -> nn.Module:
        from riskrun.models.hugging_face import FineTuned

        if self.may_be_transformers:
            return FineTuned(task)
        return self.classifier.create(task, pretrained=False)

    def preprocess(self) -> ImageTransform:
        from riskrun.models.hugging_face import HubModel

        if name := self._transformers_name:
            return HubModel(name, f"model.name={self.name}", "images").preprocess()
        return self.classifier.preprocess()

    def for_tables(self) -> InputFormat:
        from riskrun.data.preprocessor import OnlyText

        return OnlyText()


ARCHITECTURES: dict[str, type[Architecture]] = {
    "auto": Auto,
    "trees": Trees,
    "logistic": Logistic,
    "linear": Linear,
    "mlp": MLP,
    "fastnet": Fastnet,
    "resnet": Resnet,
    "vgg16": VGG16,
    "zoo": Zoo,
}
#: The models that have keys, by their heading in the help.
MODEL_KEYS: dict[str, type[Options]] = {
    f"model={name}": model for name, model in ARCHITECTURES.items() if model.keys()
}


def require_images(model: str, task: Task, min_size: int) -> None:
    """Refuse a task whose inputs are not images of at least ``min_size`` pixels a side."""
    if len(task.input_shape) != 3:
        raise InputError(
            f"model={model} needs images, and this dataset's inputs have shape {task.input_shape}. "
            "Use model=linear or model=mlp."
        )
    if min(task.input_shape[1:]) < min_size:
        raise InputError(f"model={model} needs dataset.image_size of at least {min_size}.")
