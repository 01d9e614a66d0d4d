# SHIM
# ruff: noqa
from riskrun.evaluation.summaries import by_seed, by_setting
from riskrun.evaluation.summaries import read_summaries as collect
