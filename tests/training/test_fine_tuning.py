"""``warmup``, ``head_lr``, and Hugging Face models for images in the zoo."""

import shutil

import pandas as pd
import pytest
import torch
from torch import nn

import riskrun
from riskrun.models.architectures import Zoo
from riskrun.models.zoo import head_parameters
from riskrun.training.schedules import learning_rate
from riskrun.training.settings import Settings


def test_the_rate_rises_in_a_line_and_then_follows_its_schedule():
    rates = [learning_rate(Settings(lr=2.0, warmup=0.4), step, 10) for step in range(10)]
    assert rates[:5] == [0.5, 1, 1.5, 2, 2] and rates[7] == pytest.approx(1)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_head_lr_and_warmup_agree_with_torchs_own_loop(optimizer):
    def network():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))

    ours, theirs, inputs = network(), network(), torch.randn(20, 3)
    targets = (inputs[:, 0] > 0).long()
    keys = {"lr": 0.01, "head_lr": 0.2, "warmup": 0.5, "schedule": "constant", "weight_decay": 0.1}
    plain = {"batch_size": "full", "noise": 0, "risks": ["mean"], "device": "cpu"}
    riskrun.train(ours, (inputs, targets), optimizer=optimizer, epochs=4, **keys, **plain)

    groups = [{"params": theirs[0].parameters()}, {"params": theirs[2].parameters(), "lr": 0.2}]
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.AdamW
    stepper = kind(groups, lr=0.01, weight_decay=0.1)
    rates = torch.optim.lr_scheduler.LambdaLR(stepper, lambda step: min(1, (step + 1) / 2))
    for _ in range(4):
        stepper.zero_grad()
        nn.functional.cross_entropy(theirs(inputs), targets).backward()
        stepper.step()
        rates.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", ["squeezenet1_1", "timm/resnet10t"])
def test_a_zoo_models_head_is_its_new_layer(name):
    pytest.importorskip("timm")
    model = Zoo(name=name, pretrained=False).create(riskrun.data.Task([3, 32, 32], list("abcde")))
    assert [len(parameter) for parameter in head_parameters(model)] == [5, 5]


def test_a_run_with_a_warmup_cannot_be_lengthened(cli, refused):
    cli("train epochs=2 warmup=0.5 schedule=constant plots=false risks=[mean] output_dir=run")
    assert "every step of a warmup depends on the total" in refused("resume run epochs=4")


def test_a_hugging_face_model_for_images_is_fine_tuned_and_saved_whole(cli, photos):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("vit")
    words = "experiment=finetune model.name=vit lr=0.01 batch_size=8 dataset.image_size=24"
    said = cli(
        f"train dataset=image_folder {words} plots=false output_dir=run", f"dataset.root={photos}"
    )
    assert "gets a new head" in said.out
    shutil.rmtree("vit")
    cli("predict run output_dir=new", f"input={photos / 'red'}")
    assert (pd.read_csv("new/predictions.csv")["prediction"] == "red").mean() > 0.9


@pytest.mark.parametrize("norm, rate", [(nn.BatchNorm2d, 1e-3), (nn.InstanceNorm2d, 1e-4)])
def test_the_automatic_rate_follows_the_network(norm, rate):
    """AdamW's first step moves each weight by its rate."""
    model = nn.Sequential(nn.Conv2d(1, 2, 2), norm(2), nn.Flatten(), nn.Linear(18, 2))
    before, examples = model[3].weight.detach().clone(), (torch.randn(8, 1, 4, 4), [0, 1] * 4)
    steps = {"optimizer": "adamw", "lr": "auto", "epochs": 1, "noise": 0}
    riskrun.train(model, examples, risks=["mean"], device="cpu", **steps)
    assert (model[3].weight - before).abs().max().item() == pytest.approx(rate, rel=0.01)


def test_the_automatic_rate_is_only_for_adamw(refused):
    assert "lr=auto is for fine-tuning" in refused("train model=trees lr=auto")
