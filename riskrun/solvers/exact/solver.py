"""``optimizer=exact`` as a solver. An epoch is one stage of smoothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from riskrun.errors import InputError
from riskrun.progress import log
from riskrun.solvers.exact.losses import CrossEntropy
from riskrun.solvers.exact.newton import STAGES, Search, State
from riskrun.solvers.exact.reading import linear_layer, read_program
from riskrun.training.solver import Problem, Solver

#: Examples × coefficients², from which NumPy keeps its threads.
THREADED_WORK = 10**8
_pools = cache(ThreadpoolController)


class Exact(Solver):
    """Works in float64 on the CPU. The model gets the best coefficients after each stage."""

    epochs, total = STAGES, 0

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
    def _is_solved(self) -> bool:
        return self._is_zero or self.search.gap <= self.settings.tolerance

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
                    "optimizer=exact stopped at a relative gap of %s.", _up(self.search.gap)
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
        state = self.search.state
        return {"stages": {"upper": state.rounded, "lower": state.lower, "gap": self.search.gap}}

    def facts(self) -> dict[str, Any]:
        lower = self.search.state.lower
        return {"gap": self.search.gap, "lower_bound": lower, "epochs": self.epochs}

    def _obstacle(self) -> str:
        """Why the gap is above the tolerance, and what to do."""
        search = self.search
        unrounded = search.gap_of(search.state.upper)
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
        proof = (
            f"the {what} is {state.rounded:.7g}, and no linear model has less than "
            f"{_down(state.lower)}, a relative gap of {_up(search.gap)}."
        )
        if program.whitening.rounds:
            proof += " Columns that are collinear up to rounding count as exactly collinear."
        if self._is_solved:
            return [f"Solved: {proof}"]
        return [f"Not solved to tolerance={self.settings.tolerance:g}: {proof} {self._obstacle()}"]


def _up(gap: float) -> str:
    """Two digits, rounded so that the gap is never understated."""
    return f"{float(Context(2, ROUND_CEILING).create_decimal(gap)):.2g}"


def _down(bound: float) -> str:
    """Seven digits, rounded so that a lower bound stays one."""
    return f"{float(Context(7, ROUND_FLOOR).create_decimal(bound)):.7g}"
