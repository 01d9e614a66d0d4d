# SHIM
# ruff: noqa
from riskrun.data.tables.dates import DAY, calendar
