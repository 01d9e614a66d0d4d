# SHIM
# ruff: noqa
from riskrun.models.networks import KeyedDropout
