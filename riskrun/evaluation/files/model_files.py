# SHIM
# ruff: noqa
from riskrun.evaluation.files.finding import read_file
