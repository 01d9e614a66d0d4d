"""Attempts to recover training rows from the files that one hands on.

Each attempt also has a test in which it succeeds: on a released run, or under ``min_rows=1``.
"""

import json
import shutil
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import ROOT, make_images

import riskrun
from riskrun.data import TableSource
from riskrun.data.tables.formats import as_table
from riskrun.errors import InputError
from riskrun.models.architectures import ARCHITECTURES
from riskrun.models.forest import Forest
from riskrun.models.text import WORD_BUCKETS, count_ngrams
from riskrun.training.blend.kernel import neighbour_groups
from riskrun.training.blend.trees import LOG_HEADROOM

TRAIN = "train dataset=table dataset.path=t.csv dataset.test_fraction=0 risks=[] plots=false"
VALUES = "dataset.target=y dataset.drop=[label]"
TABLE_MODELS = {
    "auto": f"{VALUES} model.folds=2 objective=cvar_0.5",
    "trees": f"{VALUES} epochs=3",
    "linear": f"{VALUES} epochs=3",
    "mlp": f"{VALUES} epochs=3",
    "logistic": "dataset.target=label dataset.drop=[y] epochs=3",
}
IMAGE_MODELS = {
    "vgg16": "model.width=0.05",
    "fastnet": "model.width=0.05",
    "resnet": "model.depth=20 model.width=0.25",
    "zoo": "model.name=shufflenet_v2_x0_5 model.pretrained=false",
}
#: A member that gets no weight is not saved, so this one is also tried alone.
KERNEL = "auto model.members=[kernel]"
RARE_TOWNS = ["Lonely", *["Twice"] * 2, *["Fourfold"] * 4]


def patients(n=201):
    """A table whose first rows have rare towns, words and values."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 10, (n, 3)), columns=[*"abc"])
    table["town"] = [*RARE_TOWNS, *rng.choice(["Ely", "Hull", "York"], n - len(RARE_TOWNS))]
    table["dose"] = np.where(np.arange(n) == 0, 731.25, 0)
    table["note"] = [" ".join(rng.choice(["mild", "acute", "cough", "rash"], 3)) for _ in range(n)]
    table.loc[:3, "note"] += " zygomycosis"
    table["y"] = np.exp(np.sin(table["a"] / 5) + table["b"] / 20 + rng.normal(0, 0.05, n))
    table["label"] = np.where(table["y"] > 12, "high", "low")
    return table


def hand_on(run, folder="given"):
    Path(folder).mkdir()
    for name in ("run.json", "config.yaml", "dataset.json", "model.pt", "best.pt"):
        if Path(run, name).exists():
            shutil.copy(Path(run, name), folder)
    return Path(folder)


def trained(cli, table, words):
    table.to_csv("t.csv", index=False)
    cli(f"{TRAIN} {words} output_dir=r")
    return hand_on("r")


def parts_of(value):
    """A nested value, and everything in it."""
    yield value
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from parts_of(inner)


def saved_in(folder):
    saved = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    return [*parts_of([*saved, *map(torch.load, folder.glob("*.pt"))])]


# The attempts


def recovered_rows(folder, table):
    """The rows whose numbers are a row of a saved matrix, once its scaling is undone."""
    encoder, parts = riskrun.load(folder).preprocessor.encoder, saved_in(folder)
    starts = np.cumsum([0, *(feature.width for feature in encoder.features)])
    pairs = zip(starts, encoder.features, strict=False)
    numeric = {k: f for k, f in pairs if type(f).__name__ == "Numeric" and f.std}
    matrices = [x for x in parts if torch.is_tensor(x) and x.ndim == 2]
    guesses = [x for x in matrices if x.shape[1] >= encoder.width]
    for member in (x for x in parts if isinstance(x, dict) and "scaling" in x and x["scaling"]):
        scaling, metric = member["scaling"], member.get("metric", torch.ones(1))
        for x in parts_of(member):
            if torch.is_tensor(x) and x.ndim == 2 and len(metric) in (1, x.shape[1]):
                x = (x / metric)[:, : len(scaling["centre"])]
                if x.shape[1] == len(scaling["centre"]):
                    unclipped = x / (1 - (x / scaling["limit"]) ** 2).sqrt()
                    guesses.append(unclipped * scaling["scale"] + scaling["centre"])
    truth = np.stack([(table[f.name] - f.mean) / f.std for f in numeric.values()], 1)
    found = np.zeros(len(table), bool)
    for guess in guesses:
        errors = np.abs(guess[:, [*numeric]].numpy()[:, None] - truth)
        found |= (errors < 1e-4).all(2).any(0)
    return table.index[found]


def recovered_values(folder, table):
    """The columns of which a single row's value is saved, or follows from a saved number."""
    parts = saved_in(folder)
    numbers = np.array([x for x in parts if isinstance(x, float)])
    guesses = [numbers, np.exp(numbers.clip(max=50) - LOG_HEADROOM), numbers * len(table)]
    features = riskrun.load(folder).preprocessor.encoder.features[:3]  # a, b and c
    for scaling in (x for x in parts if isinstance(x, dict) and "graded" in x):
        centres = scaling["centre"].tolist()
        guesses.append([f.mean + f.std * x for f, x in zip(features, centres, strict=False)])
    found, numeric = np.concatenate(guesses), table.select_dtypes("number")
    lone = {name: x.drop_duplicates(keep=False).to_numpy()[:, None] for name, x in numeric.items()}
    return {name for name, x in lone.items() if np.isclose(x, found, 1e-7, 0).any()}


