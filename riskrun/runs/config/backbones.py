# SHIM
# ruff: noqa
from riskrun.runs.parts import (
    _WHOLE_NETWORKS,
    RunOrigin,
    backbone_run,
    _is_timm_folder,
    origin_of,
    load_backbone,
    wanted_by,
    with_backbone,
)
