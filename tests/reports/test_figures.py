"""``riskrun figures``, at sizes that suit a test."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import contents, make_cifar, make_images, save_weights

from riskrun import risks
from riskrun.data.examples import Examples, ModelLosses
from riskrun.data.task import wordnet_ids
from riskrun.reports.paper import simulate_cdf_error, table1_value

FOLDER = Path("outputs/figures")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Those of each sweep's own report are not looked at here."""
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])


def test_figure_1_shows_what_the_paper_shows_and_reuses_its_runs(cli):
    cli("figures figure=1")
    losses = pd.read_csv(FOLDER / "figure1_losses.csv")
    assert 2.7 < losses["mean"].max() < 4 and losses["cvar_0.05"].between(0.68, 0.71).all()
    assert (FOLDER / "figure1.pdf").read_bytes().startswith(b"%PDF")
    before = contents(FOLDER / "runs")
    assert "Reusing" in cli("figures figure=1").out and contents(FOLDER / "runs") == before


def test_figure_2_has_four_panels_and_missing_data_is_skipped(cli):
    make_cifar(Path("c"))
    scale = "dataset.train_size=20 dataset.test_size=8 epochs=1 seeds=1"
    outcome = cli(f"figures figure=[2,3] cifar10_root=c {scale}")
    curves = pd.read_csv(FOLDER / "figure2_curves.csv")
    assert curves.groupby("panel")["risk"].nunique().to_dict() == dict.fromkeys("abcd", 4)
    assert list(pd.read_csv(FOLDER / "figure2.csv")["paper_test_accuracy"]) == [
        0.552,
        0.132,
        0.513,
        0.539,
    ]
    assert "Skipped figure=3" in outcome.err and "image-net.org" in outcome.err
    assert not (FOLDER / "figure3.png").exists()
    assert "Skipped figure=2" in cli("figures figure=2 cifar10_root=nowhere", code=2).err


def test_table_1_runs_inception_at_both_sizes(cli):
    make_images(Path("val"), wordnet_ids()[:2], 1)
    save_weights("inception_v3", init_weights=False)
    cli("figures figure=table1,3 imagenet_root=val models=[inception_v3] weights=.")
    table = pd.read_csv(FOLDER / "table1.csv").set_index("reading")
    assert table["inception_v3"]["mean"] != table["inception_v3 at 299"]["mean"]
    assert table["paper: resnet18"]["cvar_0.95"] == 1.313
    assert pd.read_csv(FOLDER / "figure3.csv")["inception_v3"].iloc[-1] == pytest.approx(
        table["inception_v3"]["mean"]
    )


def test_the_other_reading_of_hrm_distorts_the_cdf():
    losses = np.random.default_rng(0).exponential(size=50)
    on_cdf = risks.Distortion(lambda t: 1 - risks.HRM().g(1 - t))
    value = table1_value("hrm_0.3_0.4 on the CDF", ModelLosses(losses, Examples(np.arange(50))))
    assert value == pytest.approx(on_cdf(losses).item())


def test_the_simulated_error_lies_under_every_bound():
    row = simulate_cdf_error(200, 3000, np.random.default_rng(0))
    assert row["simulated"] == pytest.approx(row["dkw"], rel=0.04)  # DKW is all but exact here
    assert row["simulated"] < row["band"] < row["theorem"]
    assert row["simulated"] < row["theorem_empirical"]
