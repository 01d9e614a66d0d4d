"""Backbones: frozen networks on whose features a head is fitted.

A :class:`BackboneLoader` gets the network from one kind of place, and removes its head.
:class:`Backbone` wraps it as a pipeline's features stage. A run saves only a fingerprint of the
network, and refuses to go on if the network has since changed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from riskrun.data.images.decoding import ImageTransform
from riskrun.data.inputs import digest
from riskrun.data.preprocessor import InputFormat
from riskrun.data.task import Task
from riskrun.data.text_inputs import pack
from riskrun.errors import InputError, explained, first_line, require_extra
from riskrun.models.embeddings import Embedder, Recipe
from riskrun.models.hugging_face import HubModel, any_size_options, config_text
from riskrun.models.pipeline import main_output
from riskrun.models.zoo import (
    is_timm,
    is_torchvision,
    linear_layers,
    timm_preprocess,
    zoo_classifier,
)

#: The fingerprint has this many features of a fixed input, with this relative tolerance.
FINGERPRINT_FEATURES, TOLERANCE = 16, 0.01
_PROBE_TEXTS = ("Where is my Parcel? It was due on the 3rd.", "Thanks")


class BackboneLoader(ABC):
    """Loads a backbone from one kind of place. ``name`` is the value of ``backbone=``."""

    #: What a run saves beside the fingerprint, in order to get this kind of loader again.
    marks: ClassVar[dict[str, Any]] = {}

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def preprocess(self) -> InputFormat:
        """The preprocessing that the network expects."""

    @abstractmethod
    def network(self, probe: Tensor) -> nn.Module:
        """The network without its head, on the CPU. ``probe`` is an input to try it on."""

    def for_texts(self, task: Task) -> "BackboneLoader":
        """The loader to use for this name if the task has texts."""
        raise InputError(
            f"backbone={self.name} is for images, and this dataset has texts. Name a Hugging Face "
            "model in full, as in backbone=sentence-transformers/all-MiniLM-L6-v2."
        )


class Backbone(nn.Module):
    """Gives features ``[examples, width]``. Its ``state_dict`` is only the fingerprint.

    The network is not a registered child, so neither ``train()`` nor an optimiser can reach it.
    """

    _network: nn.Module

    def __init__(self, loader: BackboneLoader, task: Task) -> None:
        super().__init__()
        self.name, self._marks, probe = loader.name, loader.marks, _probe(task, loader.name)
        with torch.random.fork_rng([]), torch.no_grad():
            try:
                network = loader.network(probe).eval().requires_grad_(False)
                object.__setattr__(self, "_network", network)
                features, again = self(probe), self(probe)
            except InputError:
                raise
            except (RuntimeError, ValueError, TypeError, AssertionError) as error:
                cause = first_line(error)
                if task.texts:
                    raise InputError(f"backbone={self.name} cannot embed texts: {cause}") from error
                raise InputError(
                    f"backbone={self.name} cannot take inputs of shape {task.input_shape}: "
                    f"{cause} If you set dataset.image_size, leave it out."
                ) from error
        if not _close(features, again):
            raise InputError(
                f"backbone={self.name} gives random or infinite features, even in evaluation "
                "mode. Choose another."
            )
        self.width, self.weights = features.shape[1], _weights_digest(network)
        self._probe_features = features[0, :FINGERPRINT_FEATURES].tolist()
        #: The key of its cached features. It does not depend on where the network's files lie.
        self.key = digest(self.weights, repr(network), *network.state_dict())
        self.channels_last = getattr(network, "channels_last", False)
        # Callers find a module's device from its tensors, and this one would have none.
        self.register_buffer("_device_marker", torch.zeros(0), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._network._apply(fn)
        return super()._apply(fn, recurse)

    def forward(self, inputs: Tensor) -> Tensor:
        return main_output(self._network(inputs)).flatten(1).float()

    def get_extra_state(self) -> dict[str, Any]:
        identity = {"name": self.name, "weights": self.weights, "features": self.width}
        return identity | {"probe": self._probe_features} | self._marks

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        """Refuse the fingerprint of a different network, whose features would be incompatible."""
        if state["weights"] != self.weights:
            change = f"weights with the hash {self.weights}, in place of {state['weights']}"
        elif not _close(torch.tensor(state["probe"]), torch.tensor(self._probe_features)):
            change = "the same weights, but computes other features with them"
        else:
            return
        raise InputError(
            f"The backbone has changed since the run was trained on {state['name']}: "
            f"{self.name} has {change}. Restore it, or train a new run."
        )


def _probe(task: Task, name: str) -> Tensor:
    """Two fixed inputs of the task's kind, on which the backbone ``name`` is tried."""
    if task.texts:
        return pack(_PROBE_TEXTS)
    if len(task.input_shape) != 3 or task.parts:
        raise InputError(
            f"backbone={name} needs images, and this dataset's inputs have shape "
            f"{task.input_shape}. Leave it out, or name a table's texts in dataset.text."
        )
    steps = torch.arange(2 * math.prod(task.input_shape), dtype=torch.float64)
    return steps.sqrt().sin().float().view(2, *task.input_shape)


