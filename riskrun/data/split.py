# SHIM
# ruff: noqa
from riskrun.data.inputs import Batch, named_parts, map_batch, digest, Inputs, TensorInputs, SeveralInputs
from riskrun.data.examples import SPLITS, FITTED, Examples as Split, SplitRecord, Data, fingerprint
from riskrun.data.task import Task
