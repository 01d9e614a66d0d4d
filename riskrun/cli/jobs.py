# SHIM
# ruff: noqa
from riskrun.jobs.sweep import run_job as run_in_environment
