# SHIM
# ruff: noqa
from riskrun.evaluation.summaries import pool_folds
from riskrun.evaluation.summaries import PooledFolds as PooledRun
