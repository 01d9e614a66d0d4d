# SHIM
# ruff: noqa
from riskrun.risks.custom import _device_wanted, call_anywhere
