# SHIM
# ruff: noqa
from riskrun.evaluation.loss_table import (
    are_disjoint as are_apart,
    pool_columns,
    pooled_warnings,
    with_pools,
)
