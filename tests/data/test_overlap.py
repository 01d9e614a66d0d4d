"""Held-out examples are not trained on, or else lose their certificate. Chance repeats stay."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import houses

import riskrun
from riskrun.data import ImageFolder, TableSource
from riskrun.data.arrays import as_data, as_examples
from riskrun.data.holdout import with_val_split
from riskrun.data.overlap import is_copied
from riskrun.errors import InputError
from riskrun.runs.migration import current_config

CERTIFIED = {"epochs": 1, "plots": False, "loss_bound": 1, "clip": True, "risks": ["mean"]}


def survey(n, seed):
    """So few categories that every row repeats."""
    rng = np.random.default_rng(seed)
    answers = {"a": rng.choice(list("xyz"), n), "b": rng.choice(list("uv"), n)}
    return pd.DataFrame(answers | {"price": rng.choice(["low", "high"], n)})


def source(train, test=None, **keys):
    train.to_csv("t.csv", index=False)
    if test is not None:
        test.to_csv("u.csv", index=False)
    return TableSource(
        path="t.csv", target="price", test_path=None if test is None else "u.csv", **keys
    )


def uncertified_reason(*tables, **keys):
    return source(*tables, **keys).load().records()["test"].uncertified_reason


@pytest.mark.parametrize("table", [houses(), survey(200, 0)], ids=["houses", "survey"])
@pytest.mark.parametrize("keys", [{"val_fraction": 0.3}, {"test_size": 7}, {"train_size": 30}])
def test_the_training_file_as_the_test_file(table, keys):
    assert "test rows are in training" in uncertified_reason(
        table, table[::-1], infer=False, **keys
    )
    if "test_size" in keys:
        assert len(source(table, table[::-1], **keys).load().splits["train"]) == len(table) - 7
    else:
        with pytest.raises(InputError, match="test rows are in training.*dataset.infer=false"):
            source(table, table[::-1], **keys).load()


def test_part_of_the_test_file(cli):
    train = houses()
    test = pd.concat([train[:2], houses(48, 1)])
    assert uncertified_reason(train, test, infer=False).startswith("2 of 50")
    source(train, train[5::6])
    keys = "dataset=table dataset.path=t.csv dataset.test_path=u.csv dataset.target=price epochs=1"
    keys += " loss_bound=1 clip=true plots=false risks=[mean]"
    said = cli(f"train {keys} dataset.infer=false output_dir=r").err
    assert "20 of 20 test rows are in training" in said
    assert pd.read_csv("r/intervals.csv")[["lower", "upper"]].values.tolist() == [[-np.inf, np.inf]]

    said = cli(f"train {keys} output_dir=apart").err
    assert "20 of the 120 train examples are left out. dataset.infer=false" in said
    ids = pd.read_csv("apart/splits.csv").query("split == 'train'")["id"]
    assert ids.tolist() == [row for row in range(1, 121) if row % 6]
    assert pd.read_csv("apart/intervals.csv")["upper"][0] <= 1
    cli("assess apart loss=absolute plots=false")


def test_a_common_row_is_left_out_only_as_often_as_the_test_file_has_it():
    rows = survey(300, 0)
    kept = source(rows, rows[100:160]).load().splits["train"].ids - 1
    expected = rows.drop(range(100, 160)).value_counts().to_dict()
    assert rows.iloc[kept].value_counts().to_dict() == expected


def test_a_copy_that_has_lost_digits_or_is_a_stretch_of_repeating_rows():
    train = houses().assign(price=lambda rows: rows["price"] / 7)
    assert uncertified_reason(train, train[:30].round(9), infer=False).startswith("30 of 30")
    rows = survey(300, 0)
    assert uncertified_reason(rows, rows[100:160], infer=False).startswith("60 of 60")


def test_a_table_that_holds_every_row_twice():
    assert "rows are copies" in uncertified_reason(pd.concat([houses(), houses()]))


def test_chance_repeats_cost_nothing():
    assert (
        uncertified_reason(survey(300, 0)) is None
        and uncertified_reason(survey(300, 0), survey(60, 1)) is None
    )
    assert uncertified_reason(pd.concat([houses(), houses()[:6]])) is None


@pytest.mark.parametrize("values", [4, 60, 1000, 20_000])
def test_honest_draws_are_almost_never_taken_for_copies(values):
    rng, split = np.random.default_rng(values), as_examples((np.zeros((9, 1)), np.zeros(9)))
    chances = rng.dirichlet(np.ones(values))
    draws = rng.choice(values, (200, 250), p=chances).astype(np.uint64)
    assert sum(is_copied(draw[:200], draw[200:], split) for draw in draws) <= 1
    if values >= 1000:
        assert all(is_copied(draw[:200], draw[150:200], split) for draw in draws[:20])


def test_a_users_own_arrays_and_datasets():
    x, y = torch.randn(50, 3, generator=torch.Generator().manual_seed(0)), torch.arange(50) % 2
    for form in (
        lambda rows: (x[rows], y[rows]),
        lambda rows: list(zip(x[rows], y[rows], strict=True)),
    ):
        shared = as_data(form(slice(40)), None, test=form(slice(30, 50)))
        assert shared.dependent == {"test": "10 of 20 test examples are in training"}
        assert as_data(form(slice(40)), None, test=(x[30:], y[30:])).dependent == shared.dependent
        first, rest = form(slice(30)), form(slice(30, 50))
        assert not as_data(first, None, test=rest).dependent
        chosen_on = as_data(first, None, val=rest, test=rest)
        assert chosen_on.dependent == {"test": "20 of 20 test examples are in the val split"}


def test_python_leaves_shared_arrays_out_and_a_resumed_run_keeps_its_choice():
    x = np.random.default_rng(0).normal(size=(50, 3))
    data, test = (x[:40], x[:40, 0]), (x[30:], x[30:, 0])
    keys = {"risks": ["mean"], "plots": False, "schedule": "constant", "resume": True}
    for infer, count in ((None, 30), (False, 40)):
        riskrun.train("linear", data, test, infer=infer, epochs=1, output_dir=f"r{count}", **keys)
        result = riskrun.train("linear", data, test, epochs=2, output_dir=f"r{count}", **keys)
        assert [len(losses) for losses in result.losses.values()] == [count, 20]
    assert list(as_data(data, None, True, val=test, test=test).splits) == ["train", "test"]
    with pytest.raises(InputError, match="infer= is for arrays"):
        riskrun.train("linear", source(houses()), infer=False)


def test_a_stored_run_of_a_users_dataset_keeps_its_splits():
    assert current_config({"dataset": {"_target_": "own.make"}})["dataset"]["infer"] is False


def test_images_of_the_test_folder_are_not_trained_on(photos):
    shutil.copytree(photos, "d/train")
    Path("d/test/red").mkdir(parents=True)
    for k in range(5):
        shutil.copy(photos / f"red/{k}.png", f"d/test/red/other{k}.png")
    data = ImageFolder(root="d", image_size=8).load()
    ids = set(data.splits["train"].ids)
    assert len(ids) == 37 and not ids & {f"train/red/{k}.png" for k in range(5)}
    assert len(data.splits["test"]) == 5 and not data.dependent


def test_copied_images_are_in_one_split_only(photos):
    shutil.copytree(photos, "d")
    for path in [*Path("d").glob("*/*.png")]:
        shutil.copy(path, path.with_stem(f"{path.stem}_again"))
    splits = with_val_split(ImageFolder(root="d", image_size=8, test_fraction=0.1).load(), 0).splits
    own = [{name.replace("_again", "") for name in split.ids} for split in splits.values()]
    assert len(own) == 3 and sum(map(len, own)) == len(set.union(*own)) == 42


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_a_copied_image_folder(photos, memory_gb):
    shutil.copytree(photos, "d/train")
    shutil.copytree(photos / "red", "d/test/red")
    Path("d/test/red/0.png").rename("d/test/red/other.png")
    data = ImageFolder(root="d", image_size=8, memory_gb=memory_gb, infer=False).load()
    assert data.records()["test"].uncertified_reason == "14 of 14 test images are in training"
    assert not ImageFolder(root=photos, image_size=8, memory_gb=memory_gb).load().dependent


@pytest.mark.parametrize("table", [houses, survey])
def test_a_run_that_starts_from_another(table):
    def is_certified(name, rows, init, **keys):
        result = riskrun.train(
            "linear", source(rows, **keys), init=init, output_dir=name, **CERTIFIED
        )
        return np.isfinite(result.intervals["upper"]).all()

    first, second = table(150, 0), table(150, 1)
    assert is_certified("a", first, None)
    assert is_certified("fewer", first, "a", test_size=20)
    assert not is_certified("reshuffled", first, "a", seed=1)
    assert is_certified("b", second, "a", seed=2)
    assert not is_certified("grandchild", first, "b", seed=3)
    Path("a/fitted.npz").unlink()
    assert not is_certified("unknown", second, "a")


def test_assessing_a_runs_weights_leaves_out_what_they_were_trained_on(cli, photos):
    images = f"dataset=image_folder dataset.root={photos} plots=false risks=[mean]"
    model = "model.name=squeezenet1_1 model.pretrained=false dataset.image_size=32"
    cli(f"train {images} {model} epochs=0 output_dir=r")
    test_ids = sorted(np.load("r/losses.npz")["test_ids"])

    def assess(root):
        dataset = ImageFolder(root=root)
        keys = {"weights": "r/model.pt", "crop": 32, "loss": "zero_one", "risks": ["mean"]}
        return riskrun.assess_models(["squeezenet1_1"], dataset, plots=False, **keys).table

    for _ in ("by hash", "by name, as for format 1"):
        table = assess(photos)
        assert sorted(table.columns["squeezenet1_1"].examples.ids) == test_ids
        assert table.uncertified_reason is None
        Path("r/fitted.npz").unlink(missing_ok=True)
    shutil.copytree(photos, "d/train")
    shutil.copytree(photos, "d/test")
    assert "may have been fitted" in assess("d").uncertified_reason
