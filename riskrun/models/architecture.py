# SHIM
# ruff: noqa
from riskrun.models.architectures import Architecture
from riskrun.models.pipeline import main_output
