# SHIM
# ruff: noqa
from riskrun.data.tables.unpacking import peek, read_all, unpacked
