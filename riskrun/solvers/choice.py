"""Which solver fits a problem."""

from riskrun.risks import require_gradient, require_groups
from riskrun.solvers.stepper import Stepper
from riskrun.training.solver import Problem, Solver


def choose_solver(problem: Problem) -> Solver:
    require_gradient(problem.objective)
    require_groups([problem.objective], problem.splits["train"].groups)
    return Stepper(problem)
