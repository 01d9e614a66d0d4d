"""``riskrun control``."""

from riskrun import api
from riskrun.analysis.control.promise import MISS
from riskrun.cli import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.assess import compose_file_keys
from riskrun.cli.compose import import_paths, own_objectives
from riskrun.cli.output import output_folder
from riskrun.reports.control_page import answers, control_table
from riskrun.runs.config import targets
from riskrun.runs.config.objectives import make_risk, with_own_risks
from riskrun.runs.config.parts import as_spec, make_loss

SHOWN_GROUPS = 12


def run(arguments: Arguments) -> None:
    keys = compose_file_keys(arguments)
    folder = arguments.one_folder("control") if arguments.folders else None
    targets.add_import_paths(import_paths(arguments))
    if "risk" in keys:
        (spec,) = with_own_risks([keys["risk"]], own_objectives(arguments))
        keys["risk"] = make_risk(spec, "risk")
    if "loss" in keys:
        spec = as_spec(keys["loss"])
        keys["loss"] = MISS if spec == {"kind": MISS} else make_loss(spec)
    with output_folder(keys.pop("output_dir", None), "control") as path:
        result = api.control(folder, output_dir=path, **keys)
    console.answers(answers(result.statement, result.notes))
    console.titled(control_table(result.table, SHOWN_GROUPS, result.is_rate))
    console.say(f"\nResults: {path}")
