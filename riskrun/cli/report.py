# SHIM
# ruff: noqa
from riskrun.reports.sweep import show_sweep_report as show_report
