# SHIM
# ruff: noqa
from riskrun.runs.lineage import candidates_in_run, candidates_of_callback, candidates_on
