# SHIM
# ruff: noqa
from riskrun.data.tables.formats import as_table
