# SHIM
# ruff: noqa
from riskrun.reports.plots.comparisons import plot_foresight, plot_importance, plot_slices
