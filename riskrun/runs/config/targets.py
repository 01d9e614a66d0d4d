# SHIM
# ruff: noqa
from riskrun.runs.targets import Spec
from riskrun.runs.targets import has_target
from riskrun.runs.targets import add_import_paths
from riskrun.runs.targets import locate
from riskrun.runs.targets import parameters
from riskrun.runs.targets import instantiate
