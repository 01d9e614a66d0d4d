# SHIM
# ruff: noqa
from riskrun.data.source import STRATIFIED, _too_few, _dealt, _by_cluster, _periods, cut_fold
