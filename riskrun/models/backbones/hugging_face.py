"""Backbones that transformers loads, by their name on Hugging Face or from a folder."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from riskrun.data.images.decoding import Preprocess
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.models.backbones.frozen import Origin
from riskrun.models.backbones.texts import TextOrigin
from riskrun.models.loaders import any_size, described, encoder_of, pretrained

#: Black, white, and a colour that shows whether the channels keep their order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))
#: From this size on, a processor with ``crop_pct`` squashes the image and crops nothing.
_SQUASHED_FROM = 384


class Pooled(nn.Module):
    """An image's pooled output. A model without one gives its class token, or else its mean."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._has_class_token = any("cls_token" in name for name in model.state_dict())
        self._options = any_size(model)

    def extra_repr(self) -> str:
        return described(self.model.config)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self._options)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled
        hidden = outputs["last_hidden_state"]
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)


def _geometry(stated: dict[str, Any], crop: int) -> Preprocess | None:
    """How a processor with these settings comes to a square of the side ``crop``."""
    size = stated.get("size") or {}
    if (edge := size.get("shortest_edge")) and (share := stated.get("crop_pct")):
        if edge >= _SQUASHED_FROM:
            return Preprocess(edge, crop, fit="squash")
        return Preprocess(int(edge / share), crop)
    if edge and edge >= crop:
        return Preprocess(edge, crop)
    if (height := size.get("height")) and height == size.get("width") and height >= crop:
        return Preprocess(height, crop, fit="squash")
    return None


def processor_of(name: str, key: str) -> Preprocess:
    """The processor's normalisation is read off what it makes of plain colours."""
    processor = pretrained("AutoImageProcessor", name, key, "images")
    plain = [Image.new("RGB", (64, 64), colour) for colour in _COLOURS]
    made = processor(images=plain, return_tensors="pt")["pixel_values"].double()
    stated, side = processor.to_dict(), made.shape[-1]
    if made.shape[1:] == (3, side, side) and (found := _geometry(stated, side)):
        black, white, colour = made[..., side // 2, side // 2]
        std = 1 / (white - black)
        if torch.allclose(255 * (colour - black) * std, made.new_tensor(_COLOURS[2]), atol=0.5):
            found.mean = (-black * std).round(decimals=6).tolist()
            found.std = std.round(decimals=6).tolist()
            found.interpolation = Image.Resampling(stated.get("resample", 2)).name.lower()
            return found
    raise InputError(
        f"{key} prepares images in another way than as normalised RGB squares, which riskrun "
        "cannot repeat. Choose another."
    )


class HuggingFace(Origin):
    def preprocess(self) -> Preprocess:
        return processor_of(self.name, f"backbone={self.name}")

    def for_texts(self, task: Task) -> Origin:
        return TextOrigin(self.name, task)

    def network(self, probe: Tensor) -> nn.Module:
        model = encoder_of(self.name, f"backbone={self.name}", "images")
        return Pooled(getattr(model, "vision_model", model))
