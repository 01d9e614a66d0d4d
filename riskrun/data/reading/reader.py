# SHIM
# ruff: noqa
from riskrun.data.tables.reader import SUFFIXES, read_table
from riskrun.data.tables.table import Table
from riskrun.data.tables.dialect import name_key
