# SHIM
# ruff: noqa
from riskrun.data.tables.unpacking import check_size, MAX_ROWS
