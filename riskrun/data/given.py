# SHIM
# ruff: noqa
from riskrun.data.tables.roles import SPLIT_WORDS, read_splits, warn_of_unused_split
