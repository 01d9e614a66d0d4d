# SHIM
# ruff: noqa
from riskrun.data.images.source import Listing, _warn_if_alike, ImageSource
