"""Rules that use costs, groups, the target's range and a file's other columns, and estimators."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from loan_cases import QUICK, TRAIN
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from test_validity import DELTA, assert_rarely, predicted

import riskrun
from riskrun.analysis.control.certify import certify
from riskrun.analysis.control.check import certified_sample
from riskrun.analysis.control.constraint import (
    EmpiricalRisk,
    GroupedPredictions,
    RiskConstraint,
    RuleData,
)
from riskrun.analysis.keys import ControlKeys
from riskrun.cli.main import main
from riskrun.data import Task
from riskrun.errors import InputError, NotCertified
from riskrun.evaluation.evaluate import OUT_OF_FOLD, evaluate
from riskrun.runs.run import Run
from riskrun.training.losses import resolve_loss

COSTS = [[0, 1], [5, 0]]


def cases(n, seed):
    """A model that ignores how ``site`` scales ``z`` is over-confident in the south."""
    rng = np.random.default_rng(seed)
    z, x, site = rng.normal(size=n), rng.uniform(size=n), rng.choice(["north", "south"], n)
    is_ill = z * np.where(site == "north", 8, 1.8) + rng.logistic(size=n) > 0
    count = rng.poisson(np.exp(z) * rng.gamma(2, 1, n))
    frame = {"z": z, "x": x, "site": site, "ill": np.where(is_ill, "yes", "no"), "count": count}
    return pd.DataFrame(frame)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    cases(8000, 0).to_csv(folder / "t.csv", index=False)
    for target, other in (("ill", "count"), ("count", "ill")):
        keys = f"dataset.path={folder}/t.csv dataset.target={target} dataset.drop=[{other}]"
        keys += f" optimizer=exact dataset.val_fraction=0.6 output_dir={folder / target}"
        assert main(f"{TRAIN} {keys}".split()) == 0
    return folder


def exported(run, rows):
    session = onnxruntime.InferenceSession(riskrun.export(run).model)
    found = session.run(None, {x.name: np.array(rows[x.name]) for x in session.get_inputs()})
    return {output.name: x for output, x in zip(session.get_outputs(), found, strict=True)}


def test_groups_get_their_own_thresholds_where_that_answers_more(runs):
    keys = {"rule": "abstain", "limit": 0.1, "each": "site", "plots": False}
    shared = riskrun.control(runs / "ill", thresholds="shared", **keys)
    own = riskrun.control(runs / "ill", output_dir="c", **keys)
    assert own.table["answered"][0] > shared.table["answered"][0] + 0.1

    new = cases(4000, 1)
    new.loc[0, "site"] = "east"
    found = riskrun.predict("c", new)
    least = new["site"].map(own.table.set_index("group")["threshold"]).fillna(np.inf)
    assert (found["abstain"] == (found["probability"] < least)).all()
    wrong = (found["prediction"] != new["ill"])[~found["abstain"]].groupby(new["site"]).mean()
    checked = riskrun.assess_runs("c", data=new[1:], **QUICK).control
    assert checked["value"][1:].tolist() == pytest.approx(wrong.tolist()) and wrong.max() < 0.11

    overlapping = keys | {"each": ["site", "class"], "thresholds": "own"}
    with pytest.raises(InputError, match="several columns overlap"):
        riskrun.control(runs / "ill", **overlapping)
    with pytest.raises(InputError, match="could exceed that of every group"):
        riskrun.control(runs / "ill", loss="brier", risk="cvar_0.5", thresholds="own", **keys)


def test_costs_rank_the_abstentions_and_the_export_agrees(cli, runs):
    cli(f"calibrate {runs / 'ill'} costs=[[0,1],[5,0]] plots=false output_dir=r")
    keys = "rule=abstain loss=cost limit=0.3 each=site thresholds=own plots=false"
    assert "expected cost" in " ".join(cli(f"control r {keys} output_dir=c").out.split())
    new = cases(500, 1)
    new.loc[0, "site"] = "east"
    found, thresholds = riskrun.predict("c", new), pd.read_csv("c/control.csv", index_col=0)
    expected = np.minimum(5 * found["probability_yes"], found["probability_no"])
    most = new["site"].map(thresholds["threshold"]).fillna(-1)
    assert (found["abstain"] == (expected > most)).all() and 0.05 < found["abstain"].mean() < 0.9
    assert (exported("c", new)["abstain"] == found["abstain"]).all()


def test_each_prediction_promises_precision(runs):
    keys = {"limit": 0.1, "each": "prediction", "thresholds": "own"}
    result, new = riskrun.control(runs / "ill", rule="abstain", **keys), cases(4000, 1)
    assert "a precision of at least 90%" in result.statement
    found = result.predict(new).assign(truth=new["ill"]).query("not abstain")
    precision = (found["prediction"] == found["truth"]).groupby(found["prediction"]).mean()
    assert precision.between(0.89, 0.95).all() and len(precision) == 2
    with pytest.raises(InputError, match="changes the predictions"):
        riskrun.control(runs / "ill", rule="threshold", **keys)


def test_intervals_of_counts_start_at_zero(runs):
    keys, new = {"rule": "interval", "limit": 0.1, "plots": False}, cases(2000, 1)
    free = riskrun.control(runs / "count", target_range=[None, None], **keys).predict(new)
    riskrun.control(runs / "count", each="site", thresholds="own", output_dir="c", **keys)
    found = riskrun.predict("c", new)
    assert (free["lower"] < 0).mean() > 0.1 and found["lower"].min() == 0
    assert new["count"].between(found["lower"], found["upper"]).mean() > 0.89
    onnx = exported("c", new)
    np.testing.assert_allclose(
        [onnx["lower"], onnx["upper"]], found[["lower", "upper"]].T, atol=1e-4
    )

    new.loc[:4, "count"] = -1
    wrong = riskrun.control(runs / "count", new, **keys)
    assert "wrong for 5 calibration row" in wrong.notes[0]
    with pytest.raises(InputError, match="5 calibration row"):
        riskrun.control(runs / "count", new, target_range=(0, np.inf), **keys)


def test_intervals_stay_on_a_scale_whose_ends_are_common():
    rng, keys = np.random.default_rng(0), {"rule": "interval", "limit": 0.1}
    frame = pd.DataFrame({"prediction": rng.uniform(1, 5, 1500)})
    frame["target"] = (frame["prediction"] + rng.normal(0, 0.7, 1500)).round().clip(1, 5)
    found = riskrun.control(predictions=frame, **keys).predict(frame)
    assert (found["lower"].min(), found["upper"].max()) == (1, 5)


def test_a_wrong_guess_keeps_the_promise_where_most_targets_are_at_its_end():
    """Many intervals lie wholly below 0, and cover their target only because they are clipped."""

    def claims(n, seed):
        x, z, noise = np.random.default_rng(seed).normal(size=(3, n))
        target = (4 * (x + z) - 6 + noise).round().clip(0)
        return pd.DataFrame({"prediction": 1 + 1.5 * x + 1.2 * z, "x": x, "target": target})

    frame, later = claims(3000, 0), claims(20_000, 1)
    frame.loc[2999, "target"] = -1  # the latest row, so it is none of the tuning rows
    result = riskrun.control(predictions=frame, time="order", rule="interval", limit=0.3)
    found = result.predict(later)
    assert 0.2 < 1 - later["target"].between(found["lower"], found["upper"]).mean() <= 0.3
    assert "wrong for 1 calibration row" in result.notes[0]


def test_a_gate_scores_both_runs_by_the_same_costs(cli, refused, runs):
    for name, costs in (("dear", "[[0,10],[50,0]]"), ("cheap", "[[0,1],[5,0]]")):
        cli(f"calibrate {runs / 'ill'} costs={costs} plots=false output_dir={name}")
    assert "different costs" in refused("assess cheap baseline=dear loss=cost")
    keys = {"baseline": runs / "ill", "loss": "cost", "plots": False}
    implied, stated = (riskrun.assess_runs("cheap", costs=x, **keys) for x in (None, COSTS))
    pd.testing.assert_frame_equal(implied.verdict, stated.verdict)

    for name in ("yes", "no"):
        keys = f"rule=threshold limit=0.2 positive={name} plots=false output_dir=rule_{name}"
        cli(f"control {runs / 'ill'} {keys}")
    assert "positive classes" in refused("assess rule_yes baseline=rule_no loss=false_negative")


def forecasts(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"prediction": rng.normal(size=n), "kind": rng.choice([*"ab"], n)})
    error = rng.normal(size=n) * np.where(frame["kind"] == "a", 0.2, 2)
    return frame.assign(target=frame["prediction"] + error, part=rng.normal(size=n))


def test_a_files_other_columns_feed_the_error_model_unless_they_leak(cli, refused):
    frame, later = forecasts(3000, 0), forecasts(2000, 1)
    error = frame["target"] - frame["prediction"]
    leaks = {"a": error.abs().round(2), "b": np.exp(frame["target"]), "c": error.abs() > 1}
    leaks |= {"d": np.where(error > 0, "under", "over"), "e": frame["target"] - frame["part"]}
    frame.assign(**leaks).to_csv("p.csv", index=False)
    command = "control predictions=p.csv rule=interval limit=0.1 plots=false"
    assert "leaves out part, a, b, c, d, e," in " ".join(cli(f"{command} output_dir=c").out.split())
    cli(f"{command} features=[] output_dir=blind")
    found, blind = (riskrun.predict(run, later[["prediction", "kind"]]) for run in ("c", "blind"))
    inside = later["target"].between(found["lower"], found["upper"])
    assert inside.groupby(later["kind"]).mean().between(0.84, 0.97).all()
    assert (found["upper"] - found["lower"]).mean() < 0.8 * (blind["upper"] - blind["lower"]).mean()
    checked = riskrun.assess_runs("c", data=later, **QUICK).control
    assert checked["value"][0] == pytest.approx(1 - inside.mean())

    later[["prediction"]].to_csv("new.csv", index=False)
    assert "drop=[kind]" in refused("predict c input=new.csv")
    assert "another role" in refused(f"{command} features=[target]")


def test_the_factors_of_a_target_do_not_feed_the_error_model():
    frame = pd.DataFrame(np.exp(forecasts(600, 0).drop(columns="kind")))
    frame["rate"] = frame["target"] / frame["part"]
    result = riskrun.control(predictions=frame, rule="interval", limit=0.1)
    assert "leaves out part, rate," in result.notes[0]


def test_a_classifier_from_scikit_learn():
    inputs, (train, held, new) = ["z", "x", "site"], (cases(4000, seed) for seed in range(3))
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(train[inputs], train["ill"])
    data, keys = (held[inputs], held["ill"]), {"rule": "abstain", "limit": 0.1, "plots": False}
    result = riskrun.control(model, data, each="site", thresholds="own", output_dir="c", **keys)
    found = result.predict(new[inputs])
    least = new["site"].map(result.table.set_index("group")["threshold"])
    assert (found["prediction"] == model.predict(new[inputs])).all()
    assert (found["abstain"] == (model.predict_proba(new[inputs]).max(1) < least)).all()
    pd.testing.assert_frame_equal(riskrun.predict("c", new[inputs], model=model), found)

    explained = riskrun.explain(model, data, plots=False, output_dir="e")
    assert "site" in Path("e/slices.csv").read_text()
    assert explained.importance["column"][0] == "z"
    assert explained.importance["before"][0] == pytest.approx(1 - model.score(*data), abs=0.01)


def test_an_estimators_rule_keeps_its_labels_and_names_its_columns():
    table = cases(1500, 0).assign(day=np.arange(1500) // 3)
    x, y = table[["z", "day"]], np.where(table["ill"] == "yes", 10, 2)
    model, keys = LogisticRegression().fit(x[:300], y[:300]), {"rule": "set", "limit": 0.1}
    for role in ("cluster", "time"):
        named, given = (
            riskrun.control(model, (x[300:], y[300:]), **keys, **{role: value})
            for value in ("day", x["day"][300:])
        )
        pd.testing.assert_frame_equal(named.table, given.table)
    found = named.predict(x)
    assert (found["prediction"] == model.predict(x)).all() and {*found["set"].sum()} == {2, 10}
    with pytest.raises(InputError, match="predict_proba"):
        riskrun.control(RidgeClassifier().fit(x, y), (x, y), **keys)


def test_a_regressor_from_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(5000, 2))
    y = 9 * x[:, 0] + rng.normal(size=5000) * np.where(x[:, 1] > 0.7, 3, 0.3)
    model, data = LinearRegression().fit(x[:500], y[:500]), (x[500:3000], y[500:3000])
    found = riskrun.control(model, data, rule="interval", limit=0.1).predict(x[3000:])
    width = (found["upper"] - found["lower"]).groupby(x[3000:, 1] > 0.7).mean()
    assert 0.89 < pd.Series(y[3000:]).between(found["lower"], found["upper"]).mean() < 0.94
    assert width[True] > 4 * width[False]
    assert "input_2" in riskrun.explain(model, data, importance=False).slices.to_csv()
    blind = riskrun.control(model, (sparse.csr_array(data[0]), data[1]), rule="interval", limit=0.1)
    assert blind.table["size"][0] > (found["upper"] - found["lower"]).mean()
    with pytest.raises(InputError, match=r"data=\(X, y\)"):
        riskrun.control(model, rule="interval", limit=0.1)


def population(has_classes, n=6000):
    """Rows to draw from with replacement. The group is an input, and 3% of values are negative."""
    rng = np.random.default_rng(0)
    u, group = rng.random(n), rng.random(n) < 0.4
    inputs = np.column_stack([u, group]).astype(np.float32)
    if has_classes:
        chosen = rng.integers(2, size=n)
        targets = chosen ^ (rng.random(n) < u * (0.3 + 0.2 * group + 0.1 * chosen))
        logits = 4 * (1.01 - u)[:, None] * np.eye(2)[chosen]
        rows = predicted(Task([], ["a", "b"]), logits, targets, inputs)
    else:
        targets = np.where(rng.random(n) < 0.03, -0.01, rng.exponential(u + 0.1))
        rows = predicted(Task([]), u + 0.1, targets, inputs)
    return rows.predictions, np.where(group, "y", "x")


@pytest.mark.parametrize(
    ("n", "keys"),
    [
        (1500, {"rule": "abstain", "limit": 0.15, "each": ["site"]}),
        (1500, {"rule": "abstain", "limit": 0.15, "each": ["prediction"]}),
        (1000, {"rule": "abstain", "limit": 0.45, "loss": "cost", "costs": COSTS}),
        (300, {"rule": "set", "limit": 0.1, "each": ["site"], "thresholds": "own"}),
        (270, {"rule": "interval", "limit": 0.2}),
    ],
    ids=str,
)
def test_the_promise_holds_whatever_is_chosen_or_guessed(n, keys):
    predictions, sites = population(keys["rule"] != "interval")
    everyone = GroupedPredictions(predictions, {"site": sites})
    if keys.get("each") != ["site"]:
        everyone = GroupedPredictions.of(predictions, keys.get("each", []))
    rng, worst, informed = np.random.default_rng(1), [], 0
    for seed in range(trials := 10 if "costs" in keys else 30):
        rows = RuleData(everyone.take(rng.integers(len(everyone), size=n)), positions=[1])
        request = ControlKeys(delta=DELTA, seed=seed, **keys)
        try:
            result = certify(RiskConstraint.of(request, predictions.task), rows)
        except NotCertified:
            continue
        truth = EmpiricalRisk(result.constraint.amended(**vars(result.rule)), everyone, {})
        worst.append(max(certified_sample(truth, group)[0].mean() for group in truth.groups))
        informed += bool(result.rule.routing or result.rule.cost_matrix or result.choices[1])
    assert_rarely((np.array(worst) > keys["limit"]).sum(), trials)
    assert informed > trials / 4 and np.median(worst) > 0.7 * keys["limit"]


@pytest.mark.parametrize(("target", "other"), [("ill", "count"), ("count", "ill")])
def test_a_blend_is_calibrated_on_its_out_of_fold_rows(cli, small_members, target, other):
    (table := cases(800, 0)).to_csv("t.csv", index=False)
    keys = f"dataset.path=t.csv dataset.target={target} dataset.drop=[{other}] model=auto"
    cli(f"{TRAIN} {keys} model.folds=2 model.members=[trees] output_dir=r")
    aim = "costs=[[0,1],[5,0]]" if target == "ill" else "objective=cvar alpha=0.2"
    out = cli(f"calibrate r {aim} plots=false output_dir=c").out
    cli("calibrate c plots=false output_dir=again")
    blend, calibrated, again = (pd.read_csv(f"{run}/metrics.csv") for run in ("r", "c", "again"))
    train = [
        frame.query("split == 'train'")["mean"].tolist() for frame in (blend, calibrated, again)
    ]
    assert train[1][0] == pytest.approx(train[0][-1]) and train[2][1] == pytest.approx(train[1][1])
    tuning = evaluate(Run.open("c"), split=OUT_OF_FOLD)
    assert tuning.losses(resolve_loss("auto", tuning.task)).mean() == pytest.approx(train[1][1])
    if target == "ill":
        test = table.iloc[pd.read_csv("c/splits.csv").query("split == 'test'")["id"] - 1]
        truth = (test["ill"] == "yes").to_numpy(int)
        chosen = [(riskrun.predict(x, test)["prediction"] == "yes").to_numpy(int) for x in "cr"]
        after, before = (np.array(COSTS)[truth, own].mean() for own in chosen)
        assert after < before and f"{after:.4g} on the test split, against {before:.4g}" in out
