# SHIM
# ruff: noqa
from riskrun.commands.assess import assess_runs
