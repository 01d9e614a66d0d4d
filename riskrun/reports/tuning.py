# SHIM
# ruff: noqa
from riskrun.evaluation.summaries import WIDEN, tune_runs
