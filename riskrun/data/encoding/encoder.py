# SHIM
# ruff: noqa
from riskrun.data.tables.encoder import Calendar, Categorical, CodedInputs, Encoder, Numeric
