# SHIM
# ruff: noqa
from riskrun.training.metrics import (
    WORST_GROUP,
    ACCURACIES,
    as_cost,
    Measures,
    accuracy,
    worst_group_accuracy,
    Measurer,
    measure,
)
