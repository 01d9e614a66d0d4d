"""What a release gate reports: whether it passed, why not, and its tests."""

import numpy as np
import pandas as pd

from riskrun.analysis.gate import ALL, Gate
from riskrun.analysis.intervals import level
from riskrun.reports.tables import TextTable
from riskrun.reports.wording import Units


def hardest_first(gate: Gate) -> pd.DataFrame:
    """The tests, with those that failed first. Of those, a clear excess precedes a wide bound."""
    tests = gate.tests
    order = tests.assign(within=~(tests["difference"] > tests["margin"]))
    order["room"] = tests["margin"] - tests["upper"]
    return tests.loc[order.sort_values(["passed", "within", "room"], kind="stable").index]


def _numbers(test: pd.Series, units: Units) -> list[str]:
    """A test's difference, upper bound and margin."""
    numbers = test[["difference", "upper", "margin"]].astype(float)
    write = units.writer(test["risk"], numbers, 3)
    return [write(number) if np.isfinite(number) else "none" for number in numbers]


def gate_answer(gate: Gate, units: Units) -> str:
    """The verdict, and the test that decides it."""
    tests, test = gate.tests, hardest_first(gate).iloc[0]
    difference, upper, margin = _numbers(test, units)
    where = "" if test["group"] == ALL else f" in the group {test['group']!r}"
    what = f"{units.name(test['risk'])}{where}"
    found = f"difference in {what} is {difference}, and at most {upper}; the margin is {margin}."
    if gate.passed:
        is_approximate = (tests["method"] == "bootstrap").any()
        opening = "Approximately, aiming at" if is_approximate else "With"
        the = f"In the closest of {len(tests):,} tests, the" if len(tests) > 1 else "The"
        tried = f" That does not allow for the {gate.candidates:,} models tried on these examples."
        return (
            f"Passed. {opening} {level(gate.delta)} confidence, {gate.model} is no worse than "
            f"{gate.baseline} by more than the margin. {the} {found}"
            + (tried if is_approximate and gate.candidates > 1 else "")
        )
    count = f", in {(~tests['passed']).sum():,} of {len(tests):,} tests" * (len(tests) > 1)
    text = f"Failed. {gate.model} is not shown to be within the margin of {gate.baseline}{count}."
    if test["reason"]:
        return f"{text} The difference in {what} has no bound, because {test['reason']}."
    advice = " More examples may show it." * bool(test["difference"] < test["margin"])
    if advice and gate.candidates > 1 and test["method"] != "bootstrap":
        advice += f" So may new ones, as {gate.candidates:,} models were tried on these."
    if not tests["margin"].any() and not test["difference"] > 0:
        advice += " Without margin=, only a model that is clearly better passes."
    return f"{text} The {found}{advice}"


def gate_table(gate: Gate, units: Units, max_rows: int) -> TextTable:
    """The ``max_rows`` hardest tests. A lone test needs no table."""
    shown = hardest_first(gate)[: max_rows if len(gate.tests) > 1 else 0].sort_index()
    rows = []
    for _, test in shown.iterrows():
        names = units.name(test["risk"]), test["group"], f"{test['examples']:,}"
        rows.append([*names, *_numbers(test, units), "passed" if test["passed"] else "failed"])
    header = ["risk", "group", "examples", "difference", "upper", "margin", ""]
    notes = [f"No bound: {reason}." for reason in shown["reason"].unique() if reason]
    if hidden := len(gate.tests) - len(shown):
        notes.append(f"verdict.json has {hidden:,} more tests.")
    title = f"The gate: {gate.model} minus {gate.baseline}"
    return TextTable(title, header, rows, notes=notes, left=(0, 1, 6))
