# SHIM
# ruff: noqa
from riskrun.models.hugging_face import FineTuned
