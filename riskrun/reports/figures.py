# SHIM
# ruff: noqa
from riskrun.reports.run_plots import plot_run
from riskrun.reports.run_plots import prediction_contour as contour_arguments
