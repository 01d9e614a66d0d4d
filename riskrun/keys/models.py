# SHIM
# ruff: noqa
from riskrun.models.architectures import MODEL_KEYS
