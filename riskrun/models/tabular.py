# SHIM
# ruff: noqa
from riskrun.models.forest import BoostedTrees as Boosted
