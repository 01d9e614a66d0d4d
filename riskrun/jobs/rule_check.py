# SHIM
# ruff: noqa
from riskrun.analysis.control.certify import check_rule
from riskrun.analysis.control.external import read_later_predictions
