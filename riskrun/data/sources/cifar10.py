# SHIM
# ruff: noqa
from riskrun.data.images.cifar10 import BATCHES, PREPROCESS, Cifar10, CLASSES
