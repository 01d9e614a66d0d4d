# SHIM
# ruff: noqa
from riskrun.training.calibration import NO_VAL
from riskrun.training.calibration import SHIFTED
from riskrun.training.calibration import one_example
from riskrun.training.calibration import fit_calibration
from riskrun.training.calibration import Calibrator
