"""Fitting a small map on a trained model's outputs, to minimise a risk on held-out examples."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from riskrun.bounds.approximate import MIN_EXAMPLES
from riskrun.data.task import Classification
from riskrun.errors import InputError
from riskrun.models.pipeline import MIN_SLOPE, Calibration, Pipeline
from riskrun.models.scaling import median, typical_error
from riskrun.progress import silenced
from riskrun.risks import Mean
from riskrun.training.criterion import effective_rows
from riskrun.training.losses import resolve_loss
from riskrun.training.minimise import minimise
from riskrun.training.runner import AfterChunk, Evaluation, ModelRunner
from riskrun.training.solver import Problem, Solver

NO_VAL = (
    "Calibration needs examples that the model was not fitted to, and this run has no val split. "
    "The test split is never used for it. Train again with dataset.val_fraction=0.2."
)
#: A classifier's calibration is penalised for changes of slope between its pieces, for a mean slope
#: above 1, which adds confidence, and for class offsets. See :func:`penalty_unit`.
BEND_PENALTY, CONFIDENCE_PENALTY, OFFSET_PENALTY = 1.0, 3.0, 0.02

#: From a model's outputs on the held-out examples to the risk of their losses.
RiskOfOutputs = Callable[[Tensor], Tensor]


class Calibrator(Solver):
    """Fits on ``val``, or else on a blend's out-of-fold outputs for its training rows.

    Epoch 0 is the model as it came, and epoch 1 the calibrated one.
    """

    epochs = total = 1
    fits_on = "val"
    adjusts = True

    def __init__(self, problem: Problem, calibration: Calibration) -> None:
        super().__init__(problem)
        self._outputs: dict[str, Tensor] = {}
        if problem.out_of_fold is not None:
            self.fits_on = "train"
            self._outputs["train"] = problem.out_of_fold.to(self.runner.device)
        elif "val" not in problem.splits:
            raise InputError(NO_VAL)
        runner, self.calibration, self.val = self.runner, calibration, problem.splits[self.fits_on]
        base = Pipeline.of(runner.model).before(calibration)
        self._base = ModelRunner(base, runner.task, runner.loss, runner.hardware)

        # The base needs no gradient, but the loss does.
        self._base.check(self.val, trains=False)
        first = torch.zeros(1, dtype=torch.long, device=self.val.index_device)
        outputs = self._base.outputs(self.val.inputs.fetch(first)).detach().requires_grad_()
        runner.check_loss(runner.task.predictions(outputs), self.val.targets[:1], trains=True)

    def _base_outputs(self, name: str, after_chunk: AfterChunk = lambda count: None) -> Tensor:
        """A split's outputs before the calibration, which are computed once."""
        if name not in self._outputs:
            self._outputs[name] = self._base.all_outputs(self.problem.splits[name], after_chunk)
        return self._outputs[name]

    def advance(self, epoch: int) -> Iterator[None]:
        objective = self.problem.objective

        def risk(outputs: Tensor) -> Tensor:
            losses = self.runner.loss(self.runner.task.predictions(outputs), self.val.targets)
            return objective(self.val.sample(losses))

        outputs = self._base_outputs(self.fits_on)
        fit_calibration(self.calibration, outputs, risk, objective.needs_groups)
        self.step = 1
        yield

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        outputs = self.calibration(self._base_outputs(name, after_chunk))
        result, task = self.score_outputs(name, outputs), self.runner.task
        if self.step == 0:  # the uncalibrated model did not choose its classes by this run's costs
            without_costs = replace(task, costs=None)
            return result._replace(predicted=without_costs.predicted(task.predictions(outputs)))
        return result

    def out_of_fold(self) -> Tensor | None:
        """Those of the blend itself, so that another calibration can start from them."""
        return self.problem.out_of_fold

    def facts(self) -> dict[str, Any]:
        facts = {} if self.fits_on == "val" else {"out_of_fold": True}
        task = self.runner.task
        if not isinstance(task, Classification) or task.costs is None:
            return facts
        name, examples = [*self.problem.splits.items()][-1]
        outputs = self._base_outputs(name)
        with silenced():  # the order of the costs has been printed
            cost = resolve_loss("cost", task).of_decisions
        assert cost is not None

        def mean_cost(decisions: Tensor) -> float:
            return float(Mean()(examples.sample(cost(decisions, examples.targets))))

        before = mean_cost(task.predictions(outputs).argmax(1))
        after = mean_cost(task.decide(task.predictions(self.calibration(outputs))))
        return facts | {"cost": {"before": before, "after": after}}

    def remarks(self) -> list[str]:
        objective = self.problem.objective
        if (count := effective_rows(objective, self.val)) >= MIN_EXAMPLES:
            return []
        return [
            f"{objective.name} rests on about {count:.0f} {self.fits_on} example(s), so the "
            "calibration may follow their noise. Hold out more, or choose a milder risk."
        ]


