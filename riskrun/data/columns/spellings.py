# SHIM
# ruff: noqa
from riskrun.data.tables.cells import is_padded, label_numbers
