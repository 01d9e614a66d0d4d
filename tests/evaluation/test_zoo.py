"""Pretrained models from local weights, the inference cache, and fine-tuning."""

from dataclasses import replace
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import make_images, save_weights
from torchvision import models

import riskrun
from riskrun.data import ImageNetVal, Task
from riskrun.data.images.decoding import ImageRef
from riskrun.data.images.inputs import StreamedImages
from riskrun.data.task import wordnet_ids
from riskrun.errors import InputError
from riskrun.evaluation import pretrained
from riskrun.evaluation.pretrained import Lineup
from riskrun.models import Zoo

SMALL = "shufflenet_v2_x0_5"
INDICES = [0, 417, 999]


@pytest.fixture
def images():
    make_images(Path("val"), [wordnet_ids()[k] for k in INDICES], 2)
    for path in Path("val").glob("*/*.png"):
        path.rename(path.with_name(f"{path.parent.name}_{path.stem}.JPEG"))
    return ImageNetVal(root="val")


@pytest.mark.parametrize("name", [SMALL, "googlenet", "inception_v3"])
def test_local_weights_give_torchvisions_own_losses(images, name):
    published = {} if name == SMALL else {"transform_input": True, "init_weights": False}
    published |= {"aux_logits": False} if name == "inception_v3" else {}  # GoogLeNet's are tried
    model = save_weights(name, **published)
    transform = models.get_model_weights(name).DEFAULT.transforms(resize_size=90, crop_size=80)
    batch = torch.stack([transform(Image.open(path)) for path in sorted(Path("val").glob("*/*"))])

    def expected():
        with torch.no_grad():
            targets = torch.tensor(INDICES).repeat_interleave(2)
            return torch.nn.functional.cross_entropy(model(batch), targets, reduction="none")

    result = riskrun.assess_models(
        [name], images, weights=f"{name}.pth", resize=90, crop=80, risks=["mean"], plots=False
    )
    own, default = Zoo(name=name).preprocess(), models.get_model_weights(name).DEFAULT.transforms()
    assert ([own.resize], [own.crop]) == (default.resize_size, default.crop_size)
    np.testing.assert_allclose(result.table.columns[name].losses, expected(), rtol=1e-3)
    assert "3 of 1,000 classes" in result.statement
    if published:
        model.transform_input = False
        assert not np.allclose(result.table.columns[name].losses, expected(), rtol=1e-3)


def test_finished_inference_is_not_repeated(images, monkeypatch):
    save_weights(SMALL)
    seen, compute = [], pretrained.PretrainedClassifier._compute

    def counting(self, refs, labels):
        seen.append(len(refs))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return compute(self, refs, labels)

    monkeypatch.setattr(pretrained, "BLOCK", 4)
    monkeypatch.setattr(pretrained.PretrainedClassifier, "_compute", counting)

    def assess(**keys):
        return riskrun.assess_models(
            [SMALL], images, weights=".", **{"risks": ["mean"], "crop": 48} | keys
        )

    with pytest.raises(KeyboardInterrupt):
        assess()
    assess()
    assess(loss="brier", risks=["max"])
    assert seen == [4, 2, 2]
    assess(crop=64)
    Image.new("RGB", (9, 9)).save(sorted(Path("val").glob("*/*"))[0], "PNG")
    assess()
    assert seen[3:] == [4, 2, 4]


def test_bad_models_and_images(images, refused, monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", offline)
    command = "assess dataset=imagenet_val dataset.root=val"
    assert "weights=FILE" in refused(f"{command} models=[{SMALL}]")
    save_weights(SMALL)
    for name, cause in (
        ("resnet_18", "Did you mean resnet18"),
        ("timm/resnet18.nothing", "no model"),
        ("squeezenet1_1", "does not fit"),
    ):
        with pytest.raises(InputError, match=cause):
            riskrun.assess_models([name], images, weights=f"{SMALL}.pth")
    (broken := next(Path("val").glob("*/*"))).write_bytes(b"")
    assert broken.name in refused(f"{command} models=[{SMALL}] weights={SMALL}.pth")


def test_the_head_is_kept_only_if_the_classes_match():
    saved, zoo = save_weights(SMALL), Zoo(name=SMALL, weights=f"{SMALL}.pth")
    same = zoo.create(Task([3, 224, 224], wordnet_ids()))
    other = zoo.create(Task([3, 224, 224], ["cat", "dog"]))
    assert torch.equal(same.fc.weight, saved.fc.weight) and other.fc.out_features == 2
    assert torch.equal(other.conv1[0].weight, saved.conv1[0].weight)


@pytest.mark.parametrize("name", ["squeezenet1_1", "densenet121", "timm/resnet10t.c3_in1k"])
def test_other_kinds_of_head_are_replaced(name):
    model = Zoo(name=name, pretrained=False).create(Task([3, 64, 64], ["a", "b", "c"])).eval()
    assert model(torch.zeros(1, 3, 64, 64)).shape == (1, 3)


def test_fine_tuning_on_half_of_imagenet_val(cli, images):
    save_weights(SMALL)
    keys = (
        f"model.name={SMALL} model.weights={SMALL}.pth dataset.image_size=32 epochs=1 plots=false"
    )
    assert (
        "keeps its head"
        in cli(f"train dataset=imagenet_val dataset.root=val {keys} risks=[mean] output_dir=r").out
    )
    losses = np.load("r/losses.npz")
    assert len(losses["train"]) == len(losses["test"]) == 3
    Path(f"{SMALL}.pth").unlink()
    cli("predict r input=val output_dir=p")
    assert pd.read_csv("p/predictions.csv")["prediction"].isin(wordnet_ids()).sum() == 6


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("share", [0.875, 1.0, 1.15])
def test_preprocessing_equals_timms_own(monkeypatch, mode, share):
    import timm

    own = replace(
        timm.get_pretrained_cfg("resnet18"), crop_mode=mode, crop_pct=share, input_size=(3, 32, 32)
    )
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda name: own)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(own.to_dict()))
    preprocess = Lineup().preprocess(Zoo(name="timm/resnet18"))
    for size in ((61, 40), (37, 90), (50, 51)):
        pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save("x.png")
        images = StreamedImages(refs=[ImageRef("x", "x.png")], preprocess=preprocess)
        expected = transform(Image.fromarray(pixels))
        torch.testing.assert_close(images.fetch(torch.tensor([0]))[0], expected)


@pytest.mark.parametrize(
    ("name", "outputs"),
    [("vit_small_patch16_224.dino", 0), ("vit_small_patch16_224.dino", 3), ("test_resnet", 0)],
)
def test_a_timm_model_loads_with_or_without_a_head(monkeypatch, name, outputs):
    import timm

    create = timm.create_model
    small = {"depth": 1} if name.startswith("vit") else {}
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k, **small))
    saved = timm.create_model(name, num_classes=outputs).eval()
    torch.save(saved.state_dict(), "w.pt")
    zoo, batch = Zoo(name=f"timm/{name}", weights="w.pt"), torch.randn(1, 3, 224, 224)
    assert torch.equal(zoo.classifier.load().eval()(batch), saved(batch))
    assert zoo.create(Task([3, 224, 224], ["a", "b"])).eval()(batch).shape == (1, 2)
