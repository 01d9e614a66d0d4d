# SHIM
# ruff: noqa
from riskrun.bounds.bands import risk_range, certified_intervals
