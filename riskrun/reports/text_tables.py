# SHIM
# ruff: noqa
from riskrun.reports.tables import ABOUT_WARNED, EXPONENT, WARNED, TextTable, number_format
from riskrun.reports.wording import loss_label
