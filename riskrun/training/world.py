# SHIM
# ruff: noqa
from riskrun.training.devices import T, local_rank, _talking, World, joined
