"""Sweeps as methods: tuning on val, seeds, groups and warnings, in ``assess`` and ``report``."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import riskrun
from riskrun.cli.main import main
from riskrun.reports.tables import number_format

TABLE = "dataset=table dataset.target=y epochs=4 risks=[mean] plots=false"


@pytest.fixture(scope="module")
def no_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory, no_figures):
    root, rng = tmp_path_factory.mktemp("methods"), np.random.default_rng(0)
    x, town = rng.normal(size=600), rng.choice(["north", "south"], 600)
    frame = pd.DataFrame({"x": x, "town": town, "y": 3 * x + rng.normal(size=600)})
    frame.assign(w=rng.integers(1, 4, 600), day=rng.permutation(600) // 4).to_csv(
        root / "t.csv", index=False
    )
    keys = "objective=mean,hrm lr=1e-5,0.3 seed=0,1,2 dataset.val_fraction=0.2 select=objective"
    keys += " dataset.columns=[x] dataset.group=town"
    words = [f"dataset.path={root / 't.csv'}", f"output_dir={root / 's'}"]
    assert main([*f"train -m {TABLE} {keys}".split(), *words]) == 0
    return root


def test_tuning_keeps_the_lowest_val_risk_and_methods_average_their_seeds(folder):
    result = riskrun.assess_runs(folder / "s", tune=["lr"], risks=["mean"])
    assert len(result.risks) == 6 and all("lr=0.3" in name for name in result.risks["model"])
    assert "Chosen on val: lr=0.3 for mean" in result.statement
    own = result.risks[result.risks["model"].str.startswith("mean")]["value"]
    row = result.methods.set_index("method").loc["mean"]
    assert (row["seeds"], row["value"]) == (3, pytest.approx(own.mean()))
    assert row["upper"] - row["value"] > stats.t(2).ppf(0.975) * stats.sem(own)


def test_a_methods_interval_stays_within_the_losss_range(folder):
    runs = [next((folder / "s").glob(f"mean,*seed={seed}*lr=1e-05*")) for seed in (0, 1)]
    keys = {"risks": ["mean"], "loss_bound": 9, "clip": True, "delta": 0.001, "resamples": 100}
    assert list(riskrun.assess_runs(runs, **keys).methods.iloc[0][["lower", "upper"]]) == [0, 9]


def test_only_the_kept_checkpoints_count_on_test_and_every_epoch_on_val(folder):
    keys = {"risks": ["mean"], "loss_bound": 9, "clip": True}
    one = next((folder / "s").glob("mean*"))
    assert "at most 24 model" in riskrun.assess_runs(one, **keys).statement
    assert "at most 60 model" in riskrun.assess_runs(one, split="val", **keys).statement


def test_a_report_shows_the_selected_models_the_constant_and_the_groups(folder):
    first, groups, *_ = riskrun.report(folder / "s", output_dir="r").tables
    rows = {row[0]: r for r, row in enumerate(first.rows)}
    assert first.title.endswith("selected epoch") and list(rows)[4:] == ["constant prediction"]
    single = riskrun.report(list((folder / "s").glob("*seed=0*")), output_dir="b").tables[0]
    bold = {single.rows[r][0] for r, c in single.best if single.header[c] == "mean"}
    assert "mean, lr=0.3" in bold and all("lr=0.3" in label for label in bold)
    assert set(groups.header[1:]) == {"north", "south"} and "[" in groups.rows[0][1]
    tuned = riskrun.report(folder / "s", tune=["lr"], output_dir="t").tables[0]
    assert [row[0] for row in tuned.rows[:2]] == ["mean", "hrm_0.3_0.4"]
    summary = pd.read_csv("t/summary.csv")
    assert list(summary["chosen"]) == list(summary["lr"] == 0.3)
    one = riskrun.report(list((folder / "s").glob("mean*")), output_dir="o").tables[0]
    assert sorted(row[0].removesuffix(" †") for row in one.rows)[1:] == ["lr=0.3", "lr=1e-05"]


def test_a_winner_that_warned_is_shown_with_its_warning(cli, folder):
    for name, lr in (("good", 0.3), ("poor", 1e-5)):
        shutil.copytree(next((folder / "s").glob(f"mean,*lr={lr}*")), name)
    record = json.loads(Path("good/run.json").read_text())
    Path("good/run.json").write_text(json.dumps(record | {"warnings": ["It is a constant."]}))
    out = cli("assess good poor risks=[mean] plots=false output_dir=a").out
    assert "good † is better than poor" in out and "† good: It is a constant." in out
    assert "It is a constant." in Path("a/report.html").read_text("utf-8")
    assert pd.read_csv("a/methods.csv")["upper"].tolist() == [np.inf] * 2  # one seed each
    assert "It is a constant." in cli("report good poor output_dir=r").out


def test_tuning_refuses_what_it_cannot_choose(refused, folder):
    assert "Choose from: lr" in refused("report tune=[rate]", folder / "s")


def test_weights_void_only_their_own_run_and_times_carry_over(cli, folder):
    common = [*f"train {TABLE} dataset.columns=[x]".split(), f"dataset.path={folder / 't.csv'}"]
    for name, key in (
        ("plain", "seed=0"),
        ("weighted", "dataset.weight=w"),
        ("late", "dataset.time=day"),
    ):
        cli(*common, key, f"output_dir={name}")
    keys = {"risks": ["mean"], "loss_bound": 9, "clip": True}
    mixed = riskrun.assess_runs(["plain", "weighted"], **keys)
    assert list(np.isfinite(mixed.risks["upper"])) == [True, False]
    alike = riskrun.assess_runs(["plain", "weighted"], weighted=False, **keys)
    assert np.isfinite(alike.comparisons["upper"]).tolist() == [True]
    late = riskrun.assess_runs("late", **keys)
    assert late.risks["note"][0] == "approximate" and "blocks of time" in late.statement
    assert riskrun.assess_runs("late", split="train", **keys).risks["upper"][0] == np.inf


def test_a_columns_numbers_have_one_precision():
    write = number_format(values := [0.09512, 0.1234, 1.5])
    assert [*map(write, values)] == ["0.0951", "0.1234", "1.5000"]
    assert number_format([23456.7])(23456.7) == "23,457" and write(np.nan) == ""


def test_one_runs_clusters_hold_for_all_on_its_examples_in_any_order(cli):
    rng, ward = np.random.default_rng(0), np.arange(1600) // 40
    noise = rng.normal(size=40)[ward] * 3 + rng.normal(size=1600)
    rows = pd.DataFrame({"x": rng.normal(size=1600), "ward": ward, "y": noise})
    rows[:800].to_csv("t.csv", index=False)
    rows[800:].to_csv("test.csv", index=False)
    train = f"train {TABLE} dataset.path=t.csv dataset.test_path=test.csv dataset.columns=[x]"
    cli(f"{train} dataset.infer=false output_dir=plain")
    cli(f"{train} dataset.cluster=ward output_dir=wards")
    keys = {"loss_bound": 200, "clip": True}
    alone = riskrun.assess_runs("wards", risks=["mean"], **keys).risks.iloc[0]
    for order in (["plain", "wards"], ["wards", "plain"]):
        both = riskrun.assess_runs(order, risks=["mean"], **keys).risks.set_index("model")
        assert both["upper"]["wards"] == pytest.approx(alone["upper"])
        assert not riskrun.explain(order, **keys).is_certified


def test_data_that_holds_the_test_rows_counts_each_candidate_once(cli, folder):
    data, keys = folder / "t.csv", {"risks": ["mean"], "loss_bound": 9, "clip": True}
    for name in "ab":
        cli(f"train {TABLE} dataset.columns=[x] output_dir={name}", f"dataset.path={data}")
    # Epochs 0 to 4 of two runs; and the final and the selected model of a sweep's twelve.
    for runs, count in ((["a", "b"], 10), (sorted((folder / "s").glob("mean*"))[:2], 24)):
        assert riskrun.assess_runs(runs, data=data, **keys).table.candidates == count
        assert riskrun.explain(runs, data).all_rows.table.candidates == count
