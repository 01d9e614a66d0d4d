# SHIM
# ruff: noqa
from riskrun.bounds.certifier import (
    UpperBound,
    MOST_EXAMPLES,
    independent_size,
    design_effect as inflation,
)
