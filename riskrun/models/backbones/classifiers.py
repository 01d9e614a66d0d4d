# SHIM
# ruff: noqa
from riskrun.models.backbones import (
    TimmFolderLoader as TimmFolder,
    ZooLoader as ZooOrigin,
    without_head,
)
