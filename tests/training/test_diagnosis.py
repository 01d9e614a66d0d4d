"""What a run says of a model that training did little or nothing for."""

import numpy as np
import pytest
import torch
from torch import nn

import riskrun


def examples(count, seed, flipped=False):
    x = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    return x, (-x if flipped else x).argmax(1)


def train(test, start=0.0, **keys):
    """``start`` is how far the first weights already point the right way."""
    model = nn.Linear(4, 4)
    with torch.no_grad():
        model.weight.copy_(start * torch.eye(4))
        model.bias.copy_(torch.tensor([0.3, 0, 0, 0]))
    return riskrun.train(
        model, examples(400, 0), test=test, epochs=3, noise=0, risks=["mean"], **keys
    )


def test_a_model_that_is_barely_ahead_of_the_constant_has_hardly_learnt():
    result = train(examples(400, 1), start=0.04, lr=1e-6)
    (warning,) = result.warnings
    assert "has hardly learnt" in warning and "more epochs or another lr" in warning
    assert f"accuracy {result.metrics['accuracy'].iloc[-2]:.1%} against" in warning
    assert train(examples(400, 1), lr=1).warnings == []


@pytest.mark.parametrize("select", ["objective", "accuracy"])
def test_it_says_when_select_kept_the_untrained_model(select):
    result = train(None, val=examples(400, 1, flipped=True), lr=1, select=select)
    assert result.best_epoch == 0
    assert "chose epoch 0" in result.warnings[-1] and "checkpoint=final" in result.warnings[-1]
    assert train(examples(400, 1), lr=1, select=select).warnings == []


def test_a_regression_that_has_hardly_begun_says_so():
    x, model = examples(400, 0)[0], nn.Linear(4, 1)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    result = riskrun.train(model, (x, x[:, 0]), epochs=1, lr=0.004, noise=0, risks=["mean"])
    assert "has hardly learnt" in result.warnings[0]


def test_only_a_run_that_has_settled_is_blamed_on_hedging():
    (behind,) = train(examples(400, 1), start=-1, lr=1e-3, objective="cvar_0.7").warnings
    (unmoved,) = train(examples(400, 1), lr=1e-6, objective="cvar_0.7").warnings
    for warning in (behind, unmoved):
        assert "try more epochs" in warning and "hedging" not in warning
    x, y = examples(400, 0)[0], examples(400, 1)[1]  # nothing can be learnt
    keys = {"epochs": 150, "lr": 0.3, "batch_size": "full", "noise": 0, "risks": ["mean"]}
    (settled,) = riskrun.train(nn.Linear(4, 4), (x, y), objective="cvar_0.3", **keys).warnings
    assert "hedging on every example" in settled
