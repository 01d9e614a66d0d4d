# SHIM
# ruff: noqa
from riskrun.evaluation.checks.pairing import Indexes
