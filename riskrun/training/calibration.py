"""Fitting a calibration to minimise the objective on held-out examples."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from riskrun.bounds.support import MIN_CARRIERS
from riskrun.errors import InputError
from riskrun.models.blend import HOLD_ROWS, Blend
from riskrun.models.calibration import LEAST_SLOPE, Calibration
from riskrun.models.pipeline import Pipeline
from riskrun.training.minimise import minimise
from riskrun.training.runner import Evaluation, ModelRunner
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.criterion import carriers, median, typical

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


def _fit_line(calibration: Calibration, outputs: Tensor, risk: Callable[[Tensor], Tensor]) -> None:
    """The line turns about the outputs' centre, and moves in units of their spread."""
    columns = outputs.double().reshape(len(outputs), -1)
    centre = median(columns)
    spread = torch.stack([typical(column) for column in (columns - centre).T])
    spread = torch.where(spread > 0, spread, centre.abs().clamp(min=1))

    def parts(point: Tensor) -> tuple[Tensor, Tensor]:
        turns, moves = point.to(outputs.device).chunk(2)
        return 1 + turns, spread * moves - centre * turns

    start = torch.zeros(2 * len(centre), dtype=torch.float64)
    best = minimise(lambda point: risk(calibration.mapped(outputs, *parts(point))), [start])
    calibration.slopes[:], calibration.offsets[:] = parts(best)


def fit_calibration(
    calibration: Calibration, outputs: Tensor, risk: Callable[[Tensor], Tensor], offsets: bool
) -> None:
    """``risk`` takes calibrated outputs. Classes get their ``offsets`` only if that is set."""
    if not calibration.has_classes:
        return _fit_line(calibration, outputs, risk)
    count, fixed = len(calibration.slopes), torch.zeros_like(calibration.offsets, device="cpu")
    free, unit = len(fixed) if offsets else 0, one_example(risk, outputs)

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

    start = torch.cat([torch.ones(count), fixed[:free]])
    lower = torch.cat([torch.full((count,), LEAST_SLOPE), fixed[:free] - torch.inf])
    # A strong aversion has its optimum near equal probabilities, far from the identity.
    best = minimise(value, [start, start / 10], lower)
    calibration.slopes[:], calibration.offsets[:] = parts(best)


class Calibrator(Solver):
    """Epoch 0 is the model as it came, and epoch 1 the calibrated one."""

    epochs = total = 1
    fits_on = "val"
    adjusts = True

    def __init__(self, problem: Problem, calibration: Calibration) -> None:
        super().__init__(problem)
        if "val" not in problem.splits:
            raise InputError(NO_VAL)
        runner, self.calibration, self.held = self.runner, calibration, problem.splits["val"]
        base = Pipeline.of(runner.model).before(calibration)
        self._base = ModelRunner(base, runner.task, runner.loss, runner.hardware)
        self._base.check(self.held, trains=False)
        first = torch.zeros(1, dtype=torch.long, device=self.held.index_device)
        outputs = self._base.outputs(self.held.inputs.fetch(first)).detach().requires_grad_()
        runner.check_loss(runner.task.predictions(outputs), self.held.targets[:1], trains=True)
        self._outputs: dict[str, Tensor] = {}

    def _base_outputs(self, name: str, after_chunk: Callable[[int], None]) -> Tensor:
        if name not in self._outputs:
            self._outputs[name] = self._base.all_outputs(self.problem.splits[name], after_chunk)
        return self._outputs[name]

    def advance(self, epoch: int) -> Iterator[None]:
        objective = self.problem.objective

        def risk(outputs: Tensor) -> Tensor:
            losses = self.runner.loss(self.runner.task.predictions(outputs), self.held.targets)
            return objective(self.held.sample(losses))

        outputs = self._base_outputs("val", lambda count: None)
        fit_calibration(self.calibration, outputs, risk, objective.needs_groups)
        self.step = 1
        yield

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        outputs = self.calibration(self._base_outputs(name, after_chunk))
        result, task = self.judge(name, outputs), self.runner.task
        if self.step == 0:  # as the model came, it did not decide by this run's costs
            plain = replace(task, costs=None)
            return result._replace(predicted=plain.predicted(task.predictions(outputs)))
        return result

    def remarks(self) -> list[str]:
        objective, remarks = self.problem.objective, []
        if (count := carriers(objective, self.held)) < MIN_CARRIERS:
            remarks.append(
                f"{objective.name} rests on about {count:.0f} val example(s), so the calibration "
                "may follow their noise. Hold out more, or choose a milder risk."
            )
        if isinstance(head := Pipeline.of(self.runner.model).head, Blend) and head.holds_rows:
            remarks.append(f"{HOLD_ROWS} To leave them out, train with model.members without it.")
        return remarks

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.runner.model.state_dict(), "step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.runner.model.load_state_dict(state["model"])
        self.step = state.get("step", 0)
