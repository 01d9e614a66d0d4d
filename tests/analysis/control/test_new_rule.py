"""A rule is one class. Once it is defined, every command takes it."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loan_cases import QUICK, held_out, loans
from scipy import stats

import riskrun
from riskrun.models.rules import RULES, SAVED_RULES, Rule, describe_rules


@pytest.fixture
def ceiling():
    class Ceiling(Rule):
        """An upper bound that the target seldom exceeds."""

        name, takes, needs = "ceiling", "values", "values"
        most_conservative, least_conservative = math.inf, 0.0
        cost_name, cost_label = "margin", "margin"

        def scores(self, outputs, targets, model_losses):
            return targets - outputs.values

        def losses(self, scores, threshold):
            return 1.0 * (scores > threshold)

        def costs(self, outputs, threshold):
            return np.full(len(outputs.values), threshold)

        def columns(self, outputs, classes):
            return {"ceiling": outputs.values + self.threshold}

        def describe(self, outputs, classes):
            return f"The ceiling is {self.threshold:.3g} above the prediction."

    yield
    RULES.pop("ceiling", None)
    SAVED_RULES.pop("ceiling", None)


def test_a_new_rule_is_certified_saved_applied_and_checked(cli, refused, trained, ceiling):
    out = " ".join(
        cli("control rule=ceiling limit=0.1 output_dir=c", trained / "amount").out.split()
    )
    assert "the ceiling misses in at most 10% of the cases; its margin is" in out
    assert "above the prediction" in out and "data:image/png" in Path("c/report.html").read_text()
    assert pd.read_csv("c/limits.csv")["margin"].is_monotonic_decreasing

    test = held_out(trained / "amount")
    misses = (test["amount"] > riskrun.predict("c", test)["ceiling"]).sum()
    allowed = stats.binom.ppf(0.05, 2000, 0.1) - 1
    assert misses in (allowed - 1, allowed)  # a row that nearly ties is covered too

    later = loans(2000, 1)
    for shift, verdict in ((-3, "kept"), (3, "broken")):
        data = later.assign(amount=later["amount"] + shift)
        assert riskrun.assess_runs("c", data=data, **QUICK).control["verdict"][0] == verdict

    assert "rule=ceiling needs values" in refused(
        "control rule=ceiling limit=0.1", trained / "paid"
    )
    assert "Leave out loss" in refused("control c rule=ceiling limit=0.1 loss=absolute")
    del SAVED_RULES["ceiling"]
    assert "Import the module" in refused("predict c", f"input={trained}/t.csv")


def test_a_new_rule_takes_a_file_of_predictions(ceiling):
    frame = pd.DataFrame({"prediction": np.linspace(1, 9, 500)})
    frame["target"] = frame["prediction"] + np.random.default_rng(0).normal(size=500)
    riskrun.control(predictions=frame, rule="ceiling", limit=0.1, plots=False, output_dir="c")
    assert 0.9 < (frame["target"] <= riskrun.predict("c", frame)["ceiling"]).mean() < 0.95


def test_the_help_lists_the_rules(cli):
    assert describe_rules() in cli("control --help").out


def test_a_new_rule_is_listed(refused, ceiling):
    assert "ceiling    An upper bound that the target seldom exceeds." in describe_rules()
    message = refused("control predictions=p.csv rule=unheard_of limit=0.1")
    assert "abstain" in message and "ceiling" in message
