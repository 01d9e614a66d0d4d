# SHIM
# ruff: noqa
from riskrun.evaluation.files.finding import as_columns
