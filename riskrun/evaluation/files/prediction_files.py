# SHIM
# ruff: noqa
from riskrun.evaluation.files.predictions import PredictionFiles
from riskrun.evaluation.files.finding import table_of
