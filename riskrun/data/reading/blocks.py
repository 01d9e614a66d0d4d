# SHIM
# ruff: noqa
from riskrun.data.tables.rows import EXACT_FLOATS as EXACTLY
