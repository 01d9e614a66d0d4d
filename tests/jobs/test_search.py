"""Searching ``interval(…)`` keys on the val split."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from support import houses

from riskrun.jobs.plan import SearchRange

TABLE = "dataset=table dataset.path=houses.csv dataset.target=price dataset.val_fraction=0.25"
SEARCH = f"train -m {TABLE} epochs=4 risks=[mean] plots=false"
RATES = "lr=tag(log,interval(1e-4,1))"

#: Copies the sweep in the middle of a run, which is what a kill would leave of it.
SNAPSHOT = """
import shutil

def take(rows, output_dir):
    moment = output_dir.name.rpartition(",")[2], int(rows["epoch"].iloc[0])
    if moment in (("trial=2", 3), ("trial=6", 1), ("mean", 2)):
        shutil.copytree("whole", f"killed at {moment[0]}")
"""


@pytest.fixture(autouse=True)
def table(monkeypatch):
    houses().to_csv("houses.csv", index=False)
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("snapshot", None)


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def last(run, split):
    return pd.read_csv(Path(run, "metrics.csv")).query("split == @split").iloc[-1]


def test_each_objective_is_searched_on_val_and_its_choice_runs_on_all_seeds(cli):
    cli(f"{SEARCH} objective=mean,cvar alpha=0.5 seed=3,4 trials=3 output_dir=s", RATES)
    trials = pd.read_csv("s/trials.csv")
    assert list(trials)[:5] == ["objective", "lr", "status", "val", "chosen"]
    assert trials["objective"].value_counts().to_dict() == {"mean": 3, "cvar_0.5": 3}
    for objective, own in trials.groupby("objective"):
        runs = [Path("s/trials", name) for name in own["run"]]
        assert [config(run)["lr"] for run in runs] == list(own["lr"])
        assert {config(run)["seed"] for run in runs} == {3}
        assert all("test" not in set(pd.read_csv(run / "metrics.csv")["split"]) for run in runs)
        figures = [last(run, "val")[objective] for run in runs]
        np.testing.assert_allclose(own["val"], figures)
        assert list(own["chosen"]) == [figure == min(figures) for figure in figures]
        for seed in (3, 4):
            assert config(f"s/{objective},seed={seed}")["lr"] == own["lr"][own["chosen"]].item()
        assert last(f"s/{objective},seed=3", "val")[objective] == pytest.approx(min(figures))
    assert pd.read_csv("s/summary.csv")["run"].nunique() == 4

    cli("assess s split=val risks=[mean] plots=false output_dir=a")
    assert pd.read_csv("a/risks.csv")["note"].str.contains("a search chose").all()


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_killed_search_chooses_what_an_uninterrupted_one_does(cli, method):
    if method == "tpe":
        pytest.importorskip("optuna")
    Path("snapshot.py").write_text(SNAPSHOT)
    cli(f"{SEARCH} search={method} trials=7 callback=snapshot.take output_dir=whole", RATES)
    for killed in ("trial=2", "trial=6") if method == "tpe" else ("trial=6", "mean"):
        folder = Path(shutil.move(f"killed at {killed}", killed.replace("=", "_")))
        assert not (folder / "mean/model.pt").exists()
        cli("resume", folder, "callback=null")
        for name in ("trials.csv", "mean/metrics.csv"):
            assert (folder / name).read_text() == Path("whole", name).read_text()


def test_tpe_stops_trials_that_lag_behind_the_earlier_ones(cli):
    pytest.importorskip("optuna")
    cli(f"{SEARCH} search=tpe trials=12 output_dir=s", RATES)
    trials = pd.read_csv("s/trials.csv")
    pruned, done = (trials[trials["status"] == status] for status in ("pruned", "done"))
    assert len(pruned) and len(pruned) + len(done) == 12
    assert (pruned["last_epoch"] < 4).all() and (done["last_epoch"] == 4).all()
    assert pruned["val"].min() > done["val"][done["chosen"]].item()
    assert trials["val"][4:].median() < trials["val"][:4].median()


def test_failed_trials_end_a_search_only_if_all_fail(cli):
    keys = f"{SEARCH} max_step=null"
    cli(f"{keys} trials=4 output_dir=some", "lr=tag(log,interval(1e-12,1e20))")
    trials = pd.read_csv("some/trials.csv")
    failed = trials[trials["status"] == "failed"]
    assert 0 < len(failed) < 4 and failed["error"].str.contains("NaN").all()
    assert list(trials["status"][trials["chosen"]]) == ["done"]

    said = cli(f"{keys} trials=2 output_dir=all", "lr=interval(1e20,1e21)", code=1).err
    assert "Every trial failed" in said and not Path("all/mean").exists()


def test_a_choice_at_an_edge_is_warned_of_unless_nothing_lies_beyond(cli):
    said = cli(f"{SEARCH} trials=4 output_dir=s", "lr=interval(1e-4,1e-3)").err
    assert "upper edge of its range" in said and "upper edge" in Path("s/tables.md").read_text()
    said = cli(f"{SEARCH} trials=4 output_dir=t", "noise=interval(0,100)").err
    trials = pd.read_csv("t/trials.csv")
    assert trials["chosen"][trials["noise"].idxmin()] and "edge of" not in said


def test_a_choice_at_the_edge_of_a_grid_is_warned_of(cli):
    cli(f"{SEARCH} max_step=null lr=0.001,0.01,0.1,3 output_dir=s")
    assert "lies at" not in cli("report s tune=[lr]").out
    runs = [f"s/mean,lr={lr}" for lr in (0.001, 0.01, 0.1)]
    said = " ".join(cli("report tune=[lr]", *runs).out.split())
    assert "lr=0.1 lies at the upper edge of its grid" in said


def test_an_objectives_parameter_is_judged_by_select_and_whole_keys_stay_whole(cli):
    keys = "model=mlp objective=cvar select=cvar_0.5 trials=3 output_dir=s"
    ranges = ["alpha=interval(0.1,0.9)", "model.hidden=interval(2,9)", "batch_size=interval(8,64)"]
    said = cli(f"{SEARCH} {keys}", *ranges).out
    trials = pd.read_csv("s/trials.csv")
    assert trials["model.hidden"].dtype == trials["batch_size"].dtype == int
    chosen, saved = trials[trials["chosen"]].iloc[0], config("s/cvar")
    assert saved["objective"]["alpha"] == chosen["alpha"]
    assert saved["model"]["hidden"] == [chosen["model.hidden"]]
    curve = pd.read_csv("s/cvar/metrics.csv").query("split == 'val'")["cvar_0.5"]
    assert chosen["val"] == pytest.approx(curve.min()) and "cvar_0.5" in said.split("Report")[0]


def test_a_launcher_runs_the_trials(cli):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=1"
    for folder, keys in (("here", ""), ("launched", launcher)):
        cli(f"{SEARCH} trials=2 {keys} output_dir={folder}", RATES)
    assert Path("launched/trials/launcher").is_dir()
    assert json.loads(Path("launched/mean/run.json").read_text())["status"] == "done"
    assert Path("launched/trials.csv").read_text() == Path("here/trials.csv").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([RATES, "dataset.val_fraction=0"], "chooses on the val split"),
        (["trials=3"], "no effect without a range"),
        (["lr=interval(1,0.1)"], "the lower one first"),
        (["lr=tag(log,interval(0,1))"], "must start above 0"),
        (["momentum=interval(0.5,1)"], "momentum must be"),
        (["seed=interval(0,9)"], "cannot be searched"),
        (["objective=cvar", "alpha=interval(0.1,1)"], "another metric to be judged by"),
        ([RATES, "max_step=${lr}"], "max_step refers to lr"),
        ([RATES, "model=auto"], "nothing to search"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_it_starts(refused, words, cause):
    keys = dict(word.split("=", 1) for word in [*TABLE.split(), *words])
    assert cause in refused("train -m output_dir=s", *map("=".join, keys.items()))
    assert not Path("s").exists()


def test_tpe_names_its_extra(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "optuna" in refused(f"{SEARCH} search=tpe", RATES)


def test_a_range_is_covered_evenly_on_its_scale():
    positions = (np.arange(400) + 0.5) / 400
    whole = [SearchRange(1, 4, integer=True).at(x) for x in positions]
    assert np.bincount(whole).tolist() == [0, 100, 100, 100, 100]
    rates = [SearchRange(1e-4, 1, log=True).at(x) for x in positions]
    np.testing.assert_allclose(rates, 10 ** (4 * positions - 4), rtol=0.01)
