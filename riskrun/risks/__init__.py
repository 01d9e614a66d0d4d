"""Risks: differentiable maps from per-example losses to one number. Higher is worse.

>>> import torch
>>> from riskrun import risks
>>> losses = torch.arange(1.0, 11.0, requires_grad=True)
>>> value = risks.parse("cvar_0.25")(losses)
>>> round(value.item(), 4)
9.2
>>> value.backward()
>>> losses.grad[-4:]
tensor([0.0000, 0.2000, 0.4000, 0.4000])
"""

from riskrun.risks.accumulation import backward
from riskrun.risks.base import Combination, Holder, Risk, evaluate, require_gradient, require_groups
from riskrun.risks.catalog import DEFAULT_RISKS, FAMILIES, MEASURES, keys_of, parse, resolve
from riskrun.risks.custom import OCE, Distortion, InvertedOCE, Spectral
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.divergence import KL, ChiSquare
from riskrun.risks.groups import Grouped, group_means
from riskrun.risks.moments import Entropic, Exceedance, MeanVariance, Variance
from riskrun.risks.quantile import DORO, CVaR, InvertedCVaR, Max, Mean, Trimmed, ValueAtRisk
from riskrun.risks.sample import Sample, Sorted
from riskrun.risks.smoothed import Smoothed
from riskrun.risks.spectral import CPT, HRM, Exponential, Extremile, Power, Wang

__all__ = [
    "CPT",
    "DEFAULT_RISKS",
    "DORO",
    "FAMILIES",
    "HRM",
    "KL",
    "MEASURES",
    "OCE",
    "CVaR",
    "ChiSquare",
    "Combination",
    "Distortion",
    "DistortionRisk",
    "Entropic",
    "Exceedance",
    "Exponential",
    "Extremile",
    "Grouped",
    "Holder",
    "InvertedCVaR",
    "InvertedOCE",
    "Max",
    "Mean",
    "MeanVariance",
    "Power",
    "Risk",
    "Sample",
    "Smoothed",
    "Sorted",
    "Spectral",
    "Trimmed",
    "ValueAtRisk",
    "Variance",
    "Wang",
    "backward",
    "evaluate",
    "group_means",
    "keys_of",
    "parse",
    "require_gradient",
    "require_groups",
    "resolve",
]
