# SHIM
# ruff: noqa
from riskrun.data.tables.unpacking import MAX_ROWS
