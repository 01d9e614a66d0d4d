# SHIM
# ruff: noqa
from riskrun.training.metrics import WORST_GROUP
from riskrun.training.metrics import ACCURACIES
from riskrun.training.metrics import as_cost
from riskrun.training.metrics import Measures
from riskrun.training.metrics import accuracy
from riskrun.training.metrics import measure
