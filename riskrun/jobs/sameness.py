# SHIM
# ruff: noqa
from riskrun.jobs.run import (
    _ADVICE,
    _labels,
    _with_items,
    labels_digest,
    whole_digest,
    agrees,
    changed_data,
    check_same_data,
    backbone_facts,
    check_same_backbone,
    _has_other_examples,
    check_against_folder,
    check_own_data,
)
