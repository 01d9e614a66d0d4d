# SHIM
# ruff: noqa
from riskrun.models.text import TextFeatures, width_with_text
