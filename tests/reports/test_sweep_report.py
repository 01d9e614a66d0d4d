"""A sweep's report, on runs whose losses are known: its answer, its tables and its trade-off."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import riskrun
from riskrun import risks
from riskrun.analysis.sweep import SweepAnalysis, tradeoff_table
from riskrun.bounds.approximate import tail_allowance
from riskrun.data.examples import Examples, ModelLosses
from riskrun.errors import InputError
from riskrun.evaluation.summaries import RunSummary
from riskrun.reports.sweep import write_sweep_report
from riskrun.reports.wording import merge_warnings
from riskrun.runs.configuration import flatten
from riskrun.runs.parts import describe_risk

ERRORS = np.random.default_rng(0).exponential(size=800)
EXAMPLES = Examples(np.arange(800))


def run(objective, shift=0.0, seed=0, loss="squared", constant=9.0, **settings):
    """A model that predicts ``shift`` more, which raises the small errors and cuts the large."""
    column = ModelLosses((ERRORS - 1 - shift - 1e-3 * seed) ** 2, EXAMPLES)
    risk = risks.parse(objective)
    values = {r.name: float(r(column.losses)) for r in risks.resolve(["mean", risk])}
    row = {"epoch": 1, "split": "test", "objective": values[risk.name], **values}
    baseline = [{"split": s, "objective": 0, "mean": constant} for s in ("train", "test")]
    return RunSummary(
        f"{objective},{seed},{settings}",
        "done",
        objective=risk.name,
        loss=loss,
        settings=flatten({"objective": describe_risk(risk), "seed": seed, "loss": loss} | settings),
        metrics=pd.DataFrame([row]),
        models={"final": {"test": column}},
        baseline=pd.DataFrame(baseline),
    )


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])


def report(runs, **keys):
    return write_sweep_report(runs, [Path("sweep")], Path(), **keys)


def curves(*runs):
    table = tradeoff_table(SweepAnalysis(runs, None, [])).query("curve != ''")
    by_curve = table.set_index(["parameter", "value"]).groupby("curve")
    return {name: list(points.index) for name, points in by_curve}


def test_the_tradeoff_has_each_alphas_mean_and_tail_with_intervals():
    shifts = {"cvar_0.1": 0.8, "mean": 0.0, "cvar_0.5": 0.3, "hrm_0.3_0.4": 0.1}
    found = report([run(name, shift, seed) for name, shift in shifts.items() for seed in range(3)])
    table = pd.read_csv("tradeoff.csv").set_index("setting")
    assert list(table["value"].fillna(0)) == [0.1, 0.5, 1, 0]
    assert set(table["tail_risk"]) == {"cvar_0.1"} and table["note"].isna().all()
    for name, shift in shifts.items():
        losses = np.sort([(ERRORS - 1 - shift - 1e-3 * seed) ** 2 for seed in range(3)])
        expected = losses.mean(), losses[:, -80:].mean()
        assert tuple(table.loc[name, ["mean", "tail"]]) == pytest.approx(expected)
        margin = 1.96 * losses[0].std() / np.sqrt(800) + tail_allowance(risks.Mean(), losses[0])
        assert table["mean_upper"][name] - expected[0] == pytest.approx(margin, rel=0.5)
    roots = np.sqrt(table["mean"])
    rise = f"{roots['cvar_0.1']:.3f} ({roots['cvar_0.1'] / roots['mean'] - 1:+.0%})"
    assert "Going from alpha=1 to 0.1" in (said := found.answers["Trade-off"]) and rise in said
    text = Path("report.html").read_text("utf-8")
    assert text.index(said) < text.index("<table") < text.index("<details>")
    first = found.tables[0]
    assert first.rows[0][first.header.index("root of mean")].startswith(f"{roots.iloc[0]:.3f} ±")


def test_any_one_parameter_makes_a_curve_and_other_settings_make_several():
    assert curves(run("hrm_0.3_0.4"), run("hrm_0.3_0.2")) == {"hrm": [("b", 0.2), ("b", 0.4)]}
    sums = curves(run("mean+2*cvar_0.1"), run("mean+0.5*cvar_0.1"))
    assert sums == {"mean+cvar": [("weight of term 2", 0.5), ("weight of term 2", 2)]}
    both = [("alpha", 0.1), ("alpha", 0.5)]
    grid = [(name, model) for name in ("cvar_0.5", "cvar_0.1") for model in ("linear", "mlp")]
    tuned = [run(name, model=model, lr=k) for k, (name, model) in enumerate(grid)]
    assert curves(*tuned) == {"cvar, model=linear": both, "cvar, model=mlp": both}
    assert curves(run("cvar_0.1"), run("cvar_0.5", loss="absolute")) == {}
    # Alpha gets no credit for what another optimizer did, but a name changes nothing.
    assert curves(run("mean", optimizer="sgd"), run("cvar_0.5", optimizer="muon")) == {}
    assert list(curves(run("mean", name="ERM"), run("cvar_0.5", name="Ours", ramp=0.7))) == ["cvar"]
    assert curves(run("mean", lr=1), run("mean", lr=2), run("entropic_1")) == {}


def test_a_table_has_one_constant_for_each_loss():
    runs = [run("mean", constant=4), run("cvar_0.5", constant=5)]
    (*_, constant) = rows = report(runs).tables[0].rows
    assert len(rows) == 3 and constant[0] == "constant prediction" and float(constant[2]) == 4
    assert len(report([*runs, run("mean", loss="absolute")]).tables[0].rows) == 5


def test_a_repeated_run_counts_once_in_the_tradeoff_too():
    runs = [run("mean"), run("cvar_0.5", 0.3)]
    found = report([*runs, replace(runs[0], name="again")])
    assert list(found.tradeoff["runs"]) == [1, 1] and found.notes[0].startswith("Left out")


def test_a_missing_interval_has_its_reason():
    report([run("cvar_0.01"), run("cvar_0.02", 0.5)])
    table = pd.read_csv("tradeoff.csv")
    assert np.isinf(table["tail_upper"]).all() and np.isfinite(table["mean_upper"]).all()
    assert "cvar_0.02 has no interval: fewer than 30 examples" in table["note"][0]


def test_risks_picks_the_columns_and_a_new_report_leaves_nothing_stale():
    runs = [run("mean"), run("cvar_0.5", 0.3)]
    found = report(runs, risks=["CVaR_.2", "variance"])
    assert found.tables[0].header[2:] == ["cvar_0.2", "variance", "root of cvar_0.2"]
    assert list(found.answers)[:2] == ["Lowest cvar_0.2", "Lowest variance"]
    assert r"& CVaR$_{0.2}$ & Variance & Root of" in Path("tables/risks_test.tex").read_text()
    for name, message in (("cvr", "neither listed"), ("group_max", "dataset.group")):
        with pytest.raises(InputError, match=message):
            report(runs, risks=[name])
    assert Path("tradeoff.csv").exists()
    Path("tables/mine.tex").write_text("kept")
    assert "approximate 95% interval" in report(runs[:1]).answers["mean"]
    assert not Path("tradeoff.csv").exists() and Path("tables/mine.tex").exists()


def test_each_warning_is_said_once():
    warned = {
        "a": ["It is poor (mean 1 against 2). Under mean, wait. Try more."],
        "b": ["It is poor (cvar_0.1 3.5 against 4). Under cvar_0.1, wait. Try less."],
        "c": ["It is flat. Try more."],
    }
    assert merge_warnings(warned) == [
        "† a: It is poor (mean 1 against 2). Likewise b. Under mean, wait. Try more. For b: Try "
        "less.",
        "† c: It is flat.",
    ]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("seed=0", "an approximate"),
        ("seed=0,1,2", "an approximate"),
        ("seed=0 loss=brier", "a certified"),
        ("seed=0,1,2 loss=brier", "an approximate"),
    ],
)
def test_report_and_assess_give_one_interval(cli, keys, kind):
    cli(f"train -m {keys} epochs=2 plots=false output_dir=sweep")
    said = riskrun.report("sweep").answers["mean"]
    assert f"with {kind} 95% interval" in said
    assert said in " ".join(cli("assess sweep plots=false").out.split())


def test_the_tradeoff_has_the_very_ends_that_assess_gives(cli):
    cli("train -m objective=mean,cvar alpha=0.5 loss=brier epochs=2 plots=false output_dir=sweep")
    tradeoff = pd.read_csv("sweep/tradeoff.csv").set_index("setting")
    assessed = riskrun.assess_runs("sweep").risks.set_index(["risk", "model"])
    for side, risk in (("mean", "mean"), ("tail", "cvar_0.5")):
        expected = assessed.loc[risk].loc[tradeoff.index, ["lower", "upper"]]
        np.testing.assert_allclose(tradeoff[[f"{side}_lower", f"{side}_upper"]], expected, 1e-12)


def test_a_clipped_loss_is_reported_unclipped_and_so_without_a_certificate(cli):
    cli("train epochs=2 loss_bound=0.1 clip=true plots=false output_dir=run")
    mean = pd.read_csv("run/metrics.csv")["mean"].iloc[-1]
    assert riskrun.report("run").answers["mean"].startswith(f"{mean:.4f}, with an approximate")


def test_a_report_on_several_folders_gets_its_own_unless_it_is_refused(cli, refused):
    for seed in (0, 1):
        cli(f"train seed={seed} epochs=1 plots=false output_dir=run{seed}")
    assert "risks is empty" in refused("report run0 run1 risks=[]")
    assert "neither listed" in refused("report run0 run1 risks=[cvr]")
    assert "one or more folders" in refused("report")
    assert not list(Path().glob("outputs/*"))
    assert "cvar_0.5" in cli("report run0 run1 risks=cvar_0.5").out
    assert len(list(Path().glob("outputs/*/report.html"))) == 1
