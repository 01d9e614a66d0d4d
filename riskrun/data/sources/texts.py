# SHIM
# ruff: noqa
from riskrun.data.corpus import Texts
