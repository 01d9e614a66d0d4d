# SHIM
# ruff: noqa
from riskrun.training.trainer import Best, History, Identity, Checkpoint
