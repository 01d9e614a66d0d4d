"""What goes with an exported model: its promise, and ``model_card.md``."""

from typing import Any

import numpy as np

from riskrun.errors import amount, listing
from riskrun.reports.tables import TextTable, escape_markdown
from riskrun.runs.parts import head_of
from riskrun.runs.run import Run, Which

_MEANINGS = {
    "prediction": "The predicted value or class",
    "probability": "The probability of the predicted class",
    "lower": "The interval's lower end",
    "upper": "The interval's upper end",
    "set": "Whether each class is in the set, in the order of classes in schema.json",
    "abstain": "True where the model gives no answer",
    "unfamiliar": "True for an unknown category, a far value, or a gap where training had none",
}
_FORMS = {
    "number": "A gap in a number or a date is NaN.",
    "date": "A date is its seconds since 1970, read from the local clock as if that were UTC.",
    "category": 'A gap in a category is "". Spell categories as schema.json lists them.',
    "image": "Images are RGB, upright, and of one size within a call.",
}
_USAGE = """## Use

```python
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
outputs = session.run(None, inputs)  # inputs is a dict of NumPy arrays, by the names above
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
    return {"promise": record["guarantee"], "conditions": conditions}


def model_card(schema: dict[str, Any], run: Run, which: Which) -> str:
    """The ``schema`` for a reader, with the run's warnings and its risks on the test split."""
    kind, record = head_of(run.config()["model"]).get("kind", "custom"), run.record()
    classes = f", as one of {listing(schema['classes'])}" if schema["classes"] else ""
    about = (
        f"model.onnx predicts {schema['target'] or 'the target'}{classes}. It is model={kind}, "
        f"trained under {record['objective']} of the loss {record['loss']}, and exported by "
        f"riskrun {schema['riskrun']}. {schema['check']}"
    )
    parts = [
        _section("# Model card", [about]),
        _section("## The promise", [schema["promise"], *schema["conditions"]]),
        _section("## Warnings from training", run.warnings()),
    ]
    forms = [
        text for kind, text in _FORMS.items() if any(x["kind"] == kind for x in schema["inputs"])
    ]
    inputs = [[*_declaration(entry), _values(entry)] for entry in schema["inputs"]]
    outputs = [[*_declaration(entry), _meaning(entry["column"])] for entry in schema["outputs"]]
    tables = [
        TextTable("Inputs", ["name", "type", "in training"], inputs, notes=forms, left=range(3)),
        TextTable("Outputs", ["name", "type", "meaning"], outputs, left=range(3)),
    ]
    if run.has_metrics() and len(test := run.metrics_of(which).query("split == 'test'")):
        figures = test.iloc[0].drop(["epoch", "split", "objective"]).dropna()
        rows = [[name, amount(value)] for name, value in figures.items()]
        tables.append(TextTable("On the test split, without a rule", ["figure", "value"], rows))
    return "\n".join([*filter(None, parts), *(table.markdown() for table in tables), _USAGE])


def _section(heading: str, paragraphs: list[str]) -> str:
    return "\n\n".join([heading, *map(escape_markdown, paragraphs)]) + "\n" if paragraphs else ""


def _declaration(entry: dict[str, Any]) -> list[str]:
    return [entry["name"], f"{entry['type']}, {' × '.join(map(str, entry['shape']))}"]


def _meaning(column: str) -> str:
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
    if entry["kind"] == "category":
        values = listing(entry["categories"], 10)
    else:
        is_date = entry["kind"] == "date"
        ends = (
            np.datetime64(int(x), "s").astype("M8[D]") if is_date else f"{x:g}"
            for x in entry["range"]
        )
        values = "about {} to {}".format(*ends)
    return values + ("; gaps" if entry["gaps"] else "")