def _weights_digest(network: nn.Module) -> str:
    """A hash of the weights without their names, which libraries change between releases."""
    parts = (part for part in network.state_dict().values() if isinstance(part, Tensor))
    return digest(*sorted(digest(part.flatten()) for part in parts if part.is_floating_point()))


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= TOLERANCE * first.norm())


def backbone_in(features: nn.Module | None) -> Backbone | None:
    """The backbone that a pipeline's features stage is or contains, if any."""
    parts = features.modules() if features is not None else ()
    return next((part for part in parts if isinstance(part, Backbone)), None)


def head_task(task: Task, shape: list[int]) -> Task:
    """The task of a head that takes features of this shape."""
    return replace(task, input_shape=shape, parts=None, integers=[], texts=0)


# Classifiers without their last layer


class ZooLoader(BackboneLoader):
    """A torchvision or ``timm/…`` name, or a ``file`` that is named after a torchvision model."""

    def __init__(self, name: str, file: Path | None = None) -> None:
        super().__init__(name)
        self.classifier = zoo_classifier(file.stem.partition("-")[0] if file else name, file)
        if file and not is_torchvision(self.classifier.name):
            raise InputError(
                f"backbone={name} is a file, so it must be named after its torchvision model, as "
                "in resnet18.pth. For a run or any other network, give its folder."
            )

    def preprocess(self) -> ImageTransform:
        return self.classifier.preprocess()

    def network(self, probe: Tensor) -> nn.Module:
        model = self.classifier.load(advice="set backbone= to the file or folder")
        setattr(model, "channels_last", True)  # noqa: B010
        return without_head(model, probe, self.name)


class TimmFolderLoader(BackboneLoader):
    """A folder as timm saves it for Hugging Face, with ``config.json`` and the weights."""

    def _model(self, pretrained: bool) -> Any:
        timm = require_extra("timm", "timm", f"backbone={self.name}")
        with explained(Exception, f"timm cannot read {self.name}"):  # it may raise anything
            return timm.create_model(f"local-dir:{self.name}", pretrained=pretrained)

    def preprocess(self) -> ImageTransform:
        return timm_preprocess(self._model(pretrained=False).pretrained_cfg)

    def network(self, probe: Tensor) -> nn.Module:
        return without_head(self._model(pretrained=True), probe, self.name)


def without_head(model: Any, probe: Tensor, name: str) -> nn.Module:
    """Change ``model`` in place, so that it returns the inputs of its last layer."""
    if is_timm(model):
        model.reset_classifier(0)
        return model
    layer, inputs = last_layer(model.eval(), lambda: model(probe))
    if layer and inputs is not None and len(list(model.parameters())) > 2:
        model.set_submodule(layer, nn.Identity())
        # Later layers may pool this layer's inputs, but must not change them otherwise.
        outputs = main_output(model(probe)).flatten(1)
        pooled = inputs.mean((2, 3)) if inputs.ndim == 4 else inputs.flatten(1)
        if outputs.shape == pooled.shape and torch.allclose(outputs, pooled, 1e-3, 1e-5):
            return model
    raise InputError(
        f"backbone={name} has no features to give: its model must have hidden layers, and end "
        "with one linear layer. Choose another."
    )


def last_layer(model: nn.Module, call: Callable[[], Any]) -> tuple[str, Tensor | None]:
    """The name and the input of the layer that ``call`` uses last, which may be listed anywhere."""
    names: dict[nn.Module, str] = {layer: name for name, layer in linear_layers(model).items()}
    last: tuple[str, Tensor | None] = ("", None)

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal last
        last = names[layer], inputs[0].clone()

    hooks = [layer.register_forward_pre_hook(record) for layer in names]
    try:
        call()
    finally:
        for hook in hooks:
            hook.remove()
    return last


# Encoders that transformers loads


class HubLoader(BackboneLoader):
    """An image encoder, by its name on Hugging Face or from a folder."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.hub = HubModel(name, f"backbone={name}", "images")

    def preprocess(self) -> ImageTransform:
        return self.hub.preprocess()

    def network(self, probe: Tensor) -> nn.Module:
        model = self.hub.encoder()
        return Pooled(getattr(model, "vision_model", model))

    def for_texts(self, task: Task) -> BackboneLoader:
        return TextHubLoader(self.name, task.max_tokens)


class TextHubLoader(BackboneLoader):
    """A text encoder. A sentence-transformers model names its steps, and others take the mean."""

    def __init__(self, name: str, max_tokens: int | None) -> None:
        super().__init__(name)
        self.hub, self.max_tokens = HubModel(name, f"backbone={name}", "text"), max_tokens

    def preprocess(self) -> None:
        return None

    def network(self, probe: Tensor) -> nn.Module:
        self.hub.check_inputs()
        recipe = Recipe.read(self.hub)
        tokeniser = self.hub.tokeniser(self.max_tokens, recipe.max_length)
        embedder = Embedder(self.hub.encoder(), tokeniser, recipe).eval()
        tokeniser.choose_padding(embedder.embed)
        return embedder


class Pooled(nn.Module):
    """An image encoder's pooled output, or else its class token, or else its mean state."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._has_class_token = any("cls_token" in name for name in model.state_dict())
        self._options = any_size_options(model)

    def extra_repr(self) -> str:
        return config_text(self.model.config)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self._options)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled
        hidden = outputs["last_hidden_state"]
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)
