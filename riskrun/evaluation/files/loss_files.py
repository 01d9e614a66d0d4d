# SHIM
# ruff: noqa
from riskrun.evaluation.files.losses import LossFile
