"""The members of ``model=auto`` for a backbone's features."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import riskrun
from riskrun.data import Task
from riskrun.errors import InputError
from riskrun.models import Auto
from riskrun.models.pipeline import Pipeline
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.training.blend import linear, solver


def shortcut(count, against, seed):
    """One strong feature follows a colour, and a few weak ones the class. The rest are noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    colour = y ^ (np.arange(count) < against * count)
    x = rng.normal(size=(count, 30))
    x[:, 0] += 6 * colour
    x[:, 1:5] += y[:, None]
    return torch.tensor(x).float(), torch.tensor(y), None, 2 * y + colour


def on_features(data, test=None, members=None, **keys):
    task = Task([data[0].shape[1]], [str(k) for k in data[1].unique().tolist()])
    head = Auto(folds=3, members=members).create(task)
    model = Pipeline(head, features=nn.Identity())
    return riskrun.train(model, data, test, risks=["mean"], device="cpu", **keys)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_probe_is_the_mean_of_scikit_learns_models_on_its_folds(classes, monkeypatch):
    monkeypatch.setattr(linear, "PROBE_PENALTIES", (0.05,))
    monkeypatch.setattr(linear, "LOGIT_FACTORS", (1.0,))
    monkeypatch.setattr(solver, "assign_folds", lambda *_, **__: np.arange(90) // 30)
    y, weights = torch.arange(90) % classes, torch.rand(90).double() + 0.5
    x = torch.randn(90, 6) * 3 + y[:, None] + 5
    member = on_features((x, y, weights), members=["probe"]).model.head.members["probe"]
    inputs, theirs = scaled(x, fit_scaling(x, 10.0)).numpy(), []
    for rows in (np.arange(90) // 30 != fold for fold in range(3)):
        model = LogisticRegression(C=1 / (0.05 * weights[rows].sum().item()), tol=1e-8)
        theirs.append(model.fit(inputs[rows], y[rows], weights[rows]).decision_function(inputs))
    np.testing.assert_allclose(member(x).squeeze(1), np.mean(theirs, 0), atol=0.02)


def test_a_risk_of_groups_gets_balanced_members_that_resist_a_shortcut(small_members, monkeypatch):
    monkeypatch.setattr(linear, "PROBE_PENALTIES", (1.0, 0.1, 0.01))
    train, test = shortcut(600, 0.06, seed=0), shortcut(2000, 0.5, seed=1)

    def worst_group(result):
        right = result.predict(test[0])["prediction"].astype(int) == test[1].numpy()
        return right.groupby(test[3]).mean().min()

    result = on_features(train, objective="group_max")
    balanced = {"balanced_probe", "subsampled_probes"}
    assert set(result.members["member"]) == {"probe", "discriminant", "network", *balanced}
    assert worst_group(result) > 0.7  # the best possible is 0.84
    assert worst_group(on_features(train, members=["probe"])) < 0.45


def test_a_group_or_a_class_of_one_row_does_no_harm(monkeypatch):
    monkeypatch.setattr(linear, "PROBE_PENALTIES", (1e-5,))
    x, y, _, groups = shortcut(60, 0.2, seed=0)
    y[0], groups[0] = 2, 9
    result = on_features((x, y, None, groups), members=["subsampled_probes"], objective="group_max")
    assert np.isfinite(result.losses["train"]).all()
    with pytest.raises(InputError, match="balanced_probe needs a target of classes, and dataset"):
        on_features((x, y), members=["balanced_probe"])
