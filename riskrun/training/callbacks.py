"""``callback``: functions that watch a run, after each epoch or each step, and may stop it."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
from torch import Tensor, nn

from riskrun.errors import InputError, explained
from riskrun.training.own import parameters, stated
from riskrun.training.solver import Solver

#: Takes an epoch's rows of ``metrics.csv``, or any of ``HANDED``. Returns true to stop the run.
Callback = Callable[..., Any]
HANDED = ("model", "step", "losses", "ids")


class Callbacks:
    """Calls those of ``functions`` that take the rows after each epoch, and others after each step.

    ``model`` is the whole model, of which the solver may train only the last stage.
    """

    def __init__(self, functions: Sequence[Callback], solver: Solver, model: nn.Module) -> None:
        self._solver, self._model = solver, model
        self._of_epochs: list[tuple[Callback, list[str]]] = []
        self._of_steps: list[tuple[Callback, list[str]]] = []
        #: Whether one of them has returned true. The run then ends with its epoch.
        self.stop = False
        for function in functions:
            names = _names(function)
            _check_parameters(function, names)
            takes_rows = {"rows", ""}.intersection(names)
            (self._of_epochs if takes_rows else self._of_steps).append((function, names))
        if self._of_steps and not solver.takes_steps:
            raise InputError(
                "A callback without rows is called after each gradient step, and this run takes "
                "none. Put rows first among its parameters, to have it called after each epoch."
            )
        if self._of_steps:
            solver.after_step.append(self._after_step)

    def after_epoch(self, rows: list[dict[str, Any]], losses: Tensor) -> bool:
        """``losses`` are those of the training split. Returns whether to stop."""
        for function, names in self._of_epochs:
            import pandas as pd

            self._call(
                function, names, None, losses, dict.fromkeys(["", "rows"], pd.DataFrame(rows))
            )
        return self.stop

    def _after_step(self, batch: Tensor, losses: Tensor) -> None:
        for function, names in self._of_steps:
            self._call(function, names, batch, losses, {})
            if "model" in names:  # the callback may have evaluated it
                self._solver.runner.model.train()

    def _call(
        self,
        function: Callback,
        names: list[str],
        batch: Tensor | None,
        losses: Tensor,
        rows: Mapping[str, Any],
    ) -> None:
        values = {**rows, "model": self._model, "step": self._solver.step}
        if "losses" in names:  # reading these waits for a GPU
            values["losses"] = losses.numpy(force=True).astype(np.float64)
        if "ids" in names:
            ids = self._solver.split.ids
            values["ids"] = ids.copy() if batch is None else ids[batch.numpy(force=True)]
        first = [values[""]] if "" in names else []
        self.stop |= _is_true(function(*first, **{name: values[name] for name in names if name}))


def _names(function: Callback) -> list[str]:
    """What ``function`` is handed. ``""`` stands for the rows as its first argument, by any name.

    A parameter that the user has given a value, or a default other than None, keeps that.
    """
    known = {k: x for k, x in (parameters(function) or {}).items() if k not in stated(function)}
    handed = [
        k for k, x in known.items() if k in HANDED and any(x.default is y for y in (x.empty, None))
    ]
    if next(iter(known), None) not in handed:
        return ["", *handed]
    return handed + ["rows"] * ("rows" in known)


def _check_parameters(function: Callback, names: list[str]) -> None:
    """Refuse a function that could not be called with these :func:`_names`."""
    if parameters(function) is not None:
        advice = f"Its parameters may be rows, {', '.join(HANDED)}. The epoch is a column of rows."
        with explained(TypeError, "The callback cannot be called", advice):
            signature(function).bind(*[None] * ("" in names), **dict.fromkeys(filter(None, names)))


def _is_true(answer: Any) -> bool:
    """Whether a callback returned True, perhaps in an array of one element.

    Other truthy values do not count, so that the result of a logging call does not stop a run.
    """
    if hasattr(answer, "item") and np.prod(answer.shape) == 1:
        answer = answer.item()
    return answer is True
