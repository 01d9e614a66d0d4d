# SHIM
# ruff: noqa
from riskrun.reports.tables import TextTable
from riskrun.analysis.sweep import summary_table as summary
from riskrun.reports.study import risk_tables
