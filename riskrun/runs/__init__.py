"""The folders of runs and sweeps. This is the only code that knows their files and formats."""

from riskrun.runs.folder import check_unused, new_output_dir  # noqa: F401  # SHIM
from riskrun.runs.migration import FORMAT_VERSION  # noqa: F401  # SHIM
from riskrun.runs.run import Run as RunFolder  # noqa: F401  # SHIM
from riskrun.runs.sweep import SweepFolder, find_runs, open_folder, open_run  # noqa: F401  # SHIM
