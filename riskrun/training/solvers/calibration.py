# SHIM
# ruff: noqa
from riskrun.training.calibration import (
    NO_VAL,
    BENT,
    SHARPENED,
    SHIFTED,
    one_example,
    _fit_line,
    fit_calibration,
    Calibrator,
)
