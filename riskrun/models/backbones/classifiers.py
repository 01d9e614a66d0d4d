"""Backbones that are classifiers without their last layer: torchvision's and timm's."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.images.decoding import Preprocess
from riskrun.errors import InputError, MissingData, first_line, require_extra
from riskrun.models.architecture import main_output
from riskrun.models.backbones.frozen import Origin
from riskrun.models.zoo import Zoo, is_torchvision, timm_preprocess


def _last_layer(model: nn.Module, probe: Tensor) -> tuple[str, Tensor | None]:
    """The name of the layer that is called last, which need not be listed last, and its input."""
    names = {part: name for name, part in model.named_modules()}
    last: tuple[str, Tensor | None] = ("", None)

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        nonlocal last
        last = names[layer], inputs[0].clone()

    layers = [part for part in names if isinstance(part, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        model(probe)
    finally:
        for hook in hooks:
            hook.remove()
    return last


def without_head(model: nn.Module, probe: Tensor, name: str) -> nn.Module:
    """``model``, changed to give what its last layer took."""
    if hasattr(model, "reset_classifier"):
        model.reset_classifier(0)  # type: ignore[operator]
        return model
    layer, taken = _last_layer(model.eval(), probe)
    if layer and taken is not None and len(list(model.parameters())) > 2:
        model.set_submodule(layer, nn.Identity())
        given = main_output(model(probe)).flatten(1)
        taken = taken.mean((2, 3)) if taken.ndim == 4 else taken.flatten(1)
        if given.shape == taken.shape and torch.allclose(given, taken, 1e-3, 1e-5):
            return model
    raise InputError(
        f"backbone={name} has no features to give: its model must have hidden layers, and end "
        "with one linear layer. Choose another."
    )


class ZooOrigin(Origin):
    """A torchvision or ``timm/…`` name, or a file of weights that is named after its model."""

    def __init__(self, name: str, file: Path | None = None) -> None:
        super().__init__(name)
        self.zoo = Zoo(name=file.stem.partition("-")[0] if file else name, weights=file)
        if file and not is_torchvision(self.zoo.name):
            raise InputError(
                f"backbone={name} is a file, so it must be named after its torchvision model, as "
                "in resnet18.pth. For a run or any other network, give its folder."
            )

    def preprocess(self) -> Preprocess:
        return self.zoo.preprocess()

    def network(self, probe: Tensor) -> nn.Module:
        try:
            model = self.zoo.load()
        except MissingData as error:
            advice = str(error).partition(", and pass the file")[0]
            raise MissingData(f"{advice}, and set backbone= to the file or folder.") from None
        setattr(model, "channels_last", True)  # noqa: B010
        return without_head(model, probe, self.name)


class TimmFolder(Origin):
    """A folder as timm saves it for Hugging Face, with ``config.json`` and the weights."""

    def _model(self, pretrained: bool) -> Any:
        timm = require_extra("timm", "timm", f"backbone={self.name}")
        try:
            return timm.create_model(f"local-dir:{self.name}", pretrained=pretrained)
        except Exception as error:  # a damaged file can raise anything
            raise InputError(f"timm cannot read {self.name}: {first_line(error)}") from None

    def preprocess(self) -> Preprocess:
        return timm_preprocess(self._model(pretrained=False).pretrained_cfg)

    def network(self, probe: Tensor) -> nn.Module:
        return without_head(self._model(pretrained=True), probe, self.name)
