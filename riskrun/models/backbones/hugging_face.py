# SHIM
# ruff: noqa
from riskrun.models.backbones import HubLoader as HuggingFace
