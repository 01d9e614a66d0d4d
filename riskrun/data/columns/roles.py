# SHIM
# ruff: noqa
from riskrun.data.tables.roles import MAX_GROUPS, NO_GROUP, ORDER, is_order, read_clusters, read_groups, read_times, read_weights
