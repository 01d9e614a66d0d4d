# SHIM
# ruff: noqa
from riskrun.training.exact.solver import ExactSolver as Exact
