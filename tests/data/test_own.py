"""A user's own ``Dataset``."""

import re
from pathlib import Path

import pytest
import torch

import riskrun
from riskrun.errors import InputError


def items(changed=None):
    x = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    if changed is not None:
        x[changed] += 1
    return [(row, k % 2) for k, row in enumerate(x)]


def train(data, epochs, **keys):
    keys |= {"epochs": epochs, "risks": ["mean"], "plots": False, "output_dir": "r"}
    keys["schedule"] = "constant"
    return riskrun.train(torch.nn.Linear(3, 2), data[:40], test=data[40:], **keys)


@pytest.mark.parametrize("labels", [[[1], [0, 2]], [1, [0, 2]]])
def test_labels_of_unequal_length_get_a_message(labels):
    data = [{"x": torch.ones(3), "labels": labels[k // 5]} for k in range(10)]
    with pytest.raises(InputError, match=r"one shape.* item 5 has \[2\]"):
        riskrun.train(torch.nn.Linear(3, 2), data)


def test_resume_notices_any_changed_item():
    train(items(), 1)
    for row in (39, 59):
        with pytest.raises(InputError, match="not what the run began with"):
            train(items(row), 2, resume=True)
    assert train(items(), 2, resume=True).metrics["epoch"].max() == 2


def test_a_checkpoint_without_the_items_hash_still_resumes():
    train(items(), 1)
    state = torch.load("r/checkpoint.pt")
    state["identity"]["labels"], _ = state["identity"]["labels"].split("+")
    torch.save(state, "r/checkpoint.pt")
    assert train(items(), 2, resume=True).metrics["epoch"].max() == 2


def test_a_sweep_notices_a_changed_item(cli):
    torch.save(items(), "items.pt")
    Path("saved_items.py").write_text(
        "import torch\ndef make():\n    return torch.load('items.pt')"
    )
    keys = "dataset._target_=saved_items.make model=linear epochs=1 plots=false risks=[mean]"
    cli(f"train -m {keys} seed=0,1 schedule=constant output_dir=s")
    torch.save(items(59), "items.pt")
    said = cli("resume s epochs=2", code=1).err
    assert "gave different data" in said and "not what the run began with" in said
    torch.save(items(), "items.pt")
    plan = Path("s/sweep.json")
    plan.write_text(re.sub(r"\+\w{24}", "", plan.read_text()))  # as an earlier release wrote it
    assert "other data" not in cli("resume s epochs=2").err
