"""A run keeps the rules that its table was read by."""

import pytest
from support import houses

import riskrun
from riskrun.data import TableSource
from riskrun.runs import RunFolder


@pytest.mark.parametrize("rules", [1, 2, 3])
def test_python_resumes_a_run_by_the_runs_own_rules(rules):
    houses().to_csv("t.csv", index=False)
    keys = {"risks": [], "plots": False, "schedule": "constant", "output_dir": "r"}
    riskrun.train(
        "linear", TableSource(path="t.csv", target="price", rules=rules), epochs=1, **keys
    )
    source = TableSource(path="t.csv", target="price")
    result = riskrun.train("linear", source, epochs=2, resume=True, **keys)
    assert result.metrics["epoch"].max() == 2
    assert RunFolder(result.path).config()["dataset"]["rules"] == rules
