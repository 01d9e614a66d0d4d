# SHIM
# ruff: noqa
from riskrun.training.metrics import without_inputs, _losses, best_constant, baseline_rows
