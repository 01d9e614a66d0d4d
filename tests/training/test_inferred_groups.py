"""``infer_groups``, on data whose shortcut is planted, and so known."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same_run
from torch import nn

import riskrun
from riskrun.errors import InputError

TABLE = (
    "train dataset=table dataset.path=train.csv dataset.test_path=test.csv dataset.target=label "
    "dataset.drop=kind plots=false risks=[mean]"
)
DRO = f"{TABLE} objective=group_max infer_groups=true"


def planted(count, against, classes=2, shortcut=6.0, signal=2.0, seed=0):
    """Inputs, classes, and whether the shortcut names another class. Distances are in sigmas."""
    rng, rows = np.random.default_rng(seed), np.arange(count)
    y, differs = rng.integers(classes, size=count), rng.random(count) < against
    attribute = (y + differs * rng.integers(1, classes, count)) % classes
    x = rng.normal(size=(count, 2 * classes + 2))
    x[rows, y] += signal / 2**0.5
    x[rows, classes + attribute] += shortcut / 2**0.5
    return torch.tensor(x).float(), torch.tensor(y), differs


def save_tables(shuffle_kinds=False):
    for name, count, against in (("train", 1000, 0.06), ("test", 600, 0.5)):
        x, y, differs = planted(count, against, seed=count)
        labels = np.array(["-a", "b"])[y]
        kinds = np.char.add(labels, np.where(differs, " against", " with"))
        kinds = np.roll(kinds, 1) if shuffle_kinds else kinds
        frame = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=labels, kind=kinds)
        frame.to_csv(f"{name}.csv", index=False)


def worst_group(run):
    return pd.read_csv(f"{run}/groups.csv").query("split == 'test'")["accuracy"].min()


def flags(x, y, model="linear", **keys):
    result = riskrun.train(model, (x, y), infer_groups=True, epochs=0, risks=["mean"], **keys)
    return result.inferred_groups["atypical"].to_numpy()


def overlap(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def test_it_closes_most_of_the_gap_to_the_true_groups(cli):
    save_tables()
    exact = "optimizer=exact dataset.group=kind"
    cli(f"{TABLE} {exact} output_dir=mean")
    cli(f"{TABLE} {exact} objective=group_max output_dir=true")
    assert "found a shortcut" in cli(f"{DRO} {exact} output_dir=found").out
    mean, true, found = map(worst_group, ("mean", "true", "found"))
    assert true > mean + 0.3 and found > mean + 0.8 * (true - mean)

    saved = pd.read_csv("found/inferred_groups.csv")
    for split in ("train", "test"):
        truth = pd.read_csv(f"{split}.csv")["kind"].str.endswith("against").to_numpy()
        assert overlap(saved.query("split == @split")["atypical"].to_numpy(), truth) > 0.9


@pytest.mark.parametrize(
    "model", ["model=mlp epochs=4", "model=auto model.members=[balanced_probe] model.folds=2"]
)
def test_given_groups_only_evaluate(cli, model):
    keys = f"{DRO} {model} dataset.val_fraction=0.2 select=worst_group_accuracy loss_bound=50"
    save_tables()
    cli(f"{keys} output_dir=without")
    save_tables(shuffle_kinds=True)
    cli(f"{keys} dataset.group=kind output_dir=given")
    given, without = (pd.read_csv(f"{run}/metrics.csv") for run in ("given", "without"))
    assert given["mean"].equals(without["mean"])
    assert given.query("split != 'test'").equals(without.query("split != 'test'"))
    for run, word in (("given", "against"), ("without", "atypical")):
        assert pd.read_csv(f"{run}/groups.csv")["group"].str.endswith(word).sum() == 6
        assert pd.read_csv(f"{run}/intervals.csv").query("risk == 'group_max'")["upper"].max() < 50


def test_resuming_and_calibrating_keep_the_groups(cli, refused):
    save_tables()
    keys = f"{DRO} schedule=constant dataset.val_fraction=0.2"
    cli(f"{keys} epochs=4 output_dir=whole")
    cli(f"{keys} epochs=2 output_dir=parts")
    cli("resume parts epochs=4")
    assert_same_run("whole", "parts")
    cli("calibrate parts plots=false output_dir=calibrated")
    whole, calibrated = (pd.read_csv(f"{x}/inferred_groups.csv") for x in ("whole", "calibrated"))
    assert whole.equals(calibrated) and whole["atypical"].any()
    assert "group_max" in cli("assess parts risks=[group_max] plots=false output_dir=report").out


@pytest.mark.parametrize("classes", [2, 4])
def test_hard_or_mislabelled_examples_are_no_shortcut(classes):
    x, y, _ = planted(2000, 0.0, classes, shortcut=0.0, signal=3.0)
    assert not flags(x, y).any()
    x, y, _ = planted(2000, 0.0, classes, shortcut=0.0, signal=8.0)
    y[:120] = (y[:120] + 1) % classes
    assert not flags(x, y).any()


def test_classes_with_few_atypical_examples_share_a_group():
    x, y, differs = planted(1200, 0.04, classes=8, signal=4.0, shortcut=8.0)
    found = riskrun.train("linear", (x, y), infer_groups=True, epochs=0).inferred_groups
    assert overlap(found["atypical"].to_numpy(), differs) > 0.9
    sizes = found["group"].value_counts()
    assert "(other classes) / atypical" in sizes and sizes.min() >= 10


@pytest.mark.cuda
def test_a_shortcut_in_pixels():
    x, y, differs = planted(600, 0.08)
    images = x.view(-1, 1, 2, 3).repeat_interleave(10, 2).repeat_interleave(10, 3)
    assert overlap(flags(images, y, device="cuda"), differs) > 0.9


def test_several_inputs_are_read_at_the_last_layer():
    class Joined(nn.Module):
        def __init__(self, ending):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(6, 2), ending)

        def forward(self, left, right):
            return self.layers(torch.cat([left, right], 1))

    x, y, differs = planted(600, 0.08)
    parts = {"left": x[:, :3], "right": x[:, 3:]}
    assert overlap(flags(parts, y, Joined(nn.Identity())), differs) > 0.9
    with pytest.raises(InputError, match="ends with a linear layer"):
        flags(parts, y, Joined(nn.LogSoftmax(1)))


def test_a_regression_is_refused():
    with pytest.raises(InputError, match="infer_groups needs classes"):
        flags(torch.randn(30, 2), torch.randn(30))
