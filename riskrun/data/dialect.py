# SHIM
# ruff: noqa
from riskrun.data.tables.dialect import Dialect, name_key
