# SHIM
# ruff: noqa
from riskrun.evaluation.classes import MIN_PROBABILITY as FLOOR, ClassPredictions as Classified, resolve_classes as classify, ClassifierOutputs as Outputs
