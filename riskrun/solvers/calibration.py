"""Fitting a calibration to minimise the objective on held-out examples."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.models.calibration import LEAST_SLOPE, Calibrated, Calibration
from riskrun.training.losses import as_predictions
from riskrun.training.minimise import minimise
from riskrun.training.runner import Evaluation, ModelRunner
from riskrun.training.solver import Problem, Solver

NO_VAL = (
    "Calibration needs examples that the model was not fitted to, and this run has no val split. "
    "The test split is never used for it. Train again with dataset.val_fraction=0.2."
)
#: For classes, the penalties on changes of slope, on added confidence, and on offsets.
BENT, SHARPENED, SHIFTED = 1.0, 3.0, 0.02


def one_example(risk: Callable[[Tensor], Tensor], logits: Tensor) -> float:
    """One example's part in the risk of equal probabilities: the unit of a penalty on parameters.

    Without a penalty, examples that are all classified rightly ask for infinite confidence, and
    the first error on new data costs any amount.
    """
    return abs(float(risk(torch.zeros_like(logits)).nan_to_num(0, 0, 0))) / len(logits)


def fit_calibration(
    calibration: Calibration, outputs: Tensor, risk: Callable[[Tensor], Tensor], offsets: bool
) -> None:
    """``risk`` takes calibrated outputs. Classes get their ``offsets`` only if that is set."""
    count, fixed = len(calibration.slopes), torch.zeros_like(calibration.offsets, device="cpu")
    free = len(fixed) if offsets or not calibration.has_classes else 0

    unit = one_example(risk, outputs) if calibration.has_classes else 0.0

    def parts(point: Tensor) -> tuple[Tensor, Tensor]:
        return point[:count], point[count:] if free else fixed

    def value(point: Tensor) -> Tensor:
        slopes, shifts = (part.to(outputs.device) for part in parts(point))
        penalty = (
            BENT * slopes.diff().square().sum()
            + SHARPENED * slopes.mean().clamp(min=1).log().square()
            + SHIFTED * shifts.square().sum()
        )
        return risk(calibration.mapped(outputs, slopes, shifts)) + unit * penalty

    lower = torch.full((count + free,), -torch.inf, dtype=torch.float64)
    starts = [torch.cat([torch.ones(count), fixed[:free]])]
    if calibration.has_classes:
        # A strong aversion has its optimum near equal probabilities, far from the identity.
        lower[:count], starts = LEAST_SLOPE, [*starts, starts[0] / 10]
    calibration.slopes[:], calibration.offsets[:] = parts(minimise(value, starts, lower))


class Calibrator(Solver):
    """Epoch 0 is the model as it came, and epoch 1 the calibrated one."""

    epochs = total = 1
    fits_on = "val"

    def __init__(self, problem: Problem, model: Calibrated) -> None:
        super().__init__(problem)
        if "val" not in problem.splits:
            raise InputError(NO_VAL)
        runner, self.model, self.held = self.runner, model, problem.splits["val"]
        self._base = ModelRunner(model.base, runner.task, runner.loss, runner.hardware)
        self._base.check(self.held, trains=False)
        first = torch.zeros(1, dtype=torch.long, device=self.held.index_device)
        outputs = self._base.outputs(self.held.inputs.fetch(first)).detach().requires_grad_()
        runner.check_loss(as_predictions(outputs, runner.task), self.held.targets[:1], trains=True)
        self._outputs: dict[str, Tensor] = {}

    def _base_outputs(self, name: str, after_chunk: Callable[[int], None]) -> Tensor:
        if name not in self._outputs:
            self._outputs[name] = self._base.all_outputs(self.problem.splits[name], after_chunk)
        return self._outputs[name]

    def advance(self, epoch: int) -> Iterator[None]:
        objective = self.problem.objective

        def risk(outputs: Tensor) -> Tensor:
            losses = self.runner.loss(as_predictions(outputs, self.runner.task), self.held.targets)
            return objective(self.held.sample(losses))

        outputs = self._base_outputs("val", lambda count: None)
        fit_calibration(self.model.calibration, outputs, risk, objective.needs_groups)
        self.step = 1
        yield

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        return self.judge(name, self.model.calibration(self._base_outputs(name, after_chunk)))

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
