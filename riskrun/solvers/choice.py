"""Which solver fits a problem."""

from riskrun.solvers.stepper import Stepper
from riskrun.training.solver import Problem, Solver


def choose_solver(problem: Problem) -> Solver:
    return Stepper(problem)
