"""The image classifiers of torchvision and timm, and how any network's head is found."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.images.decoding import ImageTransform
from riskrun.data.task import Task, wordnet_ids
from riskrun.errors import (
    InputError,
    MissingData,
    explained,
    first_line,
    last_line,
    require_extra,
    suggest,
)
from riskrun.models.architectures import require_images
from riskrun.models.hugging_face import FineTuned
from riskrun.progress import log

#: These have auxiliary heads, and their weights expect an extra input transform.
_INCEPTIONS = ("googlenet", "inception_v3")
_PASS_THE_FILE = "pass the file as weights=FILE (to train, model.weights=FILE)"


def zoo_classifier(name: str, weights: Path | None = None) -> "ZooClassifier":
    """The classifier ``timm/<name>``, or else torchvision's of this name."""
    return (TimmClassifier if name.startswith("timm/") else TorchvisionClassifier)(name, weights)


def is_torchvision(name: str) -> bool:
    from torchvision import models

    return name.partition(":")[0] in models.list_models(models)


@dataclass
class ZooClassifier(ABC):
    """A published classifier. ``weights`` is a local ``state_dict`` file to use in its place."""

    name: str
    weights: Path | None

    @abstractmethod
    def preprocess(self) -> ImageTransform:
        """The preprocessing that the published weights expect."""

    @abstractmethod
    def _untrained(self) -> nn.Module:
        """The network with random weights, set up as the published weights expect."""

    @abstractmethod
    def _download(self) -> nn.Module:
        """The network with its published weights."""

    @property
    @abstractmethod
    def _url(self) -> str:
        """Where a user can fetch the published weights."""

    def file_names(self) -> list[str]:
        """The names under which a folder of weights may hold this model's."""
        stem = self.name.removeprefix("timm/").partition(":")[0]
        return [stem + suffix for suffix in (".pth", ".pt", ".safetensors", ".bin")]

    def create(self, task: Task, pretrained: bool) -> nn.Module:
        """The network to train on ``task``. It keeps its head if that suits the task."""
        if not pretrained:
            model = self._untrained()
            return adapt_to_task(model, task, keep_head=head_size(model) == task.outputs)
        require_images("zoo", task, 32)
        model = self.load()
        keep_head = predicts_classes(model, task.classes)
        log.info("%s %s.", self.name, "keeps its head" if keep_head else "gets a new head")
        vars(model).update(from_zoo=True, has_new_head=not keep_head)
        return adapt_to_task(model, task, keep_head)

    def load(self, advice: str = _PASS_THE_FILE) -> nn.Module:
        """The network with its trained weights and its own head.

        If the download fails, ``advice`` tells the user what to do with a file fetched by hand.
        """
        if self.weights is not None:
            return self._with_weights(_read_weights(self.weights))
        try:
            return self._download()
        except InputError:
            raise
        except Exception as error:  # the two download clients share no error type
            raise MissingData(
                f"Could not download the weights of {self.name}: {first_line(error)}\nFetch them "
                f"from {self._url} on another machine, and {advice}."
            ) from None

    def _with_weights(self, state: dict[str, Tensor]) -> nn.Module:
        model, state = self._untrained(), _current_keys(state)
        if (outputs := _saved_head_size(state, model)) not in (None, head_size(model)):
            _replace_head(model, outputs or 0)
        try:
            # Some modules rename old keys unless the state's metadata has the current version. So
            # the weights are copied into the model's own state_dict, which has that metadata.
            current = model.state_dict()
            missing = [k for k in current if k not in state and "num_batches_tracked" not in k]
            if wrong := missing + [key for key in state if key not in current]:
                raise RuntimeError(f"{len(wrong)} keys differ, such as {wrong[0]}")
            current.update(state)
            model.load_state_dict(current)
        except RuntimeError as error:
            cause = last_line(error)
            raise InputError(f"{self.weights} does not fit {self.name}: {cause}") from None
        return model


class TorchvisionClassifier(ZooClassifier):
    @cached_property
    def _published(self) -> Any:
        """torchvision's record of the weights, with their address and their preprocessing."""
        from torchvision import models

        name, _, version = self.name.partition(":")
        if name not in (known := models.list_models(models)):
            raise InputError(
                f"torchvision has no classifier {name!r}. {suggest(name, known, 5)} Or name "
                "timm/…, or a Hugging Face model in full."
            )
        versions = models.get_model_weights(name).__members__
        if version and version not in versions:
            raise InputError(f"{name} has no weights {version!r}. {suggest(version, versions)}")
        by_file = {Path(weights.url).name: weights for weights in versions.values()}
        if not version and self.weights is not None and self.weights.name in by_file:
            return by_file[self.weights.name]
        return versions[version or "DEFAULT"]

    @property
    def _url(self) -> str:
        return self._published.url

    def file_names(self) -> list[str]:
        return [Path(self._url).name, *super().file_names()]

    def preprocess(self) -> ImageTransform:
        steps = self._published.transforms()
        sizes = steps.resize_size[0], steps.crop_size[0]
        return ImageTransform(*sizes, steps.interpolation.value, list(steps.mean), list(steps.std))

    def _untrained(self) -> nn.Module:
        from torchvision import models

        name, published = self.name.partition(":")[0], self._published
        options: dict[str, Any] = {}
        if name in _INCEPTIONS:
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        elif name.startswith("vit_"):
            options = {"image_size": published.meta["min_size"][0]}
        return models.get_model(name, weights=None, **options)

    def _download(self) -> nn.Module:
        state = self._published.get_state_dict(check_hash=True, weights_only=True)
        return self._with_weights(state)


