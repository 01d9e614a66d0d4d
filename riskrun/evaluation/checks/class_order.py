# SHIM
# ruff: noqa
from riskrun.evaluation.checks.classifiers import check_output_order
