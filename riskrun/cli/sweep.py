# SHIM
# ruff: noqa
from riskrun.jobs.sweep import finish_sweep
