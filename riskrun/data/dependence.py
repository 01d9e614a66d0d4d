# SHIM
# ruff: noqa
from riskrun.data.source import Dependence
