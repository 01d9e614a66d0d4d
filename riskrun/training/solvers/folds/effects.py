# SHIM
# ruff: noqa
from riskrun.training.blend.trees import with_mean_targets
