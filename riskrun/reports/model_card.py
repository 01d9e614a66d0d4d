"""What goes with an exported model: its promise, and ``model_card.md``."""

from pathlib import Path
from typing import Any

import numpy as np

from riskrun.errors import amount, listing, percent
from riskrun.reports.tables import TextTable, escape_markdown
from riskrun.reports.wording import leading_risks, loss_label
from riskrun.runs.parts import head_of
from riskrun.runs.privacy import held_rows
from riskrun.runs.run import Run, Which
from riskrun.training.metrics import ACCURACIES

_MEANINGS = {
    "probability": "The probability of the predicted class",
    "lower": "The interval's lower end",
    "upper": "The interval's upper end",
    "set": "Whether each class is in the set, in the order of classes in schema.json",
    "abstain": "True where the prediction must not be used",
    "unfamiliar": "True for an unknown category, a far value, or a gap where training had none",
}
_FORMS = {
    "number": "A gap in a number is NaN.",
    "date": "A date is its seconds since 1970, or NaN. Read its clock as if that were UTC.",
    "offset": "If a date has an input for its offset, give its true Unix time instead.",
    "category": 'A gap in a category is "". Spell categories as schema.json lists them.',
    "image": "Images are RGB, upright, and of one size within a call.",
}
_USAGE = """## Use

```python
import json

import numpy as np
import onnxruntime  # 1.23 or later

session = onnxruntime.InferenceSession("model.onnx")
with open("schema.json", encoding="utf-8") as file:
    schema = json.load(file)


def as_input(values, entry):
    if entry["kind"] == "date" and np.asarray(values).dtype.kind not in "fi":  # not yet seconds
        values = (np.asarray(values, "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.array(values, entry["type"].replace("string", "object"), ndmin=1)


def predict(rows):  # a frame, or a dict with each input's values under its name
    inputs = {x["name"]: as_input(rows[x["name"]], x) for x in schema["inputs"]}
    return {x["name"]: y for x, y in zip(schema["outputs"], session.run(None, inputs))}
```
"""


def describe_promise(run: Run) -> dict[str, Any]:
    """The schema's ``promise``, and the ``conditions`` under which it holds."""
    if not run.has_rule():
        return {
            "promise": "None: the model has no rule. riskrun control adds one.",
            "conditions": [],
        }
    record, groups = run.record(), run.rule().rule.groups
    usual = "The promise is about new cases from the distribution of those that it was tested on."
    conditions = [
        *record.get("conditions", [usual]),
        "It is about many cases together, and not about any one, or about unfamiliar ones alone.",
        *(
            f"The values of {name} that it covers are {listing(x, 50)}."
            for name, x in groups.items()
        ),
    ]
    if (saved := run.config()["model"])["loss"] == "cost":
        costs, classes = saved.get("costs") or run.task.costs, listing(run.task.classes or [], 50)
        conditions.append(f"The costs are {costs}, by true and then predicted class: {classes}.")
    return {"promise": record["guarantee"], "conditions": conditions}


def model_card(schema: dict[str, Any], run: Run, which: Which) -> str:
    """The ``schema`` for a reader, with the run's warnings and its risks on the test split."""
    classes = f", as one of {listing(schema['classes'])}" if schema["classes"] else ""
    purpose = f"model.onnx predicts {schema['target'] or 'the target'}{classes}."
    held = held_rows(run)
    caution = [f"It {held}. Share it only as you would the data."] if held else []
    parts = [
        _section("# Model card", [purpose, *caution]),
        _section("## The promise", [schema["promise"], *schema["conditions"]]),
        _section("## Warnings from training", run.warnings()),
    ]
    forms = [
        text for kind, text in _FORMS.items() if any(x["kind"] == kind for x in schema["inputs"])
    ]
    inputs = [[*_declaration(entry), _values(entry)] for entry in schema["inputs"]]
    outputs = [[*_declaration(x), _meaning(x["column"], run)] for x in schema["outputs"]]
    tables = [
        TextTable("Inputs", ["name", "type", "in training"], inputs, notes=forms, left=range(3)),
        TextTable("Outputs", ["name", "type", "meaning"], outputs, left=range(3)),
    ]
    if run.has_metrics() and len(test := run.metrics_of(which).query("split == 'test'")):
        tables.append(_test_table(test.iloc[0].drop(["epoch", "split", "objective"]).dropna(), run))
    origin = _section("## Origin", [f"{_origin(run, schema['riskrun'])} {schema['check']}"])
    return "\n".join([*filter(None, parts), *(x.markdown() for x in tables), _USAGE, origin])


def _test_table(figures: Any, run: Run) -> TextTable:
    """The accuracies and the leading risks among ``figures``, a row of ``metrics.csv``."""
    record, names = run.record(), [name for name in figures.index if name not in ACCURACIES]
    rows = [[name, f"{figures[name]:.1%}"] for name in ACCURACIES if name in figures]
    for name in leading_risks(names, [record["objective"]], record["loss"] == "zero_one"):
        rows.append([f"{name} of the {loss_label(record['loss'])}", amount(figures[name])])
    return TextTable("On the test split, without a rule", ["figure", "value"], rows)


def _origin(run: Run, version: str) -> str:
    config, record = run.config(), run.record()
    head = head_of(config["model"])
    model = f"model={head.get('kind', 'custom')}"
    # Only the last part of a name is given, since it may be a folder on this machine.
    if "name" in head:
        model += f" ({Path(str(head['name'])).name})"
    if isinstance(backbone := config.get("backbone"), str):
        model += f" on the features of {Path(backbone).name}"
    return (
        f"It is {model}, trained under {record['objective']} of the {loss_label(record['loss'])}, "
        f"and exported by riskrun {version}."
    )


def _section(heading: str, paragraphs: list[str]) -> str:
    return "\n\n".join([heading, *map(escape_markdown, paragraphs)]) + "\n" if paragraphs else ""


def _declaration(entry: dict[str, Any]) -> list[str]:
    return [entry["name"], f"{entry['type']}, {' × '.join(map(str, entry['shape']))}"]


def _meaning(column: str, run: Run) -> str:
    if column.startswith("prediction"):
        if run.task.classes is None:
            return "The predicted value"
        if run.task.cut_off is not None:
            return "The class that the rule picks"
        return "The class of the least expected cost" if run.task.costs else "The likeliest class"
    others = "That class's probability" if column.startswith("probability_") else ""
    return _MEANINGS.get(column, others)


def _values(entry: dict[str, Any]) -> str:
    """What an input held in training."""
    if entry["kind"] == "array":
        return listing(entry.get("columns", []), 100)
    if entry["kind"] == "image":
        depth = (
            ", with {:g} as 0 and {:g} as 255".format(*entry["depth"]) if "depth" in entry else ""
        )
        return f"scaled and cut to {entry['size']} pixels a side, as the file does{depth}"
    if entry["kind"] == "offset":
        return f"the seconds by which the local clock of {entry['of']} is ahead of UTC"
    if entry["kind"] == "category":
        values = listing(entry["categories"], 10) or "no frequent category"
        if entry["rare"]:
            values += f"; {percent(entry['rare'])} of the rows had rare ones, which are unfamiliar"
    else:
        is_date = entry["kind"] == "date"
        low, high = (
            np.datetime64(int(x), "s").astype("M8[D]") if is_date else f"{x:,.7g}"
            for x in entry["range"]
        )
        values = f"about {low}" + (f" to {high}" if high != low else "")
    return values + ("; gaps" if entry["gaps"] else "")
