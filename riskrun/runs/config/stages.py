# SHIM
# ruff: noqa
from riskrun.runs.parts import STAGES
from riskrun.runs.parts import stages_of
from riskrun.runs.parts import head_of
from riskrun.runs.parts import ending_with
