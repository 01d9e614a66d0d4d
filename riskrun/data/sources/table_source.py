# SHIM
# ruff: noqa
from riskrun.data.tables.source import TableSource