def recovered_names(folder, names):
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    return {name for name in names if name.encode() in content}


def knows_word(folder, word):
    (bucket,) = (k for k in count_ngrams([word]).indices if k < WORD_BUCKETS)
    stages = (x for x in saved_in(folder) if isinstance(x, dict) and "vocabulary" in x)
    return any(bucket in stage["vocabulary"][0] for stage in stages)


def tells_apart(folder, row, **changes):
    """Whether predictions show that a model knows something about the ``row``'s own cells."""
    first, second = riskrun.predict(folder, [row, row | changes]).select_dtypes(float).to_numpy()
    return not np.allclose(first, second, 1e-6)


def smallest_leaf(folder):
    """The fewest training rows that end in a leaf with a value, in ``model=trees``."""
    rows = riskrun.load(folder).preprocessor.encoder.encode(as_table(pd.read_csv("t.csv"))).numpy()
    state = next(x for x in saved_in(folder) if isinstance(x, dict) and "trees" in x)
    booster = lightgbm.Booster(model_str=Forest.from_state(state).text())
    sizes = []
    for number, (tree, leaves) in enumerate(
        zip(state["trees"], booster.predict(rows, pred_leaf=True).T, strict=True)
    ):
        counts = np.bincount(leaves, minlength=int(tree.split("\n")[0].partition("=")[2]))
        sizes += [size for k, size in enumerate(counts) if booster.get_leaf_output(number, k)]
    return min(sizes)


# Where they fail


def test_every_built_in_model_is_attacked():
    assert {*TABLE_MODELS, *IMAGE_MODELS} == {*ARCHITECTURES}


@pytest.mark.parametrize("model", [*TABLE_MODELS, KERNEL])
def test_a_model_of_a_table_gives_nothing_back(cli, small_members, model):
    table = patients().drop(columns="note")
    given = trained(cli, table, f"model={model} {TABLE_MODELS.get(model, VALUES)}")
    assert recovered_rows(given, table).empty
    assert not recovered_values(given, table)
    assert recovered_names(given, [*RARE_TOWNS, "Hull"]) == {"Hull"}
    first = table.iloc[0].to_dict()
    assert not tells_apart(given, first, town="Nowhere", dose=0)
    assert tells_apart(given, first, a=first["a"] + 9, b=first["b"] + 20)


