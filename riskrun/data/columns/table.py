# SHIM
# ruff: noqa
from riskrun.data.tables.table import Table
