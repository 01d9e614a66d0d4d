"""``riskrun explain``."""

from riskrun import api
from riskrun.cli import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.assess import compose_file_keys
from riskrun.cli.compose import import_paths, own_objectives
from riskrun.cli.output import output_folder
from riskrun.reports.explanation_text import slice_table
from riskrun.runs.config import targets
from riskrun.runs.config.objectives import make_risk, with_own_risks
from riskrun.runs.config.parts import as_spec, make_loss


def _show_slices(result: api.Explanation) -> None:
    """A slice's words are too long for a column, so they stand above the table, by number."""
    table = slice_table(result)
    console.say(f"\n{table.title}")
    for number, row in enumerate(table.rows, 1):
        console.say(console.wrapped(row[0], f"  {number}. "))
    rows = [[str(number), *row[1:]] for number, row in enumerate(table.rows, 1)]
    console.table(table.header, rows, table.left)
    for note in table.notes:
        console.paragraph(note)


def run(arguments: Arguments) -> None:
    keys = compose_file_keys(arguments)
    targets.add_import_paths(import_paths(arguments))
    if "risk" in keys:
        (spec,) = with_own_risks([keys["risk"]], own_objectives(arguments))
        keys["risk"] = make_risk(spec, "risk")
    if "loss" in keys:
        keys["loss"] = make_loss(as_spec(keys["loss"]))
    with output_folder(keys.pop("output_dir", None), "explain") as path:
        result = api.explain(arguments.folders or None, output_dir=path, **keys)
    if len(result.slices):
        _show_slices(result)
    console.paragraph(" ".join(result.notes))
    console.say()
    width = max(map(len, result.answers))
    for topic, text in result.answers.items():
        console.say(console.wrapped(text, f"{topic:<{width}}  "))
    console.say(f"\nResults: {path}")
