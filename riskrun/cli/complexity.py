"""``riskrun complexity``."""

from riskrun import api
from riskrun.cli import console
from riskrun.cli.arguments import CommandLine
from riskrun.cli.assess import compose_file_keys, take_loss_file, take_risks
from riskrun.evaluation.files.loss_files import LossFile
from riskrun.jobs.output import output_folder
from riskrun.keys.assessment import ComplexitySettings
from riskrun.options import check_keys


def run(arguments: CommandLine) -> None:
    keys = compose_file_keys(arguments)
    check_keys(keys, [*LossFile.keys(), *ComplexitySettings.keys(), "risks", "output_dir"])
    risks, file = take_risks(keys, arguments), take_loss_file(keys)
    with output_folder(keys.pop("output_dir", None), "complexity") as path:
        result = api.complexity(file.read(), risks=risks, output_dir=path, **keys)
    for frame in (result.measures, result.bounds, result.risks):
        if len(frame):
            console.frame(frame)
    console.paragraph(result.statement)
    console.say(f"\nResults: {path}")
