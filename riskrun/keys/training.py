# SHIM
# ruff: noqa
from riskrun.training.settings import (
    AUTO_STEPS,
    AUTO_EPOCHS,
    Parts,
    Shortcuts,
    _checked_callback,
    Settings,
    LossKeys,
    PowerKeys,
    HuberKeys,
    PinballKeys,
    LOSS_KEYS,
    DecisionKeys,
)
