# SHIM
# ruff: noqa
from riskrun.runs.configuration import _KEPT, check_calibration_keys, calibration_config
