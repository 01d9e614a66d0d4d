# SHIM
# ruff: noqa
from riskrun.runs.parts import (
    PARTS,
    FROM_PYTHON,
    GIVEN,
    KINDS,
    as_spec,
    options_of,
    describe,
    keys_of,
    make_loss,
    _check_size,
    reads_raw_text,
    with_features,
    make_model,
    own_source,
    load_own,
)
