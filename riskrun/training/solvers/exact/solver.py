"""``optimizer=exact`` as a solver. An epoch is one stage of smoothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.training.runner import Evaluation
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.exact.losses import CrossEntropy
from riskrun.training.solvers.exact.newton import STAGES, Search, State
from riskrun.training.solvers.exact.reading import linear_layer, read_program

#: Examples × coefficients², from which NumPy keeps its threads.
THREADED_WORK = 10**8
#: Rounding matters if it moves the objective, or may move its optimum, by more than this share.
NOTICEABLE = 1e-4
_pools = cache(ThreadpoolController)


class Exact(Solver):
    """Works in float64 on the CPU. The model gets the best coefficients after each stage."""

    epochs, total = STAGES, 0
    _losses: torch.Tensor | None = None

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if self.world.size > 1:
            raise InputError("optimizer=exact runs in one process. Start it without torchrun.")
        self.layer = linear_layer(self.runner.model)
        with self._threads():
            self.search = Search(read_program(problem, self.layer), self.settings.tolerance)

    def _threads(self) -> AbstractContextManager[Any]:
        """On small products, NumPy's threads cost more than they give: they fight torch's."""
        is_small = self.layer.weight.numel() ** 2 * len(self.split) < THREADED_WORK
        return _pools().limit(limits=1, user_api="blas") if is_small else nullcontext()

    @property
    def _is_zero(self) -> bool:
        return self.search.state.rounded <= self.search.program.zero

    @property
    def _is_blurred(self) -> bool:
        """Whether the inputs' own rounding may hide a noticeably better model."""
        state = self.search.state
        return state.lower - state.lower_given > NOTICEABLE * state.rounded

    @property
    def _lower(self) -> float:
        return self.search.state.lower_given if self._is_blurred else self.search.state.lower

    @property
    def _gap(self) -> float:
        return self.search.gap_of(self.search.state.rounded, self._lower)

    @property
    def _is_solved(self) -> bool:
        return self._is_zero or self._gap <= self.settings.tolerance

    def advance(self, epoch: int) -> Iterator[None]:
        if self.search.state.stage >= epoch:
            return
        with self._threads():
            for _ in self.search.stage():
                self.step += 1
                yield
        if self.search.is_done:
            self.epochs = epoch
            if not self._is_solved:
                log.warning(
                    "optimizer=exact stopped short of tolerance=%g.", self.settings.tolerance
                )
        weights = self.search.program.weights(self.search.state.best)
        with torch.no_grad():
            self.layer.weight.copy_(weights[:, : self.layer.in_features])
            if self.layer.bias is not None:
                self.layer.bias.copy_(weights[:, -1])

    def state_dict(self) -> dict[str, Any]:
        search = {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in vars(self.search.state).items()
        }
        return {"model": self.runner.model.state_dict(), "search": search, "step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.runner.model.load_state_dict(state["model"])
        saved: dict[str, Any] = {
            name: value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            for name, value in state["search"].items()
        }
        self.search.state, self.step = State(**saved), state["step"]
        if self.search.is_done:
            self.epochs = self.search.state.stage

    def log_rows(self, first_objective: float) -> dict[str, dict[str, Any]]:
        upper = self.search.state.rounded
        return {"stages": {"upper": upper, "lower": self._lower, "gap": self._gap}}

    def facts(self) -> dict[str, Any]:
        return {"gap": self._gap, "lower_bound": self._lower, "epochs": self.epochs}

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        result = super().evaluate(name, after_chunk)
        if name == "train":
            self._losses = result.losses
        return result

    def _reached(self) -> float:
        """The objective. Where the model's own arithmetic shows, it is that of ``metrics.csv``."""
        exact = self.search.state.rounded
        if self._losses is None:
            return exact
        computed = float(self.problem.objective(self.split.sample(self._losses).precise()))
        computed += self.search.program.decay(self.search.state.best)
        return computed if abs(computed - exact) > NOTICEABLE * exact else exact

    def _obstacle(self) -> str:
        """Why the gap is above the tolerance, and what to do."""
        search = self.search
        unrounded = search.gap_of(search.state.upper)
        if self._is_blurred:
            return (
                "The inputs were rounded, which may hide a better model. On the rounded ones, the "
                f"gap was {unrounded:.2g} before the weights were rounded too. If two inputs are "
                "nearly equal, as a start and an end time are, replace one by their difference. "
                "Otherwise, raise tolerance."
            )
        if unrounded <= max(self.settings.tolerance, search.gap / 2):
            dtype = str(self.layer.weight.dtype).removeprefix("torch.")
            return (
                f"It was {unrounded:.2g} before the weights were rounded to {dtype}. "
                "Raise tolerance, or centre and scale the inputs."
            )
        if search.program.whitening.is_lossy:
            return (
                "Some inputs or sample weights are too far apart in size for a proof. Remove or "
                "clip the extreme ones."
            )
        if isinstance(search.program.loss, CrossEntropy) and not search.program.has_ridge:
            return (
                "If some classes can be separated, the weights grow without limit. Set "
                "weight_decay=0.0001, or raise tolerance."
            )
        return "Raise tolerance, or add some weight_decay."

    def remarks(self) -> list[str]:
        search, state, program = self.search, self.search.state, self.search.program
        what = f"training {self.problem.objective.name}"
        what += " plus weight decay" if program.has_ridge else ""
        what += " of the last stage" if self.settings.select else ""
        if state.separable:
            return [
                f"The classes are separable, so the {what} falls toward 0 as the weights grow. "
                f"It is now {state.rounded:.2g}, with overconfident probabilities. For moderate "
                "ones, set weight_decay=0.001."
            ]
        if self._is_zero:
            return [f"The model fits almost exactly: the {what} counts as 0."]
        reached = self._reached()
        gap = search.gap_of(reached, state.lower_given)
        proof = (
            f"the {what} is {reached:.7g}, and no linear model has less than "
            f"{_down(state.lower_given)}, a relative gap of {_up(gap)}."
        )
        if self._is_solved and gap > self.settings.tolerance:
            proof += f" Without the allowance for rounded inputs, it is {_up(search.gap)}."
        if program.whitening.rounds:
            proof += (
                " That holds only if the columns that are collinear up to rounding truly are. If "
                "their difference matters, make it a column of its own."
            )
        if self._is_solved:
            return [f"Solved: {proof}"]
        return [f"Not solved to tolerance={self.settings.tolerance:g}: {proof} {self._obstacle()}"]


def _up(gap: float) -> str:
    """Two digits, rounded so that the gap is never understated."""
    return f"{float(Context(2, ROUND_CEILING).create_decimal(gap)):.2g}"


def _down(bound: float) -> str:
    """Seven digits, rounded so that a lower bound stays one."""
    return f"{float(Context(7, ROUND_FLOOR).create_decimal(bound)):.7g}"
