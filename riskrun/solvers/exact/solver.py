"""``optimizer=exact`` as a solver. An epoch is one stage of smoothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from decimal import ROUND_FLOOR, Context
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from riskrun.errors import InputError
from riskrun.progress import log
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

    def advance(self, epoch: int) -> Iterator[None]:
        if self.search.state.stage >= epoch:
            return
        with self._threads():
            for _ in self.search.stage():
                self.step += 1
                yield
        if self.search.is_done:
            self.epochs = epoch
            if self.search.gap > self.settings.tolerance:
                log.warning("optimizer=exact stopped at a relative gap of %.2g.", self.search.gap)
        weights = self.search.program.weights(self.search.state.best) / self.runner.task.scale
        with torch.no_grad():
            self.layer.weight.copy_(torch.from_numpy(weights[:, : self.layer.in_features]))
            if self.layer.bias is not None:
                self.layer.bias.copy_(torch.from_numpy(weights[:, -1]))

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
        return {"stages": {"upper": state.upper, "lower": state.lower, "gap": self.search.gap}}

    def facts(self) -> dict[str, Any]:
        lower = self.search.state.lower
        return {"gap": self.search.gap, "lower_bound": lower, "epochs": self.epochs}

    def _rounded_gap(self) -> float:
        """The gap of the coefficients that the model holds, in its own precision."""
        bias = [] if self.layer.bias is None else [self.layer.bias[:, None]]
        held = torch.cat([self.layer.weight, *bias], 1).double().numpy(force=True)
        with self._threads():
            return self.search.gap_of(self.search.program.value_of(held * self.runner.task.scale))

    def remarks(self) -> list[str]:
        search, state, tolerance = self.search, self.search.state, self.settings.tolerance
        what = f"training {self.problem.objective.name}"
        what += " plus weight decay" if search.program.has_ridge else ""
        if search.gap > tolerance:
            return [
                f"Not solved to tolerance={tolerance:g}: after {state.stage} stages the {what} "
                f"is {state.upper:.7g}, and the optimum is only proved to be at least "
                f"{_down(state.lower)}, a relative gap of {search.gap:.2g}. Raise tolerance, or "
                "add some weight_decay."
            ]
        if state.separable:
            return [
                f"The classes are separable, so the {what} falls toward 0 as the weights grow. "
                f"These reach {state.upper:.2g}, with overconfident probabilities. For moderate "
                "ones, set weight_decay=0.001."
            ]
        if state.upper < search.zero:
            return [f"The model fits exactly: the {what} is 0 to within rounding."]
        remark = (
            f"Solved: the {what} is {state.upper:.7g}, and no linear model has less than "
            f"{_down(state.lower)}, a relative gap of {search.gap:.2g}."
        )
        if (rounded := self._rounded_gap()) > tolerance:
            dtype = str(self.layer.weight.dtype).removeprefix("torch.")
            remark += f" Rounding the weights to {dtype} widens the gap to {rounded:.2g}."
        return [remark]


def _down(bound: float) -> str:
    """Seven digits, rounded so that a lower bound stays one."""
    return f"{float(Context(7, ROUND_FLOOR).create_decimal(bound)):.7g}"
