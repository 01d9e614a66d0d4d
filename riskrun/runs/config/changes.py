# SHIM
# ruff: noqa
from riskrun.runs.configuration import (
    _DECLARED,
    _IMPLIED,
    FREE,
    INCIDENTAL,
    flatten,
    differing,
    fixed_settings,
    check_unchanged,
    merged,
)
