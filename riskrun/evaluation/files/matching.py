# SHIM
# ruff: noqa
from riskrun.evaluation.files.long_frame import (
    ROLE_KEYS as DESCRIBED_BY,
    DifferentExamples as OtherExamples,
    named_columns,
)
