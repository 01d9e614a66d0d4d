# SHIM
# ruff: noqa
from riskrun.runs.run import SeenExamples as Fitted
