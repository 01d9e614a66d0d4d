# SHIM
# ruff: noqa
from riskrun.training.criterion import Criterion, effective_rows as carriers
from riskrun.models.scaling import median, typical_error as typical
