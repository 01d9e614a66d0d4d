"""The closed-form bounds. eₙ is the largest error of any model's empirical CDF on n examples."""

import math
from typing import Literal

from riskrun.risks import Risk


def dkw_error(n: int, models: int = 1, delta: float = 0.05) -> float:
    """eₙ by the Dvoretzky–Kiefer–Wolfowitz inequality and a union bound.

    >>> round(dkw_error(50_000, 5), 5)
    0.00728
    """
    return math.sqrt(math.log(2 * models / delta) / (2 * n))


def permutation_bound(n: int, orderings: float) -> float:
    """Theorem 4.2: the CDF class's Rademacher complexity is at most √(2 log(4N_Π)/n)."""
    return math.sqrt(2 * math.log(4 * orderings) / n)


def vc_bound(n: int, dimension: int) -> float:
    """Theorem 4.2 for 0/1 losses of a class of VC dimension ν, where N_Π ≤ (n + 1)^ν."""
    return math.sqrt(2 * (math.log(4) + dimension * math.log(n + 1)) / n)


def finite_class_bound(n: int, models: int) -> float:
    """The Rademacher complexity of finitely many losses in [0, 1] is at most this."""
    return math.sqrt(2 * math.log(2 * models) / n)


def contraction_bound(rademacher: float, lipschitz: float) -> float:
    """The complexity after a Lipschitz map of the losses that fixes 0."""
    return 2 * lipschitz * rademacher


def uniform_error(rademacher: float, n: int, delta: float = 0.05, empirical: bool = False) -> float:
    """Theorem 4.1. With ``empirical``, the complexity is that of the sample at hand."""
    if empirical:
        return 2 * rademacher + 3 * math.sqrt(math.log(2 / delta) / (2 * n))
    return 2 * rademacher + math.sqrt(math.log(1 / delta) / (2 * n))


def theorem_error(n: int, models: int = 1, delta: float = 0.05) -> float:
    """eₙ by Theorems 4.1 and 4.2 with N_Π ≤ the number of models.

    >>> round(theorem_error(50_000, 5), 5)
    0.02737
    """
    return uniform_error(permutation_bound(n, models), n, delta)


def holder_bound(risk: Risk, loss_bound: float, error: float) -> float:
    """Theorem 5.1: the risk's error is at most L·eₙ^p. Infinite without a Hölder constant L."""
    holder = risk.holder(loss_bound)
    return math.inf if holder is None else holder.constant * error**holder.exponent


def wasserstein_bound(loss_bound: float, error: float) -> float:
    """Corollary C.1: the Wasserstein-1 distance to the true loss distribution."""
    return loss_bound * error


def excess_risk_bound(risk: Risk, loss_bound: float, error: float) -> float:
    """How much worse the model with the least empirical risk can be than the best model."""
    return 2 * holder_bound(risk, loss_bound, error)


def examples_needed(
    risk: Risk,
    width: float,
    loss_bound: float,
    models: int = 1,
    delta: float = 0.05,
    method: Literal["dkw", "theorem"] = "dkw",
) -> float:
    """The least n at which the interval is no wider than ``width``, whatever the losses are."""
    if (holder := risk.holder(loss_bound)) is None:
        return math.inf
    at_one = {"dkw": dkw_error, "theorem": theorem_error}[method](1, models, delta)
    try:  # both errors fall as 1/√n
        return math.ceil(at_one**2 * (2 * holder.constant / width) ** (2 / holder.exponent))
    except OverflowError:
        return math.inf
