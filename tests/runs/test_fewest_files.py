"""What docs/python.md says about sharing a model."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, houses

import riskrun
from riskrun.errors import InputError

TRAIN = "train dataset=table dataset.path=t.csv dataset.val_fraction=0.3 risks=[mean] plots=false"
RECORDS = ["run.json", "config.yaml", "dataset.json"]


@pytest.mark.parametrize(
    ("words", "weights"),
    [
        ("model=auto", "model.pt"),
        ("model=trees epochs=3", "best.pt"),
        ("model=mlp epochs=3 select=null", "model.pt"),
    ],
)
def test_four_files_are_enough_and_each_is_needed(cli, small_members, words, weights):
    (table := houses()).to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.target=price {words} output_dir=r")
    expected, names = riskrun.predict("r", table), [*RECORDS, weights]
    for folder, left_out in (("few", None), *((f"no_{name}", name) for name in names)):
        Path(folder).mkdir()
        for name in set(names) - {left_out}:
            shutil.copy(Path("r", name), folder)
    shutil.rmtree("r")
    Path("t.csv").rename("new.csv")
    pd.testing.assert_frame_equal(riskrun.predict("few", table), expected, check_exact=True)
    cli("predict few input=new.csv output_dir=p")
    for name in names:
        assert f"| `{name}`" in (ROOT / "docs/python.md").read_text("utf-8")
        with pytest.raises(InputError):
            riskrun.predict(f"no_{name}", table)


def calibrated(cli, target):
    """The predictions before and after calibration, and its slopes and offsets."""
    (table := houses(300)).to_csv("t.csv", index=False)
    cli(f"{TRAIN} dataset.target={target} model=linear epochs=20 dataset.group=town output_dir=r")
    cli("calibrate r objective=group_max plots=false output_dir=c")
    state = torch.load("c/model.pt")
    parts = [state[f"calibration.{name}"].numpy() for name in ("slopes", "offsets")]
    return riskrun.predict("r", table), riskrun.predict("c", table), *parts


def test_the_formula_for_values(cli):
    before, after, slopes, offsets = calibrated(cli, "price")
    task = riskrun.load("c").preprocessor.task
    outputs = (before["prediction"] - task.shift) / task.scale
    expected = task.shift + task.scale * (slopes[0] * outputs + offsets[0])
    np.testing.assert_allclose(after["prediction"], expected, rtol=1e-6)
    assert slopes[0] != 1 and offsets[0] != 0


def test_the_formula_for_classes(cli):
    before, after, slopes, offsets = calibrated(cli, "town")
    knots = [0, 0.05, 0.1, 0.2, 0.4, 0.7, 1.1, 1.6, 2.3, 3.2, 4.6, 7]
    assert ", ".join(map(str, knots)) in (ROOT / "docs/python.md").read_text("utf-8")
    shifted = before.filter(like="probability_").to_numpy() * np.exp(offsets)
    depth = -np.log(shifted / shifted.sum(1, keepdims=True))
    pieces = np.clip(depth[..., None] - knots, 0, np.diff([*knots, np.inf]))
    expected = np.exp(-pieces @ slopes)
    expected /= expected.sum(1, keepdims=True)
    np.testing.assert_allclose(after.filter(like="probability_"), expected, rtol=1e-5)
    assert np.ptp(slopes) > 0 and offsets.any()
