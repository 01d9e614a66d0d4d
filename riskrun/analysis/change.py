# SHIM
# ruff: noqa
from riskrun.analysis.comparisons import (
    HIGHER,
    LOWER,
    CANNOT_TELL as UNSURE,
    COLUMNS,
    verdict,
    _pairs,
    _apart,
    compare_periods,
)
