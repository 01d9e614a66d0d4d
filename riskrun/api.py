"""Training, assessment, prediction and reports as plain functions. The commands call these."""

from riskrun.analysis.result import Assessment
from riskrun.commands.assess import assess, assess_models, assess_runs
from riskrun.commands.calibrate import calibrate
from riskrun.commands.complexity import complexity
from riskrun.commands.control import ControlResult, control
from riskrun.commands.explain import Explanation, explain
from riskrun.commands.predict import load, predict
from riskrun.commands.report import report
from riskrun.commands.train import train
from riskrun.jobs.results import TrainResult
from riskrun.runs.predictor import Predictor

__all__ = [
    "Assessment",
    "ControlResult",
    "Explanation",
    "Predictor",
    "TrainResult",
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
