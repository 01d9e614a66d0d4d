# SHIM
# ruff: noqa
from riskrun.training.settings import SearchKeys
from riskrun.training.settings import full_key
