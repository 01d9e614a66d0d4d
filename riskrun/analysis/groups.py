# SHIM
# ruff: noqa
from riskrun.analysis.comparisons import MAX_CELLS, split_by_group, assess_groups, _has_weight
