# SHIM
# ruff: noqa
from riskrun.analysis.comparisons import (
    BETTER,
    CANNOT_TELL,
    verdicts,
    _examples_needed,
    compare,
    shortlist,
)
