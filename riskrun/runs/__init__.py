"""The folders of runs and sweeps. This is the only code that knows their files and formats."""

from riskrun.runs.run import Run as RunFolder  # noqa: F401  # SHIM
from riskrun.runs.sweep import SweepFolder  # noqa: F401  # SHIM
