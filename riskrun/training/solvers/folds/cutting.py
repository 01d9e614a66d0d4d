# SHIM
# ruff: noqa
from riskrun.training.blend.member import FOLD_ROWS
