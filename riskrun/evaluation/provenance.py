# SHIM
# ruff: noqa
from riskrun.evaluation.files.reference import note_provenance
