"""Each kind of backbone gives the features that its own library gives."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from backbone_support import save_resnet, save_timm, save_vit
from PIL import Image
from torch import nn
from torchvision import models

import riskrun
from riskrun.data import Blobs, Task
from riskrun.data.images.decoding import as_pixels
from riskrun.data.images.inputs import StoredImages
from riskrun.errors import InputError
from riskrun.models.backbones import without_head
from riskrun.runs.parts import backbone_loader, load_backbone

TASK = Task([3, 32, 32], ["a", "b"])


@pytest.mark.parametrize("save", [save_resnet, save_vit])
def test_a_hugging_face_model_gives_its_own_features_of_its_own_pixels(save, tmp_path):
    processor, own_features = save("net")
    small = np.random.default_rng(0).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    image = Image.fromarray(small).resize((60, 60), Image.Resampling.BICUBIC)
    theirs = processor(images=[image], return_tensors="pt")["pixel_values"]
    preprocess = backbone_loader(name := str(tmp_path / "net")).preprocess()
    pixels = torch.from_numpy(np.stack([as_pixels(image, preprocess)]))
    ours = StoredImages(pixels=pixels, preprocess=preprocess).fetch(torch.tensor([0]))
    torch.testing.assert_close(ours, theirs, atol=0.03, rtol=0)  # a level or two of 255
    backbone = load_backbone(name, TASK).train()
    torch.testing.assert_close(backbone(theirs), own_features(theirs))
    assert backbone.weights == load_backbone(name, TASK).weights
    assert not list(backbone.parameters()) and list(backbone.state_dict()) == ["_extra_state"]
    assert load_backbone(name, Task([3, 48, 48], ["a", "b"])).width == backbone.width


@pytest.mark.parametrize(
    ("kind", "edge", "crop"),
    [("Levit", 56, 56), ("PoolFormer", 384, 384), ("ConvNext", 56, 0), ("ConvNext", 384, 0)],
)
def test_images_are_resized_as_the_processor_does_whatever_size_it_states(kind, edge, crop):
    transformers = pytest.importorskip("transformers")
    sizes = {"crop_size": {"height": crop, "width": crop}} if crop else {}
    processor = getattr(transformers, f"{kind}ImageProcessor")(
        size={"shortest_edge": edge}, **sizes
    )
    processor.save_pretrained("net")
    small = np.random.default_rng(0).integers(60, 200, (4, 6, 3), dtype=np.uint8)
    image = Image.fromarray(small).resize((600, 400), Image.Resampling.BICUBIC)
    theirs = processor(images=[image], return_tensors="pt")["pixel_values"]
    preprocess = backbone_loader(str(Path("net").resolve())).preprocess()
    pixels = torch.from_numpy(np.stack([as_pixels(image, preprocess)]))
    ours = StoredImages(pixels=pixels, preprocess=preprocess).fetch(torch.tensor([0]))
    torch.testing.assert_close(ours, theirs, atol=0.06, rtol=0)


def test_a_timm_folder_and_a_torchvision_file_lose_only_their_heads(tmp_path):
    images, own_features = torch.randn(2, 3, 32, 32), save_timm("net")
    assert backbone_loader(str(tmp_path / "net")).preprocess().crop == 32
    found = load_backbone(str(tmp_path / "net"), TASK)(images)
    torch.testing.assert_close(found, own_features(images))

    model = models.squeezenet1_1().eval()  # its last layer is a convolution
    torch.save(model.state_dict(), "squeezenet1_1.pth")
    found = load_backbone(str(tmp_path / "squeezenet1_1.pth"), TASK)(images)
    torch.testing.assert_close(found, model.features(images).mean((2, 3)))


class HeadFirst(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.head, self.body, self.last = nn.Linear(5, 2), nn.Linear(4, 5), last

    def forward(self, x):
        return self.last(self.head(self.body(x)))


def test_the_head_is_the_layer_that_is_called_last():
    x, model = torch.randn(3, 4), HeadFirst(nn.Identity())
    torch.testing.assert_close(without_head(model, x, "run")(x), model.body(x))
    for unfit in (HeadFirst(nn.LogSoftmax(1)), nn.Linear(4, 2)):
        with pytest.raises(InputError, match="no features to give"):
            without_head(unfit, x, "run")


def test_the_same_weights_under_another_configuration_are_another_backbone(tmp_path):
    save_resnet("net")
    first, file = load_backbone(str(tmp_path / "net"), TASK), Path("net/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hidden_act": "tanh"}))
    second = load_backbone(str(tmp_path / "net"), TASK)
    assert first.weights == second.weights and first.key != second.key
    with pytest.raises(InputError, match="computes other features"):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    "name, model, advice",
    [
        ("resnet19", "linear", "no classifier"),
        ("./gone", "linear", "does not exist"),
        ("model.pt", "linear", "named after its torchvision model"),
        ("resnet18", "zoo", "whole network"),
        ("resnet18", "linear", "needs images"),
        ("facebook/dinov2-small", "linear", r"pip install '.\[transformers\]'"),
    ],
)
def test_bad_backbones_are_refused(monkeypatch, name, model, advice):
    Path("model.pt").touch()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=advice):
        riskrun.train(model, Blobs(), backbone=name)
