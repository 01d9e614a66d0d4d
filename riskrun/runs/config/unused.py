# SHIM
# ruff: noqa
from riskrun.runs.configuration import _STEPS, _UNUSED, unused_keys, without_unused, used_settings
