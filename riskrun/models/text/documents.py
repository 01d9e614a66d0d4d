# SHIM
# ruff: noqa
from riskrun.models.text import DocumentInputs, Documents
