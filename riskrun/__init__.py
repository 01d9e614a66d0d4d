"""Train and assess models under any risk of their loss distribution.

The functions below load on first use, so that ``import riskrun`` stays cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Predictor",
    "assess",
    "assess_models",
    "assess_runs",
    "calibrate",
    "complexity",
    "control",
    "explain",
    "load",
    "predict",
    "report",
    "train",
]

if TYPE_CHECKING:
    from riskrun.api import (
        Predictor,
        assess,
        assess_models,
        assess_runs,
        calibrate,
        complexity,
        control,
        explain,
        load,
        predict,
        report,
        train,
    )


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("riskrun.api"), name)
    raise AttributeError(f"module 'riskrun' has no attribute {name!r}")
