# SHIM
# ruff: noqa
from riskrun.models.pipeline import Calibration, MIN_SLOPE as LEAST_SLOPE
