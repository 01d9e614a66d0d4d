# SHIM
# ruff: noqa
from riskrun.data.tables.cells import Columns, ParsedColumn, TextColumn
