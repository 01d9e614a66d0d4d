# SHIM
# ruff: noqa
from riskrun.bounds.approximate import influences, difference_margins as margins_of
