# SHIM
# ruff: noqa
from riskrun.training.losses import RATES
from riskrun.training.losses import DECISION_LOSSES
from riskrun.training.losses import positive_class
from riskrun.training.losses import check_costs
from riskrun.training.losses import DecisionLoss
