# SHIM
# ruff: noqa
from riskrun.evaluation.files.prediction_columns import (
    PredictionTable as Sheet,
    find_prediction_columns as lay_out,
)
