# SHIM
# ruff: noqa
from riskrun.commands.assess import assess_models
from riskrun.evaluation.pretrained import Lineup, losses_on_images as run_models
