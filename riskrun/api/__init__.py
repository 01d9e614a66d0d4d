"""Training, assessment, prediction and reports as plain functions. The commands call these."""

from riskrun.api.assessing import Assessment, assess, complexity
from riskrun.api.calibrating import calibrate
from riskrun.api.controlling import ControlResult, control
from riskrun.api.explaining import Explanation, explain
from riskrun.api.predicting import load, predict
from riskrun.api.pretrained import assess_models
from riskrun.api.reporting import report
from riskrun.api.trained import assess_runs
from riskrun.api.training import TrainResult, train
from riskrun.prediction.predictor import Predictor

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
