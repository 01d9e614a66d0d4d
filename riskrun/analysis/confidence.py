# SHIM
# ruff: noqa
from riskrun.analysis.classifiers import (
    OVER,
    UNDER,
    COLUMNS,
    BINS,
    IN_BIN,
    _right,
    with_confidence,
    _margin,
    confidence_table,
    reliability,
)
