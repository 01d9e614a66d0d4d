"""Confidence bounds on loss CDFs and risks, and the complexity measures behind them."""

from riskrun.bounds.bands import cdf_floor, envelopes
from riskrun.bounds.bootstrap import bootstrap
from riskrun.bounds.certified import certified_intervals, risk_range
from riskrun.bounds.covering import chaining_bound, covering_bound, covering_number
from riskrun.bounds.permutations import permutation_complexity
from riskrun.bounds.rademacher import rademacher_cdf, rademacher_mean
from riskrun.bounds.theorems import (
    contraction_bound,
    dkw_error,
    examples_needed,
    excess_risk_bound,
    finite_class_bound,
    holder_bound,
    permutation_bound,
    theorem_error,
    uniform_error,
    vc_bound,
    wasserstein_bound,
)

__all__ = [
    "bootstrap",
    "cdf_floor",
    "certified_intervals",
    "chaining_bound",
    "contraction_bound",
    "covering_bound",
    "covering_number",
    "dkw_error",
    "envelopes",
    "examples_needed",
    "excess_risk_bound",
    "finite_class_bound",
    "holder_bound",
    "permutation_bound",
    "permutation_complexity",
    "rademacher_cdf",
    "rademacher_mean",
    "risk_range",
    "theorem_error",
    "uniform_error",
    "vc_bound",
    "wasserstein_bound",
]
