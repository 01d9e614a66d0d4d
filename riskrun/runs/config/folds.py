# SHIM
# ruff: noqa
from riskrun.runs.targets import FOLD_KEYS, has_folds
