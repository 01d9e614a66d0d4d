# SHIM
# ruff: noqa
from riskrun.runs.parts import (
    _RESERVED,
    _built_in,
    make_risk,
    describe_risk,
    find_risk,
    with_own_risks,
    _is_reserved,
    own_risks_of,
)
