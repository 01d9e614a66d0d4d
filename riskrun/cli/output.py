# SHIM
# ruff: noqa
from riskrun.jobs.output import output_folder
