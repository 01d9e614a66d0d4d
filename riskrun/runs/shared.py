# SHIM
# ruff: noqa
from riskrun.training.caches import SharedFolder
