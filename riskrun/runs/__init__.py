"""Folders of results. This is the only code that knows their paths and formats."""

from riskrun.runs.folder import FORMAT_VERSION, check_unused, new_output_dir
from riskrun.runs.run import RunFolder
from riskrun.runs.sweep import SweepFolder, find_runs, open_folder, open_run

__all__ = [
    "FORMAT_VERSION",
    "RunFolder",
    "SweepFolder",
    "check_unused",
    "find_runs",
    "new_output_dir",
    "open_folder",
    "open_run",
]
