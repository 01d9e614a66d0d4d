# SHIM
# ruff: noqa
from riskrun.data.tables.labels import has_code_name
