"""``riskrun export``. Tracing takes seconds, so each exported model serves several tests."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from PIL import Image
from support import ROOT
from torch import nn

import riskrun
from riskrun.data import Task
from riskrun.data.images.decoding import ImageTransform, as_pixels
from riskrun.data.images.inputs import ImagePreprocessor
from riskrun.errors import InputError, RunFailed
from riskrun.jobs import export as job
from riskrun.jobs.export.inputs import Pixels
from riskrun.jobs.export.nodes import ML, ML_VERSION, VERSION, Nodes
from riskrun.jobs.export.trees import add_forest
from riskrun.models.forest import Forest, TreeArrays, trees_of
from riskrun.training.blend.kernel import KernelMember

ALONE = """
import pickle, sys
sys.modules.update(torch=None, riskrun=None, onnx=None, pandas=None, lightgbm=None)
import onnxruntime
session = onnxruntime.InferenceSession("shipped/model.onnx")
found = session.run(None, pickle.load(sys.stdin.buffer))
pickle.dump({x.name: y for x, y in zip(session.get_outputs(), found)}, sys.stdout.buffer)
"""


def sales(n, seed):
    """A target far from 0, which float32 would round, and names that a graph might use too."""
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=n), rng.integers(40, size=n)
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h")
    noise = np.exp(x / 2) * rng.normal(size=n)
    columns = {
        "upper": x,
        "add": np.where(rng.random(n) < 0.1, -999, rng.uniform(size=n)),
        "shop | <b>": [f"Shop {k}" for k in shop],
        "kind": rng.choice(["a", "b", ""], n),
        "day": day,
    }
    return pd.DataFrame(columns).assign(y=1e7 + 3 * np.sin(2 * x) + shop % 3 + day.month + noise)


def test_a_blend_with_its_interval_runs_on_onnxruntime_alone(cli, small_members, monkeypatch):
    monkeypatch.setattr(KernelMember.__init__, "__defaults__", (200, 200, 50, 4))
    table = sales(900, 0)
    table.loc[:1, "shop | <b>"] = "Secret"
    table.to_csv("t.csv", index=False)
    keys = "dataset.path=t.csv dataset.target=y dataset.missing=[-999] dataset.infer=false"
    members = "model=auto model.folds=2 model.members=[trees,kernel,wave_network]"
    cli(f"train dataset=table {keys} {members} plots=false output_dir=r")
    cli("control r rule=interval limit=0.2 plots=false output_dir=c")
    assert len(riskrun.load("c").module.head.members) > 1
    Path("t.csv").unlink()
    assert "misses in at most 20%" in " ".join(cli("export c output_dir=shipped").out.split())

    new = sales(600, 1).drop(columns="y")
    odd = [("upper", np.nan), ("upper", 1e4), ("upper", -np.inf), ("day", pd.NaT)]
    odd += [("day", pd.Timestamp("1931-02-28 23:59")), ("shop | <b>", "New"), ("shop | <b>", "")]
    for row, (name, value) in enumerate([*odd, ("kind", "B"), ("add", np.nan)]):
        new.loc[row, name] = value
    feed = {name: np.array(column) for name, column in new.items()}
    feed["day"] = (new["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    command = [sys.executable, "-c", ALONE]
    found = pickle.loads(subprocess.check_output(command, input=pickle.dumps(feed)))
    expected = riskrun.predict("c", new).rename(columns={"upper": "upper_"})
    assert list(found) == ["prediction", "lower", "upper_", "unfamiliar"]
    pd.testing.assert_frame_equal(pd.DataFrame(found), expected[list(found)], rtol=0, atol=1e-6)
    assert np.flatnonzero(found["unfamiliar"]).tolist() == [*range(len(odd))]

    session = onnxruntime.InferenceSession("shipped/model.onnx")
    for count in (0, 1, 256, 257):
        parts = session.run(None, {name: values[:count] for name, values in feed.items()})
        for part, whole in zip(parts, found.values(), strict=True):
            np.testing.assert_allclose(part, whole[:count], rtol=0, atol=1e-5, strict=True)

    schema = json.loads(Path("shipped/schema.json").read_text())
    kinds = [entry["kind"] for entry in schema["inputs"]]
    assert kinds == ["number", "number", "category", "category", "date"]
    card = Path("shipped/model_card.md").read_text()
    assert schema["promise"] in card and "tested on 180" in card and r"shop \| \<b\>" in card
    for path in Path("shipped").glob("*.*"):
        assert not any(x.encode() in path.read_bytes() for x in ("Secret", str(ROOT), "t.csv"))


def test_the_cards_own_code_gives_predicts_answers_for_zones_and_usual_spellings(monkeypatch):
    rng = np.random.default_rng(0)
    time = pd.date_range("2021-01-01", periods=300, freq="29h", tz="America/New_York")
    choices = {"zip": ["00501", "90210"], "is": [True, False], "town": ["L'Île", "New York"]}
    table = pd.DataFrame({name: rng.choice(values, 300) for name, values in choices.items()})
    table.loc[:29, "town"] = [f"Secret {k}" for k in range(30)]
    table.assign(time=time, time_offset=rng.random(300), y=time.hour).to_csv("t.csv", index=False)
    source = riskrun.data.TableSource(path="t.csv", target="y", infer=False)
    riskrun.train("linear", source, optimizer="exact", risks=[], plots=False, output_dir="r")
    result = riskrun.export("r", output_dir="shipped")
    assert 0.07 < result.schema["inputs"][2]["rare"] < 0.13 and "had rare ones" in result.card

    towns = [" New York", "New york", "New York ", "L’Île", "L'I\u0302le", "Hull"]
    rows = {"zip": [501, "501.0", "00501"] * 2, "is": [1, "true", False] * 2, "town": towns}
    rows |= {"time_offset": [0.5] * 6, "time": time[::50]}
    expected = riskrun.predict("r", rows).drop(columns="row")
    rows["time_offset_"] = [moment.utcoffset().total_seconds() for moment in rows["time"]]
    rows["time"], served = [moment.timestamp() for moment in rows["time"]], {}
    monkeypatch.chdir("shipped")
    exec(result.card.split("```")[1].removeprefix("python"), served)
    pd.testing.assert_frame_equal(pd.DataFrame(served["predict"](rows)), expected, atol=1e-4)
    assert expected["unfamiliar"].tolist() == [False] * 5 + [True]


def sums_of(trees, outputs, x, looks_up):
    ends = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, None)] for name in "xy")
    add = Nodes(helper.make_graph([], "trees", *ends), "test")
    add("Identity", add_forest(add, "x", trees, outputs), output="y")
    assert any(node.op_type == "GatherElements" for node in add.graph.node) == looks_up
    versions = [helper.make_opsetid("", VERSION), helper.make_opsetid(ML, ML_VERSION)]
    model = helper.make_model(add.graph, opset_imports=versions, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize(("leaves", "looks_up"), [(2, True), (5, True), (32, True), (33, False)])
def test_trees_give_lightgbms_sums_for_several_classes_and_bare_leaves(leaves, looks_up):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(900, 3)), rng.integers(-1, 2, size=(900, 4))])
    y = np.where(x.sum(1) > rng.normal(size=900), 0, 2)  # class 1's trees will have no split
    x[rng.random(x.shape) < [0.2, 0.2, 0, 0.2, 0, 0, 0]] = np.nan
    options = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    options |= {"num_leaves": leaves, "min_data_in_leaf": 3}
    booster = lightgbm.train(options, lightgbm.Dataset(x, y), 5)
    trees = TreeArrays.parse("".join(trees_of(booster)))
    assert (trees.leaves.min(), trees.leaves.max()) == (1, leaves)

    x[np.arange(len(trees.column)), trees.column] = trees.threshold.astype(np.float32)
    for k, odd in enumerate([np.nan, 3e38, -3e38]):
        x[600:][rng.random((300, 7)) < 0.1 / (k + 1)] = odd
    x[np.abs(x) < 1e-30] = 0
    found = sums_of(trees, np.arange(15) % 3, x, looks_up)
    np.testing.assert_allclose(found, booster.predict(x, raw_score=True), rtol=0, atol=1e-6)


def test_pruned_splits_keep_lightgbms_sums():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=300), np.arange(300) < 4, np.arange(300) > 295])
    options = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 1, "min_data_in_bin": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(x, x @ [1, 20, -20], params=options), 4)
    forest = Forest(3, 1).extend(trees_of(booster, min_rows=10))
    trees = TreeArrays.parse("".join(forest.trees))
    assert (abs(trees.threshold[trees.column > 0]) == 1e300).all()
    assert {1, 2} <= set(trees.column)
    x = x.astype(np.float32).astype(float)
    found = sums_of(trees, np.zeros(4, int), x, looks_up=True)
    np.testing.assert_allclose(found, forest(torch.from_numpy(x)), rtol=0, atol=1e-6)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 3, 3)

    def forward(self, images):
        return self.convolution(images).view(len(images), 3, -1).mean(2)


def test_a_users_network_gives_its_sets_from_pixels(cli, photos, monkeypatch):
    source = riskrun.data.ImageFolder(root=photos, image_size=16, test_fraction=0.5)
    riskrun.train(Small(), source, epochs=2, lr=0.1, plots=False, output_dir="r")
    riskrun.control("r", model=Small(), rule="set", limit=0.4, plots=False, output_dir="c")
    traced = []

    def trace_once(*arguments, to_onnx=job.to_onnx):
        traced[:] = traced or to_onnx(*arguments)
        return traced

    monkeypatch.setattr(job, "to_onnx", trace_once)
    result = riskrun.export("c", model=Small())
    files, session = sorted(photos.glob("*/*")), onnxruntime.InferenceSession(result.model)
    found = session.run(None, {"image": np.stack([Image.open(file) for file in files])})
    found = {output.name: x for output, x in zip(session.get_outputs(), found, strict=True)}
    expected = riskrun.predict("c", files, model=Small()).drop(columns="file")
    sets = [{*np.array(result.schema["classes"])[mask]} for mask in found.pop("set")]
    assert sets == [*map(set, expected.pop("set"))] and len({*map(frozenset, sets)}) > 1
    pd.testing.assert_frame_equal(pd.DataFrame(found), expected, rtol=0, atol=1e-5)

    class Other(Small):  # as if the exporter had changed the model
        def forward(self, images):
            return 1.01 * super().forward(images)

    with pytest.raises(RunFailed, match="differs from riskrun predict"):
        riskrun.export("c", model=Other(), output_dir="shipped")
    assert not Path("shipped").exists()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("fit", "resize"), [("center", 19), ("center", 13), ("squash", 20), ("border", 16), ("pad", 13)]
)
def test_images_are_scaled_to_the_bytes_that_pillow_gives(interpolation, fit, resize):
    steps = ImageTransform(resize, 16, interpolation, [0.2, 0.4, 0.6], [1 / 255] * 3, fit=fit)
    pixels = Pixels(ImagePreprocessor(Task([3, 16, 16]), {"images": vars(steps)}))
    for size in [(16, 16), (7, 9), (40, 31), (23, 90)]:
        image = np.random.randint(256, size=(*size, 3), dtype=np.uint8)
        found = pixels.batch(torch.from_numpy(image)[None])[0].permute(1, 2, 0)
        expected = as_pixels(Image.fromarray(image), steps) - 255 * np.array(steps.mean)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_what_cannot_be_exported_is_named(refused):
    stored = ROOT / "tests/released"
    for run, cause in {
        "format3_text/xlnet": "Free text cannot be exported",
        "format2/blend": "may hold every training row",
        "format3/from_predictions": "and no model",
        "format3/unfinished": "riskrun resume",
    }.items():
        assert cause in refused("export output_dir=shipped", stored / run)
    assert not Path("shipped").exists()


def test_a_float64_module_keeps_its_precision_and_may_need_positive_inputs():
    class Logs(nn.Linear):
        def forward(self, x):
            return super().forward((x % 1e9).sqrt() + x.log())

    x = 1e9 + torch.rand(20, 40, dtype=torch.float64)
    model = Logs(40, 1).double()
    riskrun.train(model, (x, torch.randn(20)), epochs=1, lr=1e-9, plots=False, output_dir="r")
    session = onnxruntime.InferenceSession(riskrun.export("r", model=model).model)
    expected = riskrun.predict("r", x, model=model)["prediction"]
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], expected, rtol=1e-9)


def test_a_module_that_leaves_torch_is_refused():
    class WithNumPy(nn.Linear):
        def forward(self, x):
            return super().forward(torch.from_numpy(np.sort(x.numpy())))

    data = torch.randn(20, 2), torch.randn(20)
    riskrun.train(WithNumPy(2, 1), data, epochs=1, plots=False, output_dir="r")
    with pytest.raises(InputError, match="torch cannot export the model WithNumPy"):
        riskrun.export("r", model=WithNumPy(2, 1))
