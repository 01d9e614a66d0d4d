"""What the trainer asks of a way to fit a model, and which way fits which model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from riskrun.data.examples import Examples
from riskrun.errors import InputError
from riskrun.models.blend import Blend
from riskrun.models.forest import BoostedTrees
from riskrun.models.pipeline import Calibration, OutputStage, Pipeline
from riskrun.risks import Risk, require_gradient, require_groups
from riskrun.training.caches import SharedFolder
from riskrun.training.devices import World
from riskrun.training.learnt import Learnt
from riskrun.training.own import Factory
from riskrun.training.ramp import ramps
from riskrun.training.runner import AfterChunk, Evaluation, ModelRunner
from riskrun.training.settings import Modifiers, Settings


@dataclass
class Problem:
    """What is to be fitted. The splits are on the runner's device. A solver fits on ``train``.

    If the run's model has a features stage, ``runner`` has the rest of it, the splits' inputs are
    the features, and ``whole`` runs all of it.
    """

    runner: ModelRunner
    splits: dict[str, Examples]
    objective: Risk
    settings: Settings
    world: World
    whole: ModelRunner | None = None
    #: A cache shared with the sweep's jobs that differ from this one only in their objective.
    shared: SharedFolder | None = None
    #: What the steps change of the runner's loss, which is then the cross-entropy.
    modifiers: Modifiers | None = None
    #: What makes each of ``settings.own_parts``.
    factories: dict[str, Factory] = field(default_factory=dict)
    learnt: Learnt = field(default_factory=Learnt)
    #: For the calibration of a blend without a ``val`` split: its outputs for the training rows,
    #: from members that were fitted without them.
    out_of_fold: Tensor | None = None


class Solver(ABC):
    """Improves the runner's model an epoch at a time, and can save its state.

    An epoch is the solver's unit of work between two evaluations: a pass over the data, some
    boosting rounds, a member of a blend. Making a solver checks that it suits the problem.
    """

    #: The epochs that it takes. One that ends early lowers this, and saves it with its state.
    epochs: int
    #: Its progress so far, out of ``total``, counted in ``unit``. :meth:`advance` increases it
    #: before each yield.
    step = 0
    total: int
    unit = "steps"
    #: Whether its steps are gradient steps, after each of which it calls :attr:`after_step`.
    takes_steps = False
    #: Whether the fit, or its own log, depends on the figures of the earlier epochs.
    reads_figures = False
    #: What to try if training diverges.
    if_unstable = "Try a lower lr."
    #: The split that it fits on.
    fits_on = "train"
    #: Whether epoch 0 is a finished model, which it only adjusts.
    adjusts = False
    #: Whether an epoch is worth a checkpoint, however long that takes to write.
    saves_every_epoch = False
    #: What the progress lines call an epoch.
    epoch_name = "epoch"

    def __init__(self, problem: Problem) -> None:
        self.problem, self.runner, self.settings = problem, problem.runner, problem.settings
        self.split, self.world = problem.splits["train"], problem.world
        #: Called on every worker after a gradient step, with its batch's indices and plain losses.
        self.after_step: list[Callable[[Tensor, Tensor], None]] = []

    @abstractmethod
    def advance(self, epoch: int) -> Iterator[None]:
        """Do what remains of this epoch, counted from 1. It may be saved at any yield."""

    def state_dict(self) -> dict[str, Any]:
        """All that it needs to continue, the model included, in types that ``torch.load`` takes."""
        return {"step": self.step, "model": self.runner.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what :meth:`state_dict` returned."""
        self.step = state["step"]
        self.runner.model.load_state_dict(state["model"])

    def epochs_begun(self, state: dict[str, Any]) -> int:
        """How many epochs a saved state has begun, or 0 if that never exceeds those evaluated."""
        return 0

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        """The current model's evaluation on the split of this name."""
        return self.runner.evaluate(self.problem.splits[name], self.world, after_chunk)

    def score_outputs(self, name: str, outputs: Tensor) -> Evaluation:
        """The evaluation on a split, from the model's raw ``outputs`` for all of it."""
        predictions = self.runner.task.predictions(outputs.to(self.runner.device))
        return self.runner.score(predictions, self.problem.splits[name].targets)

    def is_finite(self) -> bool:
        """Whether every training loss so far was finite."""
        return True

    def note_objective(self, value: float) -> None:  # noqa: B027
        """Told after each evaluation: the objective on ``val``, or without that, on ``train``."""

    def rate(self) -> float | None:
        """The learning rate of the latest step, if it takes steps and has taken one."""
        return None

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        """The solver's own rows for the epoch just ended, by the name of their log."""
        return {}

    def facts(self) -> dict[str, Any]:
        """What ``run.json`` should say of the finished fit."""
        return {}

    def out_of_fold(self) -> Tensor | None:
        """Outputs for the training rows from models fitted without them, if it has any."""
        return None

    def members(self, evaluated: list[Risk]) -> list[dict[str, Any]]:
        """The rows of ``members.csv``, if the model is made of others."""
        return []

    def remarks(self) -> list[str]:
        """Sentences about the finished fit, which ``riskrun train`` prints last."""
        return []


def choose_solver(problem: Problem) -> Solver:
    """The solver for the last stage of the problem's model.

    The solvers are imported here, because each imports this module, and some take long to load.
    """
    require_gradient(problem.objective)
    require_groups([problem.objective], problem.splits["train"].groups)
    stage = Pipeline.of(problem.runner.model).last
    if isinstance(stage, OutputStage | Blend | BoostedTrees):
        learns = bool(problem.learnt) and not isinstance(stage, OutputStage)  # which keeps them
        _refuse_changes_to_steps(problem, learns, "trees, blends and calibrations take none")
    elif problem.settings.optimizer == "exact":
        _refuse_changes_to_steps(problem, bool(problem.learnt), "optimizer=exact takes none")
    elif problem.settings.schedule == "theory":
        _refuse_changes_to_steps(problem, False, "the bound of schedule=theory would then not hold")
    if isinstance(stage, Calibration):
        from riskrun.training.calibration import Calibrator

        return Calibrator(problem, stage)
    if isinstance(stage, OutputStage):
        raise InputError(f"A {stage.kind} run cannot be trained or resumed. Run its command again.")
    if problem.settings.optimizer == "exact":
        from riskrun.training.exact.solver import ExactSolver

        return ExactSolver(problem)
    if isinstance(stage, Blend):
        from riskrun.training.blend.solver import BlendSolver

        return BlendSolver(problem, stage)
    if isinstance(stage, BoostedTrees):
        from riskrun.training.boosting import BoostingSolver

        return BoostingSolver(problem, stage)
    from riskrun.training.descent import GradientDescent

    return GradientDescent(problem)


def _refuse_changes_to_steps(problem: Problem, learns: bool, reason: str) -> None:
    """Refuse what needs gradient steps other than those on the objective of the plain loss.

    ``learns`` says that the loss or the objective has parameters to be trained.
    """
    settings = problem.settings
    keys = ["ramp"] if ramps(problem.objective, settings.ramp) else []
    keys += (problem.modifiers.given if problem.modifiers else []) + ["ema"] * bool(settings.ema)
    if keys:
        raise InputError(f"{keys[0]} changes the gradient steps, and {reason}. Set {keys[0]}=0.")
    for name in settings.own_parts:
        raise InputError(f"Your own {name} is for gradient steps, and {reason}. Leave it out.")
    if learns:
        raise InputError(
            f"Gradient steps train the parameters of your loss or objective, and {reason}. Freeze "
            "them with requires_grad_(False)."
        )
