# SHIM
# ruff: noqa
from riskrun.options import Hardware, Output, RiskList, WhichModel
