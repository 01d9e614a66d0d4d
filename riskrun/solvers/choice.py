"""Which solver fits a problem."""

from riskrun.models.blend import Blend
from riskrun.models.calibration import Calibrated
from riskrun.models.tabular import Boosted
from riskrun.risks import require_gradient, require_groups
from riskrun.solvers.calibration import Calibrator
from riskrun.solvers.folds.solver import Blender
from riskrun.solvers.stepper import Stepper
from riskrun.solvers.trees import Booster
from riskrun.training.solver import Problem, Solver


def choose_solver(problem: Problem) -> Solver:
    require_gradient(problem.objective)
    require_groups([problem.objective], problem.splits["train"].groups)
    model = problem.runner.model
    if isinstance(model, Calibrated):
        return Calibrator(problem, model)
    if problem.settings.optimizer == "exact":
        from riskrun.solvers.exact.solver import Exact  # scipy.optimize is slow to import

        return Exact(problem)
    if isinstance(model, Blend):
        return Blender(problem, model)
    if isinstance(model, Boosted):
        return Booster(problem, model)
    return Stepper(problem)
