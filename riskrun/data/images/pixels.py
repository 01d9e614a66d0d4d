# SHIM
# ruff: noqa
from riskrun.data.images.inputs import augment, ImageInputs, StoredImages, StreamedImages
