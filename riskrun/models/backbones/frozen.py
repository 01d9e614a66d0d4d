# SHIM
# ruff: noqa
from riskrun.models.backbones import Backbone, BackboneLoader as Origin, backbone_in, head_task
