# SHIM
# ruff: noqa
from riskrun.runs.configuration import dataset_defaults
