# SHIM
# ruff: noqa
from riskrun.evaluation.classes import as_number, as_positions, check_covered, respell, sorted_classes as in_order, stated_classes
