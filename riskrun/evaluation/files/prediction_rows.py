# SHIM
# ruff: noqa
from riskrun.evaluation.files.reference import Reference as Beside, Reference
