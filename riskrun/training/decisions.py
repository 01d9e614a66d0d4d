# SHIM
# ruff: noqa
from riskrun.training.losses import (
    RATES,
    DECISION_LOSSES,
    positive_class,
    check_costs,
    Judge,
    DecisionLoss,
)
