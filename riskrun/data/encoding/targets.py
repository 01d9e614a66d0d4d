# SHIM
# ruff: noqa
from riskrun.data.tables.roles import describe_task, find_classes, read_targets
