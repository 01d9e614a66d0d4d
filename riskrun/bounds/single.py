# SHIM
# ruff: noqa
from riskrun.bounds.means import needs_no_bound
