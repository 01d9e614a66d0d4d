"""What a sample of losses says about the true risk: confidence bounds and complexity measures.

``theorems`` and ``complexity`` are the paper's bounds. ``bands``, ``means`` and ``paired`` are
tighter finite-sample ones, which ``certifier`` combines. ``approximate`` is for unbounded losses
and dependent examples. docs/bounds.md has the proofs.
"""

from riskrun.bounds.bands import cdf_floor, certified_intervals, envelopes, risk_range
from riskrun.bounds.complexity import (
    chaining_bound,
    covering_bound,
    covering_number,
    permutation_complexity,
    rademacher_cdf,
    rademacher_mean,
)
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
