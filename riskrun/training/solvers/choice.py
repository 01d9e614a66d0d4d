"""Which solver fits a problem: the one for the last stage of its model."""

from riskrun.errors import InputError
from riskrun.models.blend import Blend
from riskrun.models.calibration import Calibration
from riskrun.models.pipeline import OutputStage, Pipeline
from riskrun.models.tabular import Boosted
from riskrun.risks import require_gradient, require_groups
from riskrun.training.calibration import Calibrator
from riskrun.training.descent import Stepper
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.folds.solver import Blender
from riskrun.training.solvers.trees import Booster


def choose_solver(problem: Problem) -> Solver:
    require_gradient(problem.objective)
    require_groups([problem.objective], problem.splits["train"].groups)
    stage = Pipeline.of(problem.runner.model).last
    if isinstance(stage, Calibration):
        return Calibrator(problem, stage)
    if isinstance(stage, OutputStage):
        raise InputError(f"A {stage.kind} run cannot be trained or resumed. Run its command again.")
    if problem.settings.optimizer == "exact":
        from riskrun.training.solvers.exact.solver import Exact  # scipy.optimize is slow to import

        return Exact(problem)
    if isinstance(stage, Blend):
        return Blender(problem, stage)
    if isinstance(stage, Boosted):
        return Booster(problem, stage)
    return Stepper(problem)
