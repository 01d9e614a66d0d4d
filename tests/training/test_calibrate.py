"""``riskrun calibrate``, the constant baseline, and the warnings that go with it."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar
from support import QUICK, houses

import riskrun
from riskrun import risks


def overconfident(n=1500):
    """Logits three times too large, as the inputs of a model that passes them on."""
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(n, 4, generator=generator)
    return 3 * logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


@pytest.mark.parametrize("objective", ["mean", "cvar_0.5"])
def test_a_module_beats_its_best_temperature_and_keeps_its_classes(objective):
    (x, y), risk = overconfident(), risks.parse(objective)

    def value(logits):
        return risk(torch.nn.functional.cross_entropy(logits, y, reduction="none")).item()

    calibrated = riskrun.calibrate(torch.nn.Identity(), (x, y), objective=objective)
    by_temperature = minimize_scalar(lambda t: value(x.double() * t), bounds=(0, 2)).fun
    assert value(calibrated(x)) <= by_temperature < 0.8 * value(x)
    assert torch.equal(calibrated(x).argmax(1), x.argmax(1))


@pytest.mark.parametrize(("n", "lucky"), [(10, True), (30, False), (100, False)])
@pytest.mark.parametrize("objective", ["mean", "cvar_0.5"])
def test_a_few_examples_do_not_ruin_a_model_that_was_right(objective, n, lucky):
    (x, y), risk = overconfident(5000), risks.parse(objective)
    x = x / 3  # the true logits
    rows = (x.argmax(1) == y).nonzero()[:n, 0] if lucky else torch.arange(n)
    calibrated = riskrun.calibrate(torch.nn.Identity(), (x[rows], y[rows]), objective=objective)
    before, after = (
        risk(torch.nn.functional.cross_entropy(logits, y, reduction="none"))
        for logits in (x, calibrated(x))
    )
    assert after < 1.3 * before


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (5e4, 3e5), (1, 1e3), (1e-5, 0)])
def test_a_regression_gets_the_least_squares_line(scale, shift):
    x = np.random.default_rng(0).normal(size=(200, 1))
    y = 3 * x[:, 0] - 5 + np.random.default_rng(1).normal(size=200)
    x, y = x * scale + shift, y * scale + shift
    calibrated = riskrun.calibrate(torch.nn.Identity(), (x, y))
    expected = np.polyval(np.polyfit(x[:, 0], y, 1), x)
    np.testing.assert_allclose(calibrated(torch.tensor(x)), expected, rtol=0, atol=1e-3 * scale)


def test_a_calibrated_run_is_a_run_like_any_other(cli, refused, photos):
    train = f"train dataset=image_folder dataset.root={photos} model=linear dataset.image_size=8"
    cli(f"{train} {QUICK} loss=brier output_dir=bare")
    assert "dataset.val_fraction" in refused("calibrate bare")
    cli(f"{train} {QUICK} loss=brier lr=0.001 dataset.val_fraction=0.3 output_dir=r")
    assert "Unknown key lr" in refused("calibrate r lr=1")
    out = cli("calibrate r objective=cvar alpha=0.5 plots=false output_dir=c").out
    before, after = (riskrun.predict(run, photos) for run in "rc")
    assert before["prediction"].equals(after["prediction"]) and "test, before" in out
    metrics = pd.read_csv("c/metrics.csv").set_index(["split", "epoch"])
    assert metrics["objective"]["val", 1] < metrics["objective"]["val", 0]
    assert metrics["mean"]["test", 0] == pytest.approx(
        pd.read_csv("r/metrics.csv")["mean"].iloc[-1], rel=1e-5
    )
    assert "fitted to" in riskrun.assess_runs("c", split="val", risks=["mean"]).statement
    assert len(riskrun.assess_runs(["r", "c"], loss="zero_one", risks=["mean"]).comparisons) == 1

    result = riskrun.calibrate("c", plots=False, output_dir="again")
    assert result.metrics["objective"].iloc[-1] == pytest.approx(metrics["objective"]["test", 1])
    cli("calibrate r -m objective=mean,cvar alpha=0.5 plots=false output_dir=s")
    assert {path.parent.name for path in Path("s").glob("*/run.json")} == {"mean", "cvar_0.5"}
    record = json.loads(Path("c/run.json").read_text())
    Path("c/run.json").write_text(json.dumps(record | {"status": "interrupted"}))
    shutil.rmtree("r")
    cli("resume c")
    pd.testing.assert_frame_equal(riskrun.predict("c", photos), after)


def test_calibration_never_looks_at_the_test_split(cli, refused):
    houses().to_csv("t.csv", index=False)
    for seed in (1, 2):
        houses(30, seed).to_csv(f"{seed}.csv", index=False)
        cli(
            f"train dataset=table dataset.path=t.csv dataset.test_path={seed}.csv {QUICK} "
            f"dataset.target=price dataset.val_fraction=0.3 output_dir=r{seed}"
        )
        out = cli(f"calibrate r{seed} objective=cvar alpha=0.3 plots=false output_dir=c{seed}").out
        assert "rests on about 11 val" in out
    first, second, plain = (riskrun.predict(run, "t.csv") for run in ("c1", "c2", "r1"))
    assert first.equals(second) and not first.equals(plain)
    houses()[::-1].to_csv("t.csv", index=False)  # its val would be other rows
    assert "not what" in refused("calibrate r1")


def test_group_offsets_raise_the_worst_class(cli):
    cli("train epochs=200 dataset.val_fraction=0.4 plots=false risks=[mean] output_dir=r")
    cli("calibrate r objective=group_max dataset.group=class plots=false output_dir=c")
    found = []
    for run in "rc":
        rare = np.load(f"{run}/examples.npz")["test_classes"] == "1"
        found.append((np.load(f"{run}/losses.npz")["test_predictions"][rare] == "1").mean())
    assert found[0] < 0.1 and found[1] > 0.6


@pytest.mark.on_cpu  # its figures follow the noise, and a GPU draws other noise
def test_the_baseline_is_the_best_constant_and_a_collapse_is_named(cli):
    err = cli("train objective=cvar alpha=0.05 epochs=300 plots=false output_dir=r").err
    assert "no better than a constant" in err and "nearly the same" in err and "calibrate" in err
    assert pd.read_csv("r/baseline.csv")["cvar_0.05"].tolist() == pytest.approx([math.log(2)] * 2)
    assert json.loads(Path("r/run.json").read_text())["warnings"]
    assert not cli("train epochs=300 plots=false output_dir=m").err
    entropy = -(20 / 21 * math.log(20 / 21) + math.log(1 / 21) / 21)
    assert pd.read_csv("m/baseline.csv")["mean"][0] == pytest.approx(entropy)

    y = np.random.default_rng(0).exponential(size=101)
    for keys, constant in (
        ({"objective": "max"}, (y.min() + y.max()) / 2),
        ({"loss": "absolute"}, np.median(y)),
    ):
        result = riskrun.train("linear", (y[:, None], y), epochs=0, risks=["mean"], **keys)
        expected = np.abs(y - constant) ** (1 if "loss" in keys else 2)
        assert result.baseline["mean"][0] == pytest.approx(expected.mean(), rel=1e-4)
