# SHIM
# ruff: noqa
from riskrun.runs.lineage import (
    parent_run as forerunner,
    overlap,
    seen_by_backbone,
    dataset_record,
    save_seen_examples as remember,
)
