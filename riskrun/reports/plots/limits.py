# SHIM
# ruff: noqa
from riskrun.reports.plots.comparisons import plot_limits
