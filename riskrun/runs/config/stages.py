# SHIM
# ruff: noqa
from riskrun.runs.parts import STAGES, stages_of, head_of, ending_with
