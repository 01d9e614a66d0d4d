# SHIM
# ruff: noqa
from riskrun.training.boosting import BoostingSolver as Booster
