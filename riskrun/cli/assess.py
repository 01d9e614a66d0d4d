# SHIM
# ruff: noqa
from riskrun.jobs.compose import compose_keys as compose_file_keys