def fit_calibration(
    calibration: Calibration, outputs: Tensor, risk: RiskOfOutputs, offsets: bool
) -> None:
    """Set ``calibration`` to minimise ``risk(calibration(outputs))``.

    A classifier's class offsets are fitted only with ``offsets``, since they change predictions.
    """
    if calibration.has_classes:
        _fit_pieces(calibration, outputs, risk, offsets)
    else:
        _fit_line(calibration, outputs, risk)


def _fit_line(calibration: Calibration, outputs: Tensor, risk: RiskOfOutputs) -> None:
    """Fit a regression's slope and offset.

    The line pivots about the median output, and the offset is in units of the outputs' spread.
    """
    columns = outputs.double().reshape(len(outputs), -1)
    centre = median(columns)
    spread = torch.stack([typical_error(column) for column in (columns - centre).T])
    spread = torch.where(spread > 0, spread, centre.abs().clamp(min=1))

    def slopes_and_offsets(point: Tensor) -> tuple[Tensor, Tensor]:
        turns, moves = point.to(outputs.device).chunk(2)
        return 1 + turns, spread * moves - centre * turns

    def value(point: Tensor) -> Tensor:
        return risk(calibration.mapped(outputs, *slopes_and_offsets(point)))

    best = minimise(value, [torch.zeros(2 * len(centre), dtype=torch.float64)])
    calibration.slopes[:], calibration.offsets[:] = slopes_and_offsets(best)


def _fit_pieces(
    calibration: Calibration, logits: Tensor, risk: RiskOfOutputs, fits_offsets: bool
) -> None:
    """Fit a classifier's calibration.

    The parameter vector has each piece's slope, followed by any class offsets.
    """
    pieces, zeros = len(calibration.slopes), torch.zeros_like(calibration.offsets, device="cpu")
    free_offsets = zeros if fits_offsets else zeros[:0]
    unit = penalty_unit(risk, logits)

    def slopes_and_offsets(point: Tensor) -> tuple[Tensor, Tensor]:
        return point[:pieces], point[pieces:] if fits_offsets else zeros

    def value(point: Tensor) -> Tensor:
        slopes, offsets = (part.to(logits.device) for part in slopes_and_offsets(point))
        penalty = (
            BEND_PENALTY * slopes.diff().square().sum()
            + CONFIDENCE_PENALTY * slopes.mean().clamp(min=1).log().square()
            + OFFSET_PENALTY * offsets.square().sum()
        )
        return risk(calibration.mapped(logits, slopes, offsets)) + unit * penalty

    identity = torch.cat([torch.ones(pieces), free_offsets])
    lower = torch.cat([torch.full((pieces,), MIN_SLOPE), free_offsets - torch.inf])
    # A strong aversion has its optimum near equal probabilities, far from the identity.
    best = minimise(value, [identity, identity / 10], lower)
    calibration.slopes[:], calibration.offsets[:] = slopes_and_offsets(best)


def penalty_unit(risk: RiskOfOutputs, logits: Tensor) -> float:
    """The unit of a penalty on parameters: one example's part in the risk of equal probabilities.

    Without a penalty, examples that are all classified correctly drive the confidence to infinity,
    and an error on new data then has an unbounded loss.
    """
    return abs(float(risk(torch.zeros_like(logits)).nan_to_num(0, 0, 0))) / len(logits)
