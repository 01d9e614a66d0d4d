"""The losses with a parameter, against scikit-learn's and torch's."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_pinball_loss
from support import QUICK, houses

from riskrun.data import Task
from riskrun.training.losses import resolve_loss

PREDICTIONS, TARGETS = torch.tensor(np.random.default_rng(0).normal(size=(2, 50)))


def test_huber_and_pinball():
    torch.testing.assert_close(
        resolve_loss("huber_0.7", Task([1]))(PREDICTIONS, TARGETS),
        torch.nn.functional.huber_loss(PREDICTIONS, TARGETS, reduction="none", delta=0.7),
    )
    pinball = resolve_loss("pinball_0.75", Task([1]))(PREDICTIONS, TARGETS).mean()
    assert pinball.item() == pytest.approx(mean_pinball_loss(TARGETS, PREDICTIONS, alpha=0.75))


def test_pinball_trains_towards_its_quantile_and_a_users_own_huber_wins(cli, refused):
    houses(400).to_csv("t.csv", index=False)
    train = "train dataset=table dataset.path=t.csv dataset.target=price risks=[mean] plots=false"
    cli(f"{train} loss=pinball loss.quantile=0.75 epochs=300 output_dir=r")
    cli("predict r input=t.csv output_dir=p")
    above = pd.read_csv("p/predictions.csv")["prediction"] > houses(400)["price"]
    assert above.mean() == pytest.approx(0.75, abs=0.05)
    assert "fraction in (0, 1)" in refused(f"{train} loss=pinball loss.quantile=75")

    Path("conf/loss").mkdir(parents=True)
    Path("conf/loss/huber.yaml").write_text("kind: absolute\n")
    assert "kind: absolute" in cli(f"train --config-dir conf loss=huber {QUICK} --cfg job").out
    assert "delta: 1.0" in cli("train loss=huber --cfg job").out
