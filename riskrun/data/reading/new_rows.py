# SHIM
# ruff: noqa
from riskrun.data.tables.reader import read_new_rows
