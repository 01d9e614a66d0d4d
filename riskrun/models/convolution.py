# SHIM
# ruff: noqa
from riskrun.models.networks import Conv3x3