@pytest.mark.parametrize("model", IMAGE_MODELS)
def test_a_model_of_images_gives_nothing_back(cli, model):
    make_images(Path("d"), ["cat", "dog"], 5, 32)
    for path in Path("d").glob("*/*.png"):
        Image.open(path).crop((0, 0, 32, 32)).save(path.with_stem(f"patient{path.stem}"))
        path.unlink()
    data = "dataset=image_folder dataset.root=d dataset.image_size=32 risks=[] plots=false"
    cli(f"train {data} model={model} {IMAGE_MODELS[model]} epochs=1 output_dir=r")
    images = torch.stack([torch.tensor(np.array(Image.open(x))) for x in Path("d").glob("*/*")])
    planes = images.permute(0, 3, 1, 2).reshape(-1, 32 * 32).float()

    def holds_a_plane(tensor):
        blocks = tensor.flatten()[: tensor.numel() // 1024 * 1024].view(-1, 1024).float()
        return (torch.cat([planes, blocks]).corrcoef()[: len(planes), len(planes) :] > 0.9).any()

    given = hand_on("r")
    assert not any(holds_a_plane(x) for x in saved_in(given) if torch.is_tensor(x))
    assert holds_a_plane(images[0].permute(2, 0, 1) / 255)
    assert recovered_names(given, ["patient", "dog"]) == {"dog"}


# Where they succeed


@pytest.mark.parametrize("release", ["format2", "format3"])
def test_a_released_blend_gives_back_every_training_row(release):
    run = ROOT / "tests/released" / release / "blend"
    table = pd.read_csv(run.parent / "inputs/table.csv")
    train = np.load(run / "losses.npz")["train_ids"] - 1
    assert {*table.iloc[train].dropna().index} <= {*recovered_rows(hand_on(run), table)}


def test_min_rows_1_gives_everything_back(cli, small_members):
    table = patients().drop(columns="note")
    given = trained(cli, table, f"model={KERNEL} {VALUES} dataset.min_rows=1")
    assert len(recovered_rows(given, table)) == len(table)
    assert recovered_values(given, table) >= {"a", "b", "c"}
    assert recovered_names(given, RARE_TOWNS) == {*RARE_TOWNS}
    assert tells_apart(given, table.iloc[0].to_dict(), town="Nowhere")


# Both


@pytest.mark.parametrize("min_rows", [1, 5])
def test_the_cap_on_a_logarithm_is_not_the_largest_target(cli, small_members, min_rows):
    table = patients().drop(columns="note")
    words = f"{VALUES} model=auto model.members=[log_trees] dataset.min_rows={min_rows}"
    assert ("y" in recovered_values(trained(cli, table, words), table)) == (min_rows == 1)


@pytest.mark.parametrize("min_rows", [4, 5])
def test_a_word_is_known_from_min_rows_texts(cli, min_rows):
    words = f"{VALUES} model=linear epochs=1 dataset.text=note dataset.min_rows={min_rows}"
    given = trained(cli, patients(), words)
    assert knows_word(given, "cough") and knows_word(given, "zygomycosis") == (min_rows == 4)


@pytest.mark.parametrize("min_rows", [1, 5])
def test_a_heavy_row_gets_no_leaf_of_its_own(cli, min_rows):
    table = patients().drop(columns="note").assign(w=[300, 300, *[1] * 199])
    words = f"{VALUES} model=trees epochs=2 dataset.weight=w dataset.val_fraction=0"
    given = trained(cli, table, f"{words} dataset.min_rows={min_rows}")
    assert smallest_leaf(given) == min_rows
    many = pd.concat([table] * 6)  # so many rows are predicted by look-up, and not by LightGBM
    few, all_at_once = (riskrun.predict(given, x)["prediction"][:20] for x in (table[:20], many))
    assert few.equals(all_at_once)


def test_a_lone_category_joins_the_rarest_named_one(cli):
    """An input of its own would have that row's residual as its weight."""
    table = patients().iloc[[0, *range(7, 201)]].drop(columns="note")
    given = trained(cli, table, f"{VALUES} model=linear optimizer=exact")
    rarest = table["town"][1:].value_counts().idxmin()
    assert not tells_apart(given, table.iloc[0].to_dict(), town=rarest)


@pytest.mark.parametrize("select", ["", "select=objective"])
def test_mean_targets_are_saved_once_and_for_no_rare_category(cli, small_members, select):
    sizes = [1] * 1300 + [4] * 5 + [5] * 30
    codes = np.random.default_rng(0).permutation(np.repeat(range(len(sizes)), sizes))
    table = pd.DataFrame({"shop": [f"s{k}x" for k in codes], "y": np.sin(codes)})
    words = "dataset.target=y dataset.categorical=[shop] model.members=[category_trees]"
    given = trained(cli, table, f"{words} model=auto {select}")
    effects = next(x["effects"] for x in saved_in(given) if isinstance(x, dict) and "effects" in x)
    assert all(torch.equal(fold[0], effects[0][0]) for fold in effects)
    train_sizes = table["shop"][np.load("r/losses.npz")["train_ids"] - 1].value_counts()
    assert effects[0][0].count_nonzero() == (train_sizes >= 5).sum() > 0


def test_the_order_of_categories_does_not_show_the_first_row(cli):
    table = pd.DataFrame({"town": ["York"] * 9 + ["Ely"] * 11, "y": np.arange(20) / 7})
    given = trained(cli, table, "dataset.target=y model=linear epochs=1")
    assert riskrun.load(given).preprocessor.encoder.features[0].categories == ["Ely", "York"]


@pytest.mark.parametrize("count", [5, 9, 10, 23])
def test_the_kernel_averages_groups_of_at_least_five(count):
    sizes = neighbour_groups(torch.randn(count, 2), 5).bincount()
    assert len(sizes) == count // 5 and sizes.min() >= 5


# What is made from a model that gives rows back


MADE_FROM = {
    "control": "control r rule=interval limit=0.5",
    "calibrate": "calibrate r plots=false",
    "init": "train init=r epochs=1 plots=false",
    "repeat": "train --config-dir r --config-name config",
}


def test_a_released_blend_is_not_copied_unasked(cli, refused, caplog):
    for part in ("inputs", "blend"):
        shutil.copytree(ROOT / "tests/released/format3" / part, part)
    repeat = "train --config-dir blend --config-name config"
    for command in ("control blend rule=interval limit=0.5", "train init=blend", repeat):
        assert "every training row" in refused(f"{command} output_dir=new")
        assert not Path("new").exists()
    with pytest.raises(InputError, match="keep_rows=true"):
        riskrun.train("auto", TableSource(path="inputs/table.csv", target="price"), init="blend")
    riskrun.predict("blend", "inputs/new.csv")
    assert caplog.text.count("every training row") == 1
    riskrun.control("blend", rule="interval", limit=0.5)  # which writes nothing


@pytest.mark.parametrize("command", MADE_FROM.values(), ids=MADE_FROM)
def test_rare_categories_are_copied_only_when_asked(cli, refused, command):
    table = patients().drop(columns="note")
    words = f"{VALUES} model=linear epochs=1 dataset.min_rows=1 dataset.val_fraction=0.2"
    trained(cli, table, f"{words} dataset.test_fraction=0.2")
    assert "values of town" in refused(f"{command} output_dir=new")
    cli(f"{command} keep_rows=true output_dir=new")
    assert recovered_names(hand_on("new", "kept"), RARE_TOWNS)
    assert "values of town" in refused(f"{MADE_FROM['control'].replace(' r ', ' new ')}")


def test_frequent_categories_are_no_training_rows_unless_the_data_is_gone(cli, refused):
    table = patients().iloc[len(RARE_TOWNS) :].drop(columns="note")
    words = f"{VALUES} model=linear epochs=1 dataset.min_rows=1 dataset.test_fraction=0.2"
    trained(cli, table, words)
    cli(f"{MADE_FROM['control']} output_dir=new")
    Path("t.csv").rename("u.csv")
    assert "may name values of town" in refused(f"{MADE_FROM['control']} data=u.csv")
