"""``riskrun report``."""

from riskrun.cli import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.compose import compose_keys
from riskrun.commands.report import Report, report
from riskrun.errors import InputError
from riskrun.options import check_keys
from riskrun.progress import log


def show_report(result: Report) -> None:
    console.answers(result.answers)
    for table in result.tables[:1]:
        console.titled(table)
    console.say(f"\nReport: {result.path / 'report.html'}")


def run(arguments: Arguments) -> None:
    keys = compose_keys(arguments)
    check_keys(keys, ["tune", "risks", "output_dir"])
    if not arguments.folders:
        raise InputError("riskrun report takes one or more folders of runs or sweeps.")
    show_report(result := report(arguments.folders, **keys))
    for other in (other for other in result.runs if other.status not in ("done", "unreadable")):
        log.warning("%s: %s. %s", other.name, other.status, other.error)
