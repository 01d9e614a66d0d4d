"""Minimising a risk over a few parameters: a constant, a calibration, the weights of a blend."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

#: Up to this many parameters SLSQP's full quasi-Newton matrix is cheap. It copes best with kinks.
MAX_DENSE_PARAMETERS = 64
#: The value that the optimiser gets where the function is NaN or infinite.
_NOT_FINITE = 1e30


def minimise(
    function: Callable[[Tensor], Tensor], starts: Sequence[Tensor], lower: Tensor | None = None
) -> Tensor:
    """The lowest point of ``function`` that a search from each of ``starts`` visits, in float64.

    ``lower`` bounds each coordinate from below. A risk has kinks, and may be neither convex nor
    finite everywhere, so a search may end badly. The result is never worse than the best start.
    """
    from scipy.optimize import Bounds, minimize

    floor = np.full(len(starts[0]), -np.inf) if lower is None else lower.double().numpy()
    best, least = starts[0].double().numpy(), math.inf

    def evaluate(point: np.ndarray, scale: float = 1.0) -> tuple[float, np.ndarray]:
        nonlocal best, least
        point = np.maximum(point, floor)
        with torch.enable_grad():
            leaf = torch.tensor(point, requires_grad=True)
            result = function(leaf)
            gradient = torch.autograd.grad(result, leaf)[0] if result.requires_grad else 0 * leaf
        if not math.isfinite(value := float(result.detach())):
            return _NOT_FINITE, np.zeros_like(point)
        if value < least:
            best, least = point, value
        return value / scale, gradient.detach().nan_to_num(0, 0, 0).numpy() / scale

    method = "SLSQP" if len(floor) <= MAX_DENSE_PARAMETERS else "L-BFGS-B"
    options = {"maxiter": 100, "ftol": 1e-9}
    for start in starts:
        point = start.double().numpy()
        value, gradient = evaluate(point)
        if (scale := max(abs(value), float(np.abs(gradient).max()))) and value < _NOT_FINITE:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # about steps cut at the bounds
                minimize(
                    evaluate, point, (scale,), method, True, bounds=Bounds(floor), options=options
                )
    return torch.from_numpy(best)
