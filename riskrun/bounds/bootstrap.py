# SHIM
# ruff: noqa
from riskrun.bounds.approximate import MAX_RESAMPLES, resamples_needed, widening
