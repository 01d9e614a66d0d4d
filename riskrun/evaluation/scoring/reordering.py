"""Running a network whose outputs are in another order than the task's classes."""

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.examples import Examples
from riskrun.data.inputs import Batch
from riskrun.data.task import Classification, Task
from riskrun.errors import InputError
from riskrun.evaluation.scoring.labels import as_number, as_positions, check_covered, respell
from riskrun.options import Hardware
from riskrun.training.devices import World
from riskrun.training.losses import Loss
from riskrun.training.runner import Evaluation, ModelRunner


def _places(classes: list[str] | None, stated: list[str]) -> list[int]:
    """The output of each class, and then the outputs of no class."""
    if classes is None:
        raise InputError("classes= is for a classifier, and this is a regression. Omit it.")
    are_words = all(as_number(name) is None for name in stated)
    if are_words and as_positions(np.array(classes), len(stated)) is not None:
        return list(range(len(stated)))  # the targets count the stated classes
    spelled = respell(np.array(stated), classes).tolist()
    check_covered(classes, spelled, "the targets")
    others = [k for k, name in enumerate(spelled) if name not in classes]
    return [*map(spelled.index, classes), *others]


class ReorderedRunner(ModelRunner):
    """``stated`` has the classes in the order of the outputs. None stands for the task's order."""

    def __init__(
        self, model: nn.Module, task: Task, loss: Loss, hardware: Hardware, stated: list[str] | None
    ) -> None:
        self._places = None if stated is None else _places(task.classes, stated)
        self._confidences: list[Tensor] = []
        super().__init__(model, task, loss, hardware)

    def judge(self, predictions: Tensor, targets: Tensor) -> Evaluation:
        if isinstance(self.task, Classification):
            decided = self.task.decide(predictions)[:, None]
            self._confidences.append(predictions.double().softmax(1).gather(1, decided))
        return super().judge(predictions, targets)

    def evaluate_with_confidence(
        self, split: Examples, world: World
    ) -> tuple[Evaluation, np.ndarray | None]:
        """For classes, the second has each predicted one's probability."""
        self._confidences = [torch.zeros(0, 1, dtype=torch.float64, device=self.device)]
        found = self.evaluate(split, world)
        if not isinstance(self.task, Classification):
            return found, None
        return found, world.assemble(torch.cat(self._confidences), len(split))[:, 0].cpu().numpy()

    def predictions(self, inputs: Batch) -> Tensor:
        logits = super().predictions(inputs)
        if self._places is None:
            return logits
        if logits.shape[1] != len(self._places):
            raise InputError(
                f"The model has {logits.shape[1]:,} outputs, and classes names "
                f"{len(self._places):,}. Name one for each output."
            )
        return logits[:, self._places]
