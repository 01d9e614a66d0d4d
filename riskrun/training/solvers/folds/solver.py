# SHIM
# ruff: noqa
from riskrun.training.blend.solver import BlendSolver as Blender
