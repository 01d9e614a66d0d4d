"""Rules that are certified, applied and checked on CUDA, against the CPU."""

import pandas as pd
import pytest
import torch
from loan_cases import QUICK, loans

import riskrun

pytestmark = pytest.mark.cuda
DEVICES = ("cpu", "cuda")


def assert_agree(frames):
    pd.testing.assert_frame_equal(*frames, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "run, rule, loss",
    [
        ("amount", {"rule": "interval"}, {}),
        ("paid", {"rule": "threshold"}, {"loss": "cost", "costs": [[0, 1], [5, 0]]}),
    ],
    ids=["interval", "threshold"],
)
def test_a_runs_rule_is_made_on_one_device_and_used_on_the_other(trained, run, rule, loss):
    new, keys = loans(200, 1), {"limit": 0.1, "plots": False, **rule}
    made = [riskrun.control(trained / run, device=d, output_dir=d, **keys) for d in DEVICES]
    assert_agree(result.table for result in made)
    crossed = list(zip(DEVICES, reversed(DEVICES), strict=True))
    assert_agree(riskrun.predict(own, new, device=other) for own, other in crossed)
    checks = [riskrun.assess_runs("cuda", data=new, device=d, **loss, **QUICK) for d in DEVICES]
    assert_agree(check.control for check in checks)
    assert_agree(check.change for check in checks)


def test_a_module_and_its_examples_stay_on_the_gpu():
    torch.manual_seed(0)
    model, inputs, tables = torch.nn.Linear(2, 2), torch.randn(400, 2), []
    targets = model(inputs + 0.2 * torch.randn(400, 2)).argmax(1)
    for device in DEVICES:
        data = inputs.to(device), targets.to(device)
        result = riskrun.control(model.to(device), data, rule="abstain", limit=0.2, device=device)
        assert model.weight.device.type == device and len(result.predict(data[0])) == 400
        tables.append(result.table)
    assert_agree(tables)