class TimmClassifier(ZooClassifier):
    def _timm(self) -> tuple[Any, str]:
        """The timm module, and the model's name there."""
        timm = require_extra("timm", "timm", self.name)
        name = self.name.removeprefix("timm/")
        try:
            if timm.is_model(name) and timm.models.get_pretrained_cfg(name) is not None:
                return timm, name
        except RuntimeError:  # an unknown tag
            pass
        known = timm.list_pretrained(name.split(".")[0] + "*") or timm.list_pretrained()
        advice = suggest(name, known, 5)
        raise InputError(f"timm {timm.__version__} has no model {name!r}. {advice}")

    @property
    def _url(self) -> str:
        return f"huggingface.co/{self.name}"

    def preprocess(self) -> ImageTransform:
        timm, name = self._timm()
        return timm_preprocess(vars(timm.models.get_pretrained_cfg(name)))

    def _untrained(self) -> nn.Module:
        timm, name = self._timm()
        return timm.create_model(name, pretrained=False)

    def _download(self) -> nn.Module:
        timm, name = self._timm()
        return timm.create_model(name, pretrained=True)


def timm_preprocess(config: dict[str, Any]) -> ImageTransform:
    """The preprocessing that a timm model's ``pretrained_cfg`` asks for."""
    crop, fit = config["input_size"][-1], config["crop_mode"]
    resize = math.floor(crop / config["crop_pct"])
    if fit not in ("squash", "border"):
        fit = "pad" if resize < crop else "center"
    mean, std = list(config["mean"]), list(config["std"])
    return ImageTransform(resize, crop, config["interpolation"], mean, std, fit=fit)


# Files of weights


def _read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise MissingData(f"The weights file {path} does not exist.")
    with explained(Exception, f"{path} is not a readable state_dict"):  # it may raise anything
        if path.suffix == ".safetensors":
            return require_extra("safetensors.torch", "timm", "This weights file").load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
        return {key.removeprefix("module."): value for key, value in state.items()}


def _current_keys(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop auxiliary heads, and rename the keys of torchvision's published DenseNet files."""
    renamed = {}
    for key, value in state.items():
        if "denselayer" in key:
            key = key.replace("norm.", "norm").replace("conv.", "conv")
        if not key.startswith(("aux1.", "aux2.", "AuxLogits.")):
            renamed[key] = value
    return renamed


def _saved_head_size(state: dict[str, Tensor], model: Any) -> int | None:
    """The outputs of the head in a saved state: 0 if it has none, and None if that is unclear."""
    if is_timm(model):
        stated = getattr(model, "pretrained_cfg", {}).get("classifier") or []
        layers = [name for name, part in model.named_modules() if part is model.get_classifier()]
        layers += [stated] if isinstance(stated, str) else stated
        keys = [f"{layer}.weight" for layer in layers]
    else:
        keys = list(model.state_dict())[-1:]
    if heads := [state[key] for key in keys if key in state]:
        return len(heads[0]) if heads[0].ndim else None
    return 0 if is_timm(model) else None


# Heads and fine-tuning


def is_timm(model: nn.Module) -> bool:
    return hasattr(model, "reset_classifier")


def linear_layers(model: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """The layers that could be a model's head, by name, in the order in which it lists them."""
    parts = model.named_modules()
    return {name: part for name, part in parts if isinstance(part, nn.Linear | nn.Conv2d)}


def head_size(model: Any) -> int:
    """The number of outputs of a torchvision or timm classifier."""
    return int(model.num_classes) if is_timm(model) else len(list(model.parameters())[-1])


def predicts_classes(model: nn.Module, classes: list[str] | None) -> bool:
    """Whether the head has an output for each class. If it has 1,000, they must be ImageNet's."""
    size = head_size(model)
    return (
        classes is not None and size == len(classes) and (size != 1000 or classes == wordnet_ids())
    )


def _replace_head(model: Any, outputs: int) -> None:
    if is_timm(model):
        model.reset_classifier(outputs)
        return
    name, old = linear_layers(model).popitem()
    if isinstance(old, nn.Linear):
        model.set_submodule(name, nn.Linear(old.in_features, outputs))
    else:
        model.set_submodule(name, nn.Conv2d(old.in_channels, outputs, 1))


def adapt_to_task(model: nn.Module, task: Task, keep_head: bool) -> nn.Module:
    """Prepare a zoo classifier for the task, in place. It gets a new head unless ``keep_head``."""
    require_images("zoo", task, 32)
    if not keep_head:
        _replace_head(model, task.outputs)
    setattr(model, "channels_last", True)  # noqa: B010
    return model


def is_pretrained(model: nn.Module) -> bool:
    return isinstance(model, FineTuned) or hasattr(model, "from_zoo")


def head_parameters(model: nn.Module) -> set[nn.Parameter]:
    """What ``head_lr`` applies to: the model's own ``head_parameters()``, or its last layer's."""
    if callable(stated := getattr(model, "head_parameters", None)):
        return set(stated())
    if callable(classifier := getattr(model, "get_classifier", None)):  # timm's
        head = classifier()
        return set(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters())
    if layers := linear_layers(model):
        return set(layers.popitem()[1].parameters())
    raise InputError(
        f"head_lr needs a head, and {type(model).__name__} has no linear layer. Give it a method "
        "head_parameters(), or leave out head_lr."
    )


def fine_tuning_rate(model: nn.Module) -> float:
    """AdamW's learning rate for ``lr=auto``.

    Batch normalisation undoes much of a step, so a model that has it gets a higher rate.
    """
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    return 1e-3 if has_batch_norm else 1e-4
