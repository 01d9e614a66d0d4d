"""The built-in optimisers and schedules, against plain PyTorch loops."""

import copy

import pytest
import torch
from support import assert_same_run, image_data
from torch import nn
from torch.optim import lr_scheduler

import riskrun
from riskrun.models.architectures import VGG16
from riskrun.training.muon import normalised_weights

PLAIN = {"batch_size": "full", "noise": 0, "risks": ["mean"], "device": "cpu", "plots": False}


def twins(*layers):
    model = nn.Sequential(*layers).double()
    return model, copy.deepcopy(model)


def backward(model, inputs, targets):
    model.zero_grad()
    nn.functional.cross_entropy(model(inputs), targets).backward()


@pytest.mark.parametrize(
    ("keys", "scheduler"),
    [
        ({"schedule": "linear"}, lambda x: lr_scheduler.LinearLR(x, 1, 0, 10)),
        ({"schedule": "step"}, lambda x: lr_scheduler.MultiStepLR(x, [5, 8])),
        (
            {"schedule": "step", "milestones": 0.3, "gamma": 0.5},
            lambda x: lr_scheduler.MultiStepLR(x, [3], 0.5),
        ),
    ],
)
def test_nesterov_and_the_schedules_agree_with_torch(keys, scheduler):
    ours, theirs = twins(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    data = torch.randn(20, 3).double(), torch.arange(20) % 2
    rates = {"lr": 0.1, "bias_lr": 0.3, "weight_decay": 0.01}
    riskrun.train(ours, data, optimizer="nesterov", epochs=10, **keys, **rates, **PLAIN)

    groups = [
        {"params": [theirs[0].weight, theirs[2].weight]},
        {"params": [theirs[0].bias, theirs[2].bias], "lr": 0.3},
    ]
    optimizer = torch.optim.SGD(groups, 0.1, 0.9, weight_decay=0.01, nesterov=True)
    schedule = scheduler(optimizer)
    for _ in range(10):
        backward(theirs, *data)
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_muon_agrees_with_its_definition_by_singular_values():
    block = nn.Conv2d(2, 4, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.GELU()
    ours, theirs = twins(*block, nn.Flatten(), nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 3))
    data = torch.randn(12, 2, 4, 4).double(), torch.arange(12) % 3
    keys = {"lr": 0.2, "head_lr": 0.5, "bias_lr": 0.1, "momentum": 0.85, "muon_momentum": 0.6}
    keys |= {"weight_decay": 0.05, "schedule": "constant", "epochs": 4}
    riskrun.train(ours, data, optimizer="muon", **keys, **PLAIN)

    filters, tall = theirs[0].weight, theirs[5].weight
    groups = [
        {"params": theirs[7].parameters(), "lr": 0.5, "weight_decay": 0.01 / 0.5},
        {"params": [*theirs[2].parameters(), theirs[5].bias], "weight_decay": 0.01 / 0.1},
    ]
    rest, velocities = torch.optim.SGD(groups, 0.1, 0.85, nesterov=True), {filters: 0, tall: 0}
    for _ in range(4):
        backward(theirs, *data)
        rest.step()
        filters.data *= 2 / filters.data.norm()
        tall.data *= 1 - 0.01
        for weight, step_size in ((filters, 0.2), (tall, 0.2 * 1.5)):
            velocities[weight] = 0.6 * velocities[weight] + weight.grad
            ahead = (weight.grad + 0.6 * velocities[weight]).flatten(1)
            left, values, right = torch.linalg.svd(ahead / ahead.norm(), full_matrices=False)
            for _ in range(3):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            weight.data -= step_size * (left * values @ right).view(weight.shape)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)


def test_muon_rescales_only_the_weights_whose_scale_has_no_effect():
    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(4))
    norm, frozen = nn.BatchNorm1d(3), nn.BatchNorm1d(3).eval()
    skipped = layers[1](norm(layers[0](torch.randn(5, 3))))
    result = frozen(layers[3](norm(layers[2](skipped + norm(skipped)).tanh())))
    found = normalised_weights(result)
    assert [id(layer.weight) in found for layer in layers] == [True, False, False, False]

    for kind, count in (("batch", 13), ("none", 0)):
        model = VGG16(width=1 / 32, norm=kind).create(image_data().task)
        found = normalised_weights(model(torch.randn(2, 3, 32, 32)))
        assert sum(id(own) in found for own in model.parameters() if own.ndim > 1) == count


def test_muon_resumes_exactly_and_needs_a_hidden_layer(cli, refused):
    command = "train optimizer=muon lr=0.02 schedule=constant risks=[mean] plots=false"
    cli(command, "model=mlp", "epochs=4", "output_dir=whole")
    cli(command, "model=mlp", "epochs=2", "output_dir=halves")
    cli("resume halves epochs=4")
    assert_same_run("whole", "halves")
    assert "optimizer=nesterov" in refused(command)
