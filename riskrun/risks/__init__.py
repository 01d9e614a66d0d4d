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

from riskrun.risks.base import Combination, Holder, Risk, evaluate
from riskrun.risks.catalog import DEFAULT_RISKS, FAMILIES, parse, resolve
from riskrun.risks.custom import Distortion, Spectral
from riskrun.risks.distortion import DistortionRisk
from riskrun.risks.moments import MeanVariance, Variance
from riskrun.risks.oce import OCE, Entropic, InvertedOCE
from riskrun.risks.quantile import CVaR, InvertedCVaR, Max, Mean, Trimmed, ValueAtRisk
from riskrun.risks.sample import Sample, Sorted
from riskrun.risks.smooth import CPT, HRM, Exponential, Extremile, Power, Wang

__all__ = [
    "CPT",
    "DEFAULT_RISKS",
    "FAMILIES",
    "HRM",
    "OCE",
    "CVaR",
    "Combination",
    "Distortion",
    "DistortionRisk",
    "Entropic",
    "Exponential",
    "Extremile",
    "Holder",
    "InvertedCVaR",
    "InvertedOCE",
    "Max",
    "Mean",
    "MeanVariance",
    "Power",
    "Risk",
    "Sample",
    "Sorted",
    "Spectral",
    "Trimmed",
    "ValueAtRisk",
    "Variance",
    "Wang",
    "evaluate",
    "parse",
    "resolve",
]
