# SHIM
# ruff: noqa
from riskrun.training.metrics import without_inputs
from riskrun.training.metrics import best_constant
from riskrun.training.metrics import baseline_rows
