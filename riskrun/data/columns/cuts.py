# SHIM
# ruff: noqa
from riskrun.data.tables.roles import edge_text as as_text, round_quantiles
