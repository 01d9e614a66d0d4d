# SHIM
# ruff: noqa
from riskrun.runs.targets import (
    Spec,
    _SPECIAL,
    _CONVERSIONS,
    has_target,
    add_import_paths,
    locate,
    arguments,
    _is_special,
    _argument,
    _value,
    parameters,
    instantiate,
    function_or_product,
)
