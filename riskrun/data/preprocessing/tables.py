# SHIM
# ruff: noqa
from riskrun.data.tables.preprocessor import TablePreprocessor
