"""Pretrained classifiers by name: torchvision's, ``timm/…``, and those that transformers loads."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.images.decoding import Preprocess
from riskrun.data.preprocessing import OnlyText, Wanted
from riskrun.data.sources.imagenet import wordnet_ids
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, first_line, last_line, require_extra, suggest
from riskrun.files import full_path
from riskrun.keys.models import ZooKeys
from riskrun.models.architecture import Architecture, require_images
from riskrun.models.backbones.hugging_face import processor_of
from riskrun.models.fine_tuned import FineTuned, for_fine_tuning
from riskrun.progress import log

#: These have auxiliary heads, and their weights expect an extra input transform.
_INCEPTIONS = ("googlenet", "inception_v3")


def is_torchvision(name: str) -> bool:
    from torchvision import models

    return name.partition(":")[0] in models.list_models(models)


def _read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise MissingData(f"The weights file {path} does not exist.")
    try:
        if path.suffix == ".safetensors":
            return require_extra("safetensors.torch", "timm", "This weights file").load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
        return {key.removeprefix("module."): value for key, value in state.items()}
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise anything
        raise InputError(f"{path} is not a readable state_dict: {first_line(error)}") from None


def _modernise(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop auxiliary heads, and rename the keys of torchvision's published DenseNet files."""
    renamed = {}
    for key, value in state.items():
        if "denselayer" in key:
            key = key.replace("norm.", "norm").replace("conv.", "conv")
        if not key.startswith(("aux1.", "aux2.", "AuxLogits.")):
            renamed[key] = value
    return renamed


def _head_keys(model: nn.Module) -> list[str]:
    """The names of the last layer's weights, whether or not the model has that layer now."""
    if not hasattr(model, "reset_classifier"):
        return list(model.state_dict())[-1:]
    layers = getattr(model, "pretrained_cfg", {}).get("classifier") or []
    names = [layers] if isinstance(layers, str) else list(layers)
    own = [name for name, part in model.named_modules() if part is model.get_classifier()]  # type: ignore[operator]
    return [f"{name}.weight" for name in [*own, *names]]


def _outputs_in(state: dict[str, Tensor], model: nn.Module) -> int | None:
    """How many outputs the head in a file has: 0 for a backbone, and None if it does not tell."""
    heads = [state[key] for key in _head_keys(model) if key in state]
    if heads:
        return len(heads[0]) if heads[0].ndim else None
    return 0 if hasattr(model, "reset_classifier") else None


def _replace_head(model: nn.Module, outputs: int) -> None:
    if hasattr(model, "reset_classifier"):
        model.reset_classifier(outputs)  # type: ignore[operator]
        return
    name, old = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)][
        -1
    ]
    if isinstance(old, nn.Linear):
        model.set_submodule(name, nn.Linear(old.in_features, outputs))
    else:
        model.set_submodule(name, nn.Conv2d(old.in_channels, outputs, 1))


def timm_preprocess(own: dict[str, Any]) -> Preprocess:
    """What a timm model's ``pretrained_cfg`` asks for."""
    crop, fit = own["input_size"][-1], own["crop_mode"]
    resize = math.floor(crop / own["crop_pct"])
    if fit not in ("squash", "border"):
        fit = "pad" if resize < crop else "center"
    return Preprocess(resize, crop, own["interpolation"], [*own["mean"]], [*own["std"]], fit=fit)


