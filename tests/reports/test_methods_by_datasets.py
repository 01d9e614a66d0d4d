"""The key ``name``, the tables of methods by datasets, and a run's own page."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_sweep_report import report, run

import riskrun
from riskrun.data.examples import Examples
from riskrun.evaluation.summaries import by_setting

QUICK = "epochs=2 plots=false risks=[mean,cvar_0.05]"
ODD = ["[A] 50%_b & #c", "*$x^2$ \\ {~}", "CVaR α≤0.1, naïve", "Łęk 中文 😀", "lr=0.1", "mean"]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])


def named(name, objective, path, shift=0.0, seed=0, **settings):
    settings = {"name": name, "dataset": "table", "dataset.path": f"/data/{path}.csv"} | settings
    return replace(run(objective, shift, seed, **settings), method=name or "")


def first_column(table):
    return [row[0] for row in table.rows]


def test_a_sweep_of_named_experiments_gives_the_table_with_calibrations_as_methods(cli):
    Path("conf/experiment").mkdir(parents=True)
    keys = {"erm": "name: ERM\nlr: 0.1", "ours": "name: Ours\nlr: 0.3\nobjective: {kind: cvar}"}
    for file, text in keys.items():
        Path(f"conf/experiment/{file}.yaml").write_text(f"# @package _global_\n{text}\n")
    grid = "experiment=erm,ours dataset.label_noise=0,0.2 seed=0,1 dataset.val_fraction=0.2"
    out = cli(f"train -m --config-dir conf {grid} {QUICK} select=null output_dir=s").out
    assert "Lowest cvar_0.05 on label_noise=0.2" in out
    parents = [Path(f"s/mean,dataset.label_noise=0.2,name=ERM,seed={k}") for k in (0, 1)]
    calibrated = [Path(f"c/{k}") for k in (0, 1)]
    for parent, folder in zip(parents, calibrated, strict=True):
        cli(f"calibrate {parent} objective=cvar_0.5 plots=false output_dir={folder}")
    cli(f"calibrate {parents[0]} plots=false output_dir=c/own", "name=ERM + T")
    found = riskrun.report(["s", "c"], risks=["cvar_0.05", "accuracy"], output_dir="paper")

    table, frame = found.lead[0], pd.read_csv("paper/by_dataset.csv")
    assert table.header == ["method", "label_noise=0", "label_noise=0.2"]
    assert first_column(table) == ["ERM", "Ours", "ERM, calibrated for cvar_0.5", "ERM + T"]
    cells = frame.set_index(["risk", "dataset", "method"]).sort_index()
    for r, folders in ((0, parents), (2, calibrated)):
        ends = pd.DataFrame([pd.read_csv(f / "metrics.csv").iloc[-1] for f in folders])
        for risk in ("accuracy", "cvar_0.05"):
            cell = cells.loc[risk, "label_noise=0.2", table.rows[r][0]]
            expected = ends[risk].mean(), np.std(list(ends[risk]), ddof=1), 2
            assert tuple(cell[["mean", "std", "seeds"]]) == pytest.approx(expected)
        shown = [float(number) for number in table.rows[r][2].split(" ± ")]
        assert shown == pytest.approx(expected[:2], abs=5e-4)
    for (risk, _), own in frame.groupby(["risk", "dataset"]):
        best = own["mean"].max() if risk == "accuracy" else own["mean"].min()
        assert list(own["best"]) == list(own["mean"] == best)
    for line in Path("paper/tables/by_dataset_accuracy.tex").read_text().splitlines():
        if line.startswith(("ERM", "Ours")):
            numbers = re.sub(r"\\(textbf|underline)|\$\\pm\$|[{}\\]", "", line.partition("&")[2])
            assert re.fullmatch(r"([\d. &]|--)+", numbers)


def test_a_method_may_have_its_own_keys_on_each_dataset_but_namesakes_stay_apart():
    runs = [named("A", "mean", path, lr=lr) for path, lr in (("x", 1), ("y", 2))]
    runs += [named("B", "cvar_0.5", "x", 0.9, lr=lr, seed=lr) for lr in (1, 2)]
    runs += [named("C", objective, "y", 0.5, lr=1) for objective in ("mean", "cvar_0.5")]
    runs += [named("mean", "mean", "x", lr=1), named(None, "mean", "x", lr=7, seed=1)]
    table = report(runs, risks=["mean"]).lead[0]
    rows = ["A", "B, lr=1", "B, lr=2", "C, mean", "C, cvar_0.5", "mean", "mean (unnamed)"]
    assert table.header[1:] == ["x", "y"] and first_column(table) == rows
    assert "one seed" in table.notes[0] and "lr may differ between datasets" in table.notes[0]


def test_a_key_that_only_one_run_states_keeps_the_runs_apart():
    own = {"model._target_": "my.Net"}
    assert len(by_setting([run("mean", **own), run("mean", seed=1, **own, **{"model.k": 3})])) == 2
    assert len(by_setting([run("mean"), run("mean", seed=1, warmup=0.5)])) == 2
    assert len(by_setting([run("mean"), run("mean", seed=1, warmup=0.0)])) == 1


def test_runs_on_an_edited_file_are_not_repeats():
    first, second = named("A", "mean", "x"), named("A", "mean", "x", seed=1)
    column = second.models["final"]["test"]
    second.models["final"]["test"] = replace(
        column, examples=Examples(np.arange(800), identity="b")
    )
    assert list(report([first, second]).by_dataset["seeds"].unique()) == [1]


def test_failed_and_missing_runs_leave_a_dash_or_a_note_and_the_best_is_bold():
    shifts = {"A": 0.0, "B": 1e-3, "C": 0.9}
    runs = [named(n, "mean", "x", shift, seed) for n, shift in shifts.items() for seed in range(3)]
    runs += [named("A", "mean", "y", seed=seed) for seed in range(3)] + [named("D", "mean", "z")]
    for k in (-1, -2):
        runs[k] = replace(runs[k], status="failed", models={})
    table = report(runs, risks=["mean"]).lead[0]
    assert [["±" in cell for cell in row[1:]] for row in table.rows] == [
        [True, True, False],
        [True, False, False],
        [True, False, False],
        [False, False, False],
    ]
    means = [np.mean([r.results("test")["mean"] for r in runs[k : k + 3]]) for k in (0, 3)]
    best = int(np.argmin(means))
    assert table.best == {(best, 1)} and table.close == {(1 - best, 1)}
    assert "over 3 seeds. But A on y has 2." in table.notes[0]
    report(runs[:3])
    assert not list(Path().glob("**/by_dataset*"))


def test_risks_of_different_losses_do_not_share_a_column():
    runs = [named("A", "mean", "x"), named("B", "mean", "x", loss="absolute")]
    table = report([*runs, named("A", "mean", "y")], risks=["mean"]).lead[0]
    assert table.header[1:] == ["x (squared loss)", "x (absolute loss)", "y"] and not table.best


def test_a_tuned_key_makes_no_row():
    runs = []
    for k, (objective, path) in enumerate((o, p) for o in ("mean", "cvar_0.5") for p in "xy"):
        runs.append(replace(named(None, objective, path, lr=k), tuned_keys=["lr"]))
    runs.append(replace(named(None, "mean", "x", lr=9), status="failed", models={}))
    assert first_column(report(runs).lead[0]) == ["mean", "cvar_0.5"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_compiles_whatever_the_names():
    report([named(x, "cvar_0.5", p, k / 9) for k, x in enumerate(ODD) for p in ("a_b%", "données")])
    inputs = "".join(f"\\input{{{file}}}\\clearpage\n" for file in Path().glob("tables/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(preamble + inputs + r"\input{tables.tex}\end{document}")
    for file in ("paper.tex", "report.tex"):
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", file]
        subprocess.run(command, check=True, capture_output=True)
    text = Path("tables/by_dataset_mean.tex").read_text("utf-8")
    assert "\nCVaR $\\alpha$$\\leq$0.1, naïve &" in text and "\nlr=0.1 &" in text


def test_a_run_has_a_page_that_follows_resume_and_plots(cli):
    cli("train epochs=1 schedule=constant risks=[mean] output_dir=r", "name=<b>Ours, v2")
    page = Path("r/report.html").read_text("utf-8")
    assert "<h1>&lt;b&gt;Ours, v2</h1>" in page
    assert page.count("data:image/png") == len(list(Path("r/plots").iterdir())) == 5
    cli("resume r epochs=3 plots=false")
    page, last = Path("r/report.html").read_text("utf-8"), pd.read_csv("r/metrics.csv").iloc[-1]
    assert page.index(f"<dd>{last['mean']:.4f} on the test split") < page.index("<table")
    assert "<img" not in page
    cli("train init=r epochs=1 output_dir=child")
    assert "<h1>child</h1>" in Path("child/report.html").read_text("utf-8")
