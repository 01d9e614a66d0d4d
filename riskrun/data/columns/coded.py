# SHIM
# ruff: noqa
from riskrun.data.tables.cells import Factorized as Coded
