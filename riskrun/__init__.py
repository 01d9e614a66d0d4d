"""Train and assess models under any risk of their loss distribution."""

from typing import TYPE_CHECKING

from riskrun.lazy import lazy_exports

if TYPE_CHECKING:
    from riskrun.commands.assess import assess, assess_models, assess_runs
    from riskrun.commands.calibrate import calibrate
    from riskrun.commands.complexity import complexity
    from riskrun.commands.control import control
    from riskrun.commands.explain import explain
    from riskrun.commands.export import export
    from riskrun.commands.monitor import monitor
    from riskrun.commands.predict import load, predict
    from riskrun.commands.report import report
    from riskrun.commands.train import train
    from riskrun.runs.predictor import Predictor
else:
    __getattr__, __dir__ = lazy_exports(__name__)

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
    "export",
    "load",
    "monitor",
    "predict",
    "report",
    "train",
]
