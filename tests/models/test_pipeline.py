"""A run's model as stages, and the kinds of task."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import riskrun
from riskrun.data import Task
from riskrun.data.task import Classification, Regression
from riskrun.models import Trees
from riskrun.models.pipeline import Pipeline


def examples(n=80):
    x = torch.randn(n, 5)
    return x, (x[:, 0] + x[:, 1] > 0).long()


@pytest.mark.parametrize(
    "make_head, keys",
    [
        (lambda: nn.Linear(3, 2), {"epochs": 3, "select": "mean"}),
        (lambda: nn.Linear(3, 2), {"optimizer": "exact", "weight_decay": 0.01}),
        (lambda: Trees(rounds=2, leaf_rows=3).create(Task([3], ["0", "1"])), {"epochs": 2}),
    ],
    ids=["steps", "exact", "trees"],
)
def test_a_heads_solver_sees_the_frozen_features_as_its_inputs(make_head, keys):
    (x, y), (new_x, new_y), head = examples(), examples(), make_head()
    network = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3))
    frozen = copy.deepcopy(network).eval().requires_grad_(False)
    keys = {**keys, "risks": ["mean"], "plots": False, "device": "cpu"}
    alone = riskrun.train(copy.deepcopy(head), (frozen(x), y), (frozen(new_x), new_y), **keys)
    model = Pipeline(head, features=network)
    whole = riskrun.train(model, (x, y), (new_x, new_y), output_dir="run", **keys)

    np.testing.assert_allclose(whole.losses["test"], alone.losses["test"], rtol=1e-5)
    torch.testing.assert_close(network.state_dict(), frozen.state_dict())
    empty = Pipeline(make_head(), features=nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)))
    found = riskrun.predict("run", new_x, model=empty)["probability_1"]
    np.testing.assert_allclose(found, alone.predict(frozen(new_x))["probability_1"], rtol=1e-5)


def test_a_stage_replaces_one_of_its_name_and_leaves_the_earlier_pipeline_alone():
    head, held_out = nn.Linear(5, 2), examples()
    first = riskrun.calibrate(head, held_out)
    slopes = first.calibration.slopes.clone()
    second = riskrun.calibrate(first, held_out, objective="cvar_0.3")
    assert second.head is head and len(second.outputs) == 1
    assert first.calibration.slopes.equal(slopes) and not second.calibration.slopes.equal(slopes)


def test_a_task_is_of_the_kind_that_its_classes_say():
    values = Task([2], shift=10.0, scale=2.0)
    classes = replace(values, classes=["no", "yes"])
    assert isinstance(values, Regression) and isinstance(classes, Classification)
    assert pickle.loads(pickle.dumps(classes)) == classes
    outputs = torch.tensor([[0.0], [np.log(3)]], dtype=torch.float64)
    assert values.columns(values.predictions(outputs))["prediction"][0] == 10
    columns = classes.columns(classes.predictions(outputs))
    assert columns["prediction"][1] == "yes" and columns["probability_yes"][1] == pytest.approx(
        0.75
    )
