# SHIM
# ruff: noqa
from riskrun.data.tables.cells import clean, text_array, as_cell, as_column
