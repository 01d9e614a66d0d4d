# SHIM
# ruff: noqa
from riskrun.runs.parts import RunOrigin
from riskrun.runs.parts import backbone_run
from riskrun.runs.parts import origin_of
from riskrun.runs.parts import load_backbone
from riskrun.runs.parts import wanted_by
from riskrun.runs.parts import with_backbone
