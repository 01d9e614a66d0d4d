"""A user's own risk: changing its parameters, giving a bare function, and sweeping over it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import riskrun
from riskrun import risks
from riskrun.errors import InputError
from riskrun.risks.distortion import DistortionRisk

LOSSES = [0.0, 0.0, 0.0, 1.0]


def test_a_parameter_that_changes_in_place_takes_effect_or_is_refused():
    power = torch.tensor(0.5)
    closure, spectrum = (
        risks.Distortion(lambda t: t**power),
        risks.Spectral(lambda u: u**power * 1.5),
    )
    assert closure(LOSSES) == 0.5 and spectrum(LOSSES) == pytest.approx(1 - 0.75**1.5)
    power.fill_(2)
    assert closure(LOSSES) == 0.0625 and not closure.is_concave
    with pytest.raises(InputError, match="has changed"):
        spectrum(LOSSES)

    @dataclass
    class Root(DistortionRisk):
        power: float = 0.5

        def g(self, t):
            return t**self.power

    own = Root()
    assert (own(LOSSES), own.name) == (0.5, "custom_0.5")
    own.power = 1
    assert (own(LOSSES), own.name) == (0.25, "custom_1")
    with pytest.raises(AttributeError):
        risks.CVaR(0.5).alpha = 0.1


@pytest.mark.parametrize("key", ["objective", "risks"])
def test_a_bare_function_is_no_risk(key):
    with pytest.raises(InputError, match=r"Wrap a distortion as riskrun\.risks\.Distortion"):
        riskrun.train("linear", (np.eye(4), np.arange(4.0)), **{key: lambda losses: losses.max()})


@pytest.mark.parametrize("name", ["", "name: bent"])
def test_its_keys_are_swept_beside_a_baseline_and_the_report_has_its_values(cli, name):
    Path("bent_power.py").write_text("def bend(t, power):\n    return t**power\n")
    Path("conf/objective").mkdir(parents=True)
    Path("conf/objective/own.yaml").write_text(f"_target_: bent_power.bend\npower: 0.9\n{name}")
    keys = "objective=mean,own objective.power=0.25,0.5 epochs=2 risks=[mean] plots=false"
    cli(f"train -m --config-dir conf {keys} output_dir=s")
    table = pd.read_csv("s/summary.csv", index_col="trained_under").query("split == 'test'")
    labels = ["bent(power=0.25)", "bent(power=0.5)"] if name else ["bend_0.25", "bend_0.5"]
    assert list(table.index) == ["mean", *labels]
    losses = np.load("s/mean/losses.npz")["test"]
    assert table[labels[1]]["mean"] == pytest.approx(risks.parse("power_0.5")(losses).item())
