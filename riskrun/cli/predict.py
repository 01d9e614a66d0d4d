"""``riskrun predict``."""

from riskrun import api
from riskrun.cli import console
from riskrun.cli.arguments import CommandLine
from riskrun.cli.compose import import_paths
from riskrun.cli.usage import COMMANDS
from riskrun.errors import InputError
from riskrun.jobs.compose import compose_keys
from riskrun.jobs.output import output_folder
from riskrun.options import check_keys
from riskrun.runs.config import targets


def run(arguments: CommandLine) -> None:
    folder, keys = arguments.one_folder("predict"), compose_keys(arguments)
    check_keys(keys, list(COMMANDS["predict"].keys))
    if not keys.get("input"):
        raise InputError("Set input= to a table, an image or a folder of images.")
    targets.add_import_paths(import_paths(arguments))
    with output_folder(keys.pop("output_dir", None), "predict") as path:
        frame = api.predict(folder, output_dir=path, **keys)
    console.frame(frame.iloc[:10, :8])
    console.say(f"\n{len(frame):,} predictions: {path / 'predictions.csv'}")
