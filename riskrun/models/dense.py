# SHIM
# ruff: noqa
from riskrun.models.networks import Affine, Perceptron
