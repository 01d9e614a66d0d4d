# SHIM
# ruff: noqa
from riskrun.evaluation.files.loss_columns import check_are_models as are_models
