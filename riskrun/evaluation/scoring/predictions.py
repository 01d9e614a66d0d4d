# SHIM
# ruff: noqa
from riskrun.evaluation.predictions import AnyLoss, is_auto
from riskrun.evaluation.files.predictions import PredictionSet as Predictions
