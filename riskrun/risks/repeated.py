"""A fast way to evaluate many risks again and again on small samples, as at every epoch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from riskrun.risks.base import Risk, WeightedSum, terms_of
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.moments import Entropic, Variance
from riskrun.risks.sample import Sorted

#: Up to this many losses, torch's cost for each call outweighs the arithmetic. Beyond it, NumPy's
#: products would also start threads of their own beside torch's.
FEW = 10_000

#: A risk of losses in ascending order.
_Formula = Callable[[np.ndarray], float]


def _variance(values: np.ndarray) -> float:
    centred = values - values.sum() / len(values)
    return float(centred.dot(centred)) / len(values)


def _entropic(aversion: float, values: np.ndarray) -> float:
    peak = values[-1] if aversion > 0 else values[0]
    mean = np.expm1((values - peak) * aversion).sum() / len(values)
    return float(peak + np.log1p(mean) / aversion)


def _formula(risk: Risk) -> _Formula:
    if type(risk) is Variance:
        return _variance
    if type(risk) is Entropic:
        return partial(_entropic, risk.aversion)
    return lambda values: float(risk.of_sorted(Sorted(torch.from_numpy(values))))


class Repeated:
    """Risks of ``n`` finite, unweighted losses on the CPU.

    The distortions in a risk become one row of weights, so all of them take one product. Any other
    terms are added to that.
    """

    def __init__(self, risks: Sequence[Risk], n: int) -> None:
        self._names, self._weights = [risk.name for risk in risks], np.zeros((len(risks), n))
        self._others: list[tuple[int, float, _Formula]] = []
        template = Sorted(torch.zeros(n, dtype=torch.float64))
        for row, risk in enumerate(risks):
            is_sum = type(risk).of_sorted is WeightedSum.of_sorted
            for factor, part in terms_of(risk) if is_sum else [(1.0, risk)]:
                is_plain = type(part).of_sorted is DistortionRisk.of_sorted
                if isinstance(part, DistortionRisk) and is_plain:
                    self._weights[row] += factor * part.position_weights(template).numpy()
                else:
                    self._others.append((row, factor, _formula(part)))

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, values: np.ndarray) -> dict[str, float]:
        """Each risk by its name, from float64 losses in ascending order."""
        totals = np.vecdot(self._weights, values).tolist()
        for row, factor, formula in self._others:
            totals[row] += factor * formula(values)
        return dict(zip(self._names, totals, strict=True))
