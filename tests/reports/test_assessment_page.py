"""What an assessment leads with, on the terminal and on its page."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import riskrun
from riskrun.analysis.classifiers import reliability

RNG = np.random.default_rng(0)
CHANCE = RNG.uniform(0.4, 0.9, 1000)
TRUTH = RNG.integers(0, 3, 1000)
RIGHT = RNG.random(1000) < CHANCE


def classifier(confidence, right=RIGHT):
    predicted = np.where(right, TRUTH, (TRUTH + 1) % 3)
    return pd.DataFrame({"target": TRUTH, "prediction": predicted, "confidence": confidence})


def unfolded(folder):
    return Path(folder, "report.html").read_text("utf-8").partition("<details>")[0]


def test_a_zero_one_loss_is_one_error_rate_and_the_files_keep_every_risk(cli):
    classifier(CHANCE + 0.09).to_csv("bold.csv", index=False)
    classifier(CHANCE, RIGHT & (CHANCE > 0.5)).to_csv("poor.csv", index=False)
    out = cli("assess predictions=[bold.csv,poor.csv] output_dir=a").out
    said = f"bold is better than poor. It has {1 - RIGHT.mean():.2%} against"
    assert out.index(said) < out.index("---") and "cvar" not in out
    page = Path("a/report.html").read_text("utf-8")
    assert page.index("From bold.csv, poor.csv.") < page.index(said) < page.index("<img")
    assert "bold is over-confident" in page and "cvar_" not in page
    assert unfolded("a").count("<table") == unfolded("a").count("<img") == 1
    assert pd.read_csv("a/risks.csv")["risk"].nunique() == 18
    assert {p.stem for p in Path("a/plots").glob("*.pdf")} == {"risks", "differences", "confidence"}


def test_confidence_is_held_to_the_accuracy():
    shifts = {"bold": 0.09, "true": 0, "shy": -0.06}
    files = {name: classifier(CHANCE + shift) for name, shift in shifts.items()}
    result = riskrun.assess(predictions=files, risks=["mean"])
    found = result.confidence
    assert list(found["verdict"]) == ["over-confident", "cannot tell", "under-confident"]
    expected = stats.ttest_rel(CHANCE, 1.0 * RIGHT).confidence_interval(1 - 0.05 / 3)
    assert list(found.loc[1, ["lower", "upper"]]) == pytest.approx(list(expected), abs=1e-4)
    tenths = pd.DataFrame({"p": CHANCE, "right": RIGHT}).groupby(pd.qcut(CHANCE, 10, False)).mean()
    np.testing.assert_allclose(reliability(result.table.columns["true"]), tenths.T)
    in_time = riskrun.assess(predictions=files, risks=["mean"], time="order", resamples=100)
    assert set(in_time.confidence["verdict"]) == {"cannot tell"}
    # Too low for the likeliest of three classes, so it is some other probability.
    assert riskrun.assess(predictions=classifier(CHANCE / 4), risks=["mean"]).confidence is None


def test_a_run_has_the_confidence_of_its_predictions_and_leads_with_its_objective(cli):
    x = RNG.normal(size=600)
    table = pd.DataFrame({"x": x, "y": np.where(RNG.random(600) < special.expit(x), "a", "b")})
    table.to_csv("t.csv", index=False)
    keys = "objective=cvar alpha=0.8 epochs=2 plots=false risks=[mean] output_dir=r"
    cli(f"train dataset=table dataset.path=t.csv dataset.target=y {keys}")
    saved = riskrun.assess_runs("r", resamples=100, plots=False, output_dir="a")
    topics = re.findall("<dt>(.*?)</dt>", unfolded("a"))
    assert topics == ["mean", "cvar_0.8", "cvar_0.05", "Confidence"]
    rows = saved.table.columns["r"].examples.ids - 1
    expected = riskrun.predict("r", table.iloc[rows])["probability"]
    for result in (saved, riskrun.assess_runs("r", loss="zero_one", risks=["mean"])):
        np.testing.assert_allclose(result.table.columns["r"].confidence, expected, atol=1e-5)
    logits = torch.tensor(RNG.normal(size=(50, 3)), dtype=torch.float32)
    data = logits, torch.tensor(TRUTH[:50])
    module = riskrun.assess(torch.nn.Identity(), data, loss="zero_one", chunk_size=16)
    assert module.confidence["confidence"][0] == pytest.approx(logits.softmax(1).amax(1).mean())


def test_squared_errors_lead_as_roots_and_a_missing_interval_says_why(cli):
    errors = RNG.normal(0, 3, 200)
    pd.DataFrame({"target": CHANCE[:200], "prediction": CHANCE[:200] + errors}).to_csv("m.csv")
    out = " ".join(
        cli("assess predictions=m.csv plots=false resamples=100 output_dir=a").out.split()
    )
    tail = np.sqrt(np.sort(errors**2)[-10:].mean())
    for text in (out, unfolded("a")):
        assert f"The RMSE is {np.sqrt(np.mean(errors**2)):.3f}, with an approximate 95%" in text
        reason = "It has no interval: fewer than 30 examples"
        assert f"The RMSE of the worst 5% is {tail:.3f}. {reason}" in text
        assert "hrm_0.3_0.4" not in text
    assert "hrm_0.3_0.4" in Path("a/report.html").read_text("utf-8")
