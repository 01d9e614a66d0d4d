"""The command, on runs and on predictions."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from support import make_images

import riskrun
from riskrun.cli.main import main


def plots(n, seed=0):
    """Prices are linear in the area, but are far above that in one town of five."""
    rng = np.random.default_rng(seed)
    town, area = rng.choice(list("abcde"), n), rng.uniform(0, 10, n).round(2)
    surprise = (town == "c") * rng.exponential(6, n)
    price = (3 * area + surprise + rng.normal(size=n)).round(2)
    return pd.DataFrame({"area": area, "idle": rng.normal(size=n), "town": town, "price": price})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    table = plots(3000)
    table.assign(dear=table["price"] > 18).to_csv(folder / "t.csv", index=False)
    shared = f"train dataset=table dataset.path={folder}/t.csv dataset.test_fraction=0.4"
    shared += " optimizer=exact plots=false risks=[mean]"
    for name, keys in {
        "blind": "dataset.target=price dataset.drop=[town,dear] dataset.val_fraction=0.4",
        "seeing": "dataset.target=price dataset.drop=[dear] dataset.val_fraction=0.4",
        "classes": "dataset.target=dear dataset.drop=[price]",
    }.items():
        assert main(f"{shared} {keys} output_dir={folder / name}".split()) == 0
    return folder


def held_out(run):
    ids = pd.read_csv(run / "splits.csv").query("split == 'test'")["id"]
    table = pd.read_csv(run.parent / "t.csv").iloc[ids - 1]
    return table.assign(loss=np.load(run / "losses.npz")["test"])


def test_a_regression_is_explained_by_a_column_that_it_lacks(cli, runs):
    shown = " ".join(cli("explain", runs / "blind", "drop=[dear]", "output_dir=out").out.split())
    first, test = pd.read_csv("out/slices.csv").iloc[0], held_out(runs / "blind")
    own = test.query(first["query"])
    assert first["slice"] == "town is c" and first["examples"] == len(own)
    assert first["value"] == pytest.approx(own["loss"].mean())
    assert f"against {test['loss'].mean() ** 0.5:.2f} overall" in shown
    assert "rows of the val split" in shown
    assert "100% of the worst 5% are predicted too low" in shown

    foreseen = pd.read_csv("out/foresight.csv", index_col="by")
    assert foreseen["tail"]["columns"] == pytest.approx(test["loss"].nlargest(60).mean())
    assert (
        foreseen["foreseen"][["control", "columns"]].max() < 0.1 < foreseen["foreseen"]["dropped"]
    )
    assert "The model does not see town." in shown and "With the dropped town" in shown

    rises = pd.read_csv("out/importance.csv", index_col=["risk", "column"]).loc["mean"]
    # Shuffling an input of slope b adds 2 b² times its variance to the squared error.
    assert rises["lower"]["area"] < 2 * 3**2 * 100 / 12 < rises["upper"]["area"] < 170
    assert rises["lower"]["idle"] <= 0 and rises["upper"]["idle"] < 0.2
    page = Path("out/report.html").read_text()
    assert page.count("<img") == 3 and page.index("town is c") < page.index("<img")


def test_a_classifiers_errors_are_certified_for_all_the_epochs_looked_at(runs):
    result = riskrun.explain(runs / "classes")
    assert len(result.rows) == 600 and set(result.rows["loss"]) == {0, 1}
    epochs = pd.read_csv(runs / "classes/metrics.csv")["epoch"].nunique()
    assert set(result.slices["method"]) == {"certified"}
    assert f"allowing for {epochs} models" in result.notes[0]
    assert "control would help" in result.statement
    assert set(result.importance["loss"]) == {"zero_one", "cross_entropy"}


def test_a_rate_counts_one_class_whose_errors_its_predictions_would_give_away(runs):
    result = riskrun.explain(runs / "classes", loss="false_negative")
    assert 2 * len(result.rows) == pytest.approx(held_out(runs / "classes")["dear"].sum(), abs=1)
    assert result.foresight is None
    # With another row's area, a dear plot is flagged only as often as any plot is: about 43%.
    assert 0.4 < result.importance.set_index(["risk", "column"])["increase"]["mean", "area"] < 0.6


def test_folds_are_pooled(cli):
    plots(800).to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=price dataset.folds=2 optimizer=exact plots=false"
    cli(f"train dataset=table {keys} risks=[mean] output_dir=folded")
    result = riskrun.explain("folded", slices=1)
    assert list(result.slices["query"]) == ["town == 'c'"] and len(result.rows) == 400
    assert list(result.slices["method"]) == ["approximate"]
    towns = pd.read_csv("t.csv")["town"][result.rows["id"] - 1]
    assert list(towns == "c") == list(result.rows["slice_1"])


def test_new_rows_are_searched_for_new_faults(runs):
    later = plots(1000, seed=1)
    later.loc[later["town"] == "a", "price"] -= 30
    result = riskrun.explain(runs / "seeing", later, importance=False)
    assert result.slices["query"][0] == "town == 'a'" and result.too_low.upper < 0.5
    seen = riskrun.explain(runs / "seeing", runs / "t.csv", keep_seen=True)
    assert seen.slices.empty and "used to fit" in seen.statement
    assert np.isinf(seen.importance["upper"]).all()


def test_a_run_is_compared_with_a_run_and_with_a_file(runs):
    found = riskrun.explain([runs / "seeing", runs / "blind"], drop=["dear"]).slices.iloc[0]
    assert found["worse"] == "blind" and "town == 'c'" in found["query"]

    test = held_out(runs / "seeing")
    guess = test["price"] + 20 * (test["area"] < 2)
    pd.DataFrame({"id": test.index + 1, "prediction": guess})[::-1].to_csv("other.csv", index=False)
    found = riskrun.explain(runs / "seeing", predictions="other.csv").slices.iloc[0]
    assert found["worse"] == "other" and found["worse_value"] == pytest.approx(400, rel=0.05)


def test_two_runs_with_different_inputs_are_compared_on_new_rows(cli, runs):
    plots(1000, seed=1).to_csv("new.csv", index=False)
    cli("explain data=new.csv plots=false output_dir=out", runs / "seeing", runs / "blind")
    found = pd.read_csv("out/slices.csv").iloc[0]
    assert found["worse"] == "blind" and "town == 'c'" in found["query"]


def test_predictions_take_their_columns_from_the_truth(cli):
    truth = plots(800).assign(id=np.arange(800) * 3)
    truth["label"] = np.where(truth["idle"] > 0, "<b>", "no")
    truth.rename(columns={"town": "<i>$town$"}).to_csv("truth.csv", index=False)
    answers = truth[["id"]].assign(prediction=truth["label"].mask(truth["town"] == "d", "no"))
    answers[::-1].to_csv("answers.csv", index=False)
    cli("explain predictions=answers.csv truth=truth.csv drop=[idle] output_dir=out")
    assert pd.read_csv("out/slices.csv")["slice"][0] == "<i>$town$ is d"
    assert "<i>" not in Path("out/report.html").read_text()


def test_images_are_described_by_their_metadata(cli):
    make_images(Path("i"), ["x", "y"], 120, size=4)
    rows = pd.DataFrame({"file_name": [f"{c}/{k}.png" for c in "xy" for k in range(120)]})
    rows["place"] = ["land", "land", "land", "water"] * 60
    rows["y"] = rows["file_name"].str.startswith("x") != (rows["place"] == "water")
    rows.to_csv("i/metadata.csv", index=False)
    keys = "dataset.target=y dataset.image_size=4 dataset.test_fraction=0.5 model=linear epochs=8"
    cli(f"train dataset=image_folder dataset.root=i {keys} plots=false risks=[mean] output_dir=r")
    assert "place" in pd.read_csv("r/worst.csv")
    assert list(riskrun.explain("r").slices["slice"]) == ["place is water"]


def test_a_text_is_searched_for_words_and_shuffled_whole():
    rng = np.random.default_rng(0)
    words = rng.choice(["cheap", "dear", "odd", "flat", "near", "park", "old", "calm"], (900, 3))
    has = {word: (words == word).any(1) for word in ("dear", "odd")}
    table = pd.DataFrame({"note": [*map(" ".join, words)], "area": rng.normal(size=900)})
    table["price"] = 10 * has["dear"] + table["area"] + rng.normal(0, 0.3 + 3 * has["odd"])
    table.to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=price dataset.text=note dataset.test_fraction=0.5"
    keys += " optimizer=exact weight_decay=0.001 plots=false risks=[mean] output_dir=r"
    assert main(f"train dataset=table {keys}".split()) == 0
    result = riskrun.explain("r", slices=1)
    assert list(table.query(result.slices["query"][0]).index) == list(np.flatnonzero(has["odd"]))
    rises = result.importance.query("risk == 'mean'").set_index("column")
    assert rises["lower"]["note"] < 2 * 10**2 * has["dear"].var() < rises["upper"]["note"]
    assert 0 < rises["lower"]["area"] < rises["upper"]["area"] < 4


def test_a_module_that_was_trained_in_python():
    x, model = torch.randn(900, 3), torch.nn.Linear(3, 1)
    y = x[:, 0] + 3 * (x[:, 1] > 0.8) * torch.randn(900)
    riskrun.train(model, (x[:200], y[:200]), optimizer="exact", plots=False, output_dir="r")
    result = riskrun.explain("r", (x[200:], y[200:]), model=model)
    assert result.slices["slice"][0].startswith("input_2 is at least 0.")
    assert result.importance["column"][0] == "input_1"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give a run"),
        ("losses=t.csv", "value=COLUMN"),
        ("losses=t.csv value=price risk=variance", "never falls"),
        ("losses=t.csv value=price by=[twon]", "Did you mean town?"),
        ("losses=t.csv value=price drop=[area,idle,town]", "No column describes"),
        ("losses=t.csv value=price truth=t.csv", "Unknown key truth"),
        ("losses=few.csv value=price", "too few"),
    ],
)
def test_refusals(refused, words, message):
    plots(100).to_csv("t.csv", index=False)
    plots(10).to_csv("few.csv", index=False)
    assert message in refused(f"explain {words}")


def test_a_misspelt_drop_does_not_leave_its_column_in(refused, runs):
    assert "Did you mean dear?" in refused("explain drop=[daer]", runs / "blind")
    assert len(riskrun.explain(runs / "blind", drop=["dear", "price"], importance=False).slices)


def test_an_estimator_whose_predict_gives_probabilities():
    rows = plots(800)
    network = SimpleNamespace(fit=None, predict=lambda x: np.tile([0.9, 0.1], (len(x), 1)))
    result = riskrun.explain(network, (rows[["area", "town"]], 1 * (rows["town"] == "c")))
    assert list(result.slices["slice"]) == ["town is c"]
