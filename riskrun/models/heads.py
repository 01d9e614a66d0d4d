# SHIM
# ruff: noqa
from riskrun.models.zoo import fine_tuning_rate, head_parameters
