# SHIM
# ruff: noqa
from riskrun.analysis.classifiers import _classes, positive_of, among, error_rates