@dataclass(kw_only=True)
class Zoo(ZooKeys, Architecture):
    """``name`` may pick torchvision's weights, as in ``resnet50:IMAGENET1K_V1``.

    ``weights`` is a local ``state_dict`` file to use in place of the download.
    """

    @property
    def _is_timm(self) -> bool:
        return self.name.startswith("timm/")

    @property
    def may_be_transformers(self) -> bool:
        """Whether the name is neither timm's nor torchvision's."""
        return not (self._is_timm or ("/" not in self.name and is_torchvision(self.name)))

    @property
    def _for_transformers(self) -> str | None:
        """The name on Hugging Face, or the folder, if it is one."""
        if not self.may_be_transformers:
            return None
        if (folder := full_path(self.name)).is_dir():
            return str(folder)
        return self.name if "/" in self.name else None

    def _timm(self) -> tuple[Any, str]:
        timm = require_extra("timm", "timm", self.name)
        name = self.name.removeprefix("timm/")
        try:
            if timm.is_model(name) and timm.models.get_pretrained_cfg(name) is not None:
                return timm, name
        except RuntimeError:  # an unknown tag
            pass
        advice = suggest(
            name, timm.list_pretrained(name.split(".")[0] + "*") or timm.list_pretrained(), 5
        )
        raise InputError(f"timm {timm.__version__} has no model {name!r}. {advice}")

    def _published(self) -> Any:
        """torchvision's record of the weights: their address and their preprocessing."""
        from torchvision import models

        name, _, version = self.name.partition(":")
        if name not in (known := models.list_models(models)):
            advice = suggest(name, known, 5)
            raise InputError(
                f"torchvision has no classifier {name!r}. {advice} Or name timm/…, or a Hugging "
                "Face model in full."
            )
        versions = models.get_model_weights(name).__members__
        if version and version not in versions:
            raise InputError(f"{name} has no weights {version!r}. {suggest(version, versions)}")
        by_file = {Path(weights.url).name: weights for weights in versions.values()}
        if not version and self.weights is not None and self.weights.name in by_file:
            return by_file[self.weights.name]
        return versions[version or "DEFAULT"]

    def file_names(self) -> list[str]:
        """The names under which a folder of weights may hold this model's."""
        stem = self.name.removeprefix("timm/").partition(":")[0]
        own = [stem + suffix for suffix in (".pth", ".pt", ".safetensors", ".bin")]
        return own if self._is_timm else [Path(self._published().url).name, *own]

    def for_tables(self) -> Wanted:
        return OnlyText()

    def preprocess(self) -> Preprocess:
        if name := self._for_transformers:
            return processor_of(name, f"model.name={self.name}")
        if self._is_timm:
            timm, name = self._timm()
            return timm_preprocess(vars(timm.models.get_pretrained_cfg(name)))
        own = self._published().transforms()
        sizes = own.resize_size[0], own.crop_size[0]
        return Preprocess(*sizes, own.interpolation.value, list(own.mean), list(own.std))

    def _bare(self) -> nn.Module:
        """The architecture, set up as its published weights expect, without them."""
        if self._is_timm:
            timm, name = self._timm()
            return timm.create_model(name, pretrained=False)
        from torchvision import models

        name, published = self.name.partition(":")[0], self._published()
        extra: dict[str, Any] = {}
        if name in _INCEPTIONS:
            extra = {"transform_input": True, "aux_logits": False, "init_weights": False}
        elif name.startswith("vit_"):
            extra = {"image_size": published.meta["min_size"][0]}
        return models.get_model(name, weights=None, **extra)

    def load(self) -> nn.Module:
        """The model with its pretrained weights and its own head."""
        try:
            if self.weights is not None:
                state = _read_weights(self.weights)
            elif self._is_timm:
                timm, name = self._timm()
                return timm.create_model(name, pretrained=True)
            else:
                state = self._published().get_state_dict(check_hash=True, weights_only=True)
        except InputError:
            raise
        except Exception as error:  # the two download clients share no error type
            where = f"huggingface.co/{self.name}" if self._is_timm else self._published().url
            raise MissingData(
                f"Could not download the weights of {self.name}: {first_line(error)}\nFetch them "
                f"from {where} on another machine, and pass the file as weights=FILE (to train, "
                "model.weights=FILE)."
            ) from None
        model, state = self._bare(), _modernise(state)
        if (outputs := _outputs_in(state, model)) not in (None, head_size(model)):
            _replace_head(model, outputs or 0)
        try:
            # Some modules rename old keys unless told that the file is of the current version.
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

    def fit(self, model: nn.Module, task: Task, keep_head: bool) -> nn.Module:
        """Ready ``model`` for the task, with a new head unless ``keep_head``."""
        require_images("zoo", task, 32)
        if not keep_head:
            _replace_head(model, task.outputs)
        setattr(model, "channels_last", True)  # noqa: B010
        return model

    def create(self, task: Task) -> nn.Module:
        if name := self._for_transformers:
            if self.weights is not None:
                raise InputError(
                    "model.weights is for torchvision and timm. Use model.name=FOLDER."
                )
            return for_fine_tuning(name, task, self.pretrained)
        if task.texts:
            raise InputError(
                f"model.name={self.name} is no model for text. Name a Hugging Face model in full, "
                "as in model.name=sentence-transformers/all-MiniLM-L6-v2, or use model=auto."
            )
        if not self.pretrained:
            return self._random(task)
        require_images("zoo", task, 32)
        model = self.load()
        keep = matches(model, task.classes)
        log.info("%s %s.", self.name, "keeps its head" if keep else "gets a new head")
        setattr(model, "from_zoo", True)  # noqa: B010
        return self.fit(model, task, keep)

    def skeleton(self, task: Task) -> nn.Module:
        return FineTuned(task) if self.may_be_transformers else self._random(task)

    def _random(self, task: Task) -> nn.Module:
        model = self._bare()
        return self.fit(model, task, head_size(model) == task.outputs)


def is_pretrained(model: nn.Module) -> bool:
    return isinstance(model, FineTuned) or hasattr(model, "from_zoo")


def head_size(model: nn.Module) -> int:
    if hasattr(model, "reset_classifier"):
        return int(model.num_classes)  # type: ignore[arg-type]
    return len(list(model.parameters())[-1])


def matches(model: nn.Module, classes: list[str] | None) -> bool:
    """Whether the head predicts these classes: ImageNet's, or as many as a fine-tuned file has."""
    size = head_size(model)
    return (
        classes is not None and size == len(classes) and (size != 1000 or classes == wordnet_ids())
    )
