# SHIM
# ruff: noqa
from riskrun.runs.configuration import (
    SHORTCUTS,
    TOP_LEVEL,
    DataCache,
    _but_for_fold,
    _load,
    _fold_shortcuts,
    inherited,
    RunConfig,
    _checked,
)
