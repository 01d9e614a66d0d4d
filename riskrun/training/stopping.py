# SHIM
# ruff: noqa
from riskrun.training.trainer import Callback, Rows, _is_true, Stopping, why_stopped
