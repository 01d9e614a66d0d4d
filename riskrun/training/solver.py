"""What the trainer asks of a way to fit a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from riskrun.data.split import Split
from riskrun.risks import Risk
from riskrun.training.devices import World
from riskrun.training.runner import Evaluation, ModelRunner
from riskrun.training.settings import Settings

if TYPE_CHECKING:
    from riskrun.training.caches import SharedFolder


@dataclass
class Problem:
    """What is to be fitted. The splits are on the runner's device. A solver fits on ``train``.

    If the run's model has a features stage, ``runner`` has the rest of it, the splits' inputs are
    the features, and ``whole`` runs all of it.
    """

    runner: ModelRunner
    splits: dict[str, Split]
    objective: Risk
    settings: Settings
    world: World
    whole: ModelRunner | None = None
    #: For work in common with the jobs that differ from this one only in their objective.
    shared: "SharedFolder | None" = None


class Solver(ABC):
    """Improves the runner's model an epoch at a time, and can save where it stands.

    An epoch is the solver's unit of work between two evaluations: a pass over the data, some
    boosting rounds, a member of a blend. Making a solver checks that it suits the problem.
    """

    #: The epochs that it takes. One that ends early lowers this, and saves it with its state.
    epochs: int
    #: Its progress, which :meth:`advance` raises before it yields.
    step = 0
    total: int
    unit = "steps"
    #: What to try if training diverges.
    if_unstable = "Try a lower lr."
    #: The split that it fits on.
    fits_on = "train"
    #: Whether epoch 0 is a finished model, which it only adjusts.
    adjusts = False
    #: Whether an epoch is worth a checkpoint, however long that takes to write.
    saves_every_epoch = False
    #: What the progress lines count.
    epoch_name = "epoch"

    def __init__(self, problem: Problem) -> None:
        self.problem, self.runner, self.settings = problem, problem.runner, problem.settings
        self.split, self.world = problem.splits["train"], problem.world

    @abstractmethod
    def advance(self, epoch: int) -> Iterator[None]:
        """Do what remains of this epoch, counted from 1. It may be saved at any yield."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that it needs to continue, the model included, in types that ``torch.load`` takes."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""

    def epochs_begun(self, state: dict[str, Any]) -> int:
        """How many epochs a saved state has worked on, if that can be more than were evaluated."""
        return 0

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        """The current model on a split."""
        return self.runner.evaluate(self.problem.splits[name], self.world, after_chunk)

    def judge(self, name: str, outputs: Tensor) -> Evaluation:
        """The same, for a solver that has the model's outputs at hand."""
        predictions = self.runner.task.predictions(outputs.to(self.runner.device))
        return self.runner.judge(predictions, self.problem.splits[name].targets)

    def is_finite(self) -> bool:
        """Whether every training loss so far was finite."""
        return True

    def rate(self) -> float | None:
        """The learning rate of the latest step, if it takes steps and has taken one."""
        return None

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        """Its own row for the epoch just ended, by the name of the log that takes it."""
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
        """What the closing lines should say of the finished fit."""
        return []
