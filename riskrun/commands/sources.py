# SHIM
# ruff: noqa
from riskrun.evaluation.sources import to_loss_table as gather, losses_table, take_predictions, is_model
