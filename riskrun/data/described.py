# SHIM
# ruff: noqa
from riskrun.data.metadata import KEPT_CELLS, WIDEST_ARRAY, TableRows as Part, Metadata, is_kept
