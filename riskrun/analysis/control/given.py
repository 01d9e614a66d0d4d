# SHIM
# ruff: noqa
from riskrun.analysis.control.external import ExternalPredictor as GivenPredictor
