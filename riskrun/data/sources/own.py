# SHIM
# ruff: noqa
from riskrun.data.arrays import (
    DatasetInputs,
    items_digest,
    infer_task,
    as_data,
    LABEL_NAMES,
    isolated_rng as own_randomness,
    as_examples as as_split,
    CustomSource as OwnSource,
    FoldedCustomSource as FoldedOwnSource,
)
