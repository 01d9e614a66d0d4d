"""The risks that the shared suites run over, with their reference values."""

import numpy as np
import pytest
import torch

from riskrun import risks

# The risk of 1, 2, …, 10, and of nine 0s and a 1.
REFERENCE = {
    "mean": (5.5, 0.1),
    "max": (10, 1),
    "variance": (8.25, 0.09),
    "cvar_0.25": (9.2, 0.4),
    "cvar_0.05": (10, 1),
    "inverted_cvar_0.25": (1.8, 0),
    "trimmed_0.15": (5.5, 0),
    "doro_0.5_0.2": (6.5, 0),
    "doro_1_0.05": (5.263158, 0.052632),
    "value_at_risk_0.3": (7, 0),
    "hrm_0.3_0.4": (4.748101, 0.141013),
    "hrm_0.2_0.8": (5.146429, 0.106429),
    "extremile_2": (7.15, 0.19),
    "exponential_2": (7.048521, 0.209641),
    "power_0.5": (7.105093, 0.316228),
    "wang_0.5": (6.856983, 0.217239),
    "cpt_0.61": (4.882925, 0.186303),
    "entropic_1": (8.156045, 0.158565),
    "entropic_-1": (2.843955, 0.065298),
    "entropic_100": (9.976974, 0.976974),
    "mean_variance_0.5": (9.625, 0.145),
    "0.5*mean+0.5*cvar_0.25": (7.35, 0.25),
}
# Each is the largest value over some reweightings of the examples.
SHIFTS = {
    "chi_square_0.5": (7.527525, 0.312132),
    "chi_square_1": (8.264911, 0.4),
    "chi_square_20": (10, 1),
    "kl_0.1": (6.771320, 0.256866),
    "kl_1": (9.114945, 0.689217),
    "kl_3": (10, 1),
    "cvar_0.25_smoothed_1": (7.270833, 0.1225),
    "cvar_0.25_smoothed_0.1": (8.94, 0.3),
}
REFERENCE |= SHIFTS
# Users' own risks, each beside the built-in one that it must equal.
TWINS = [
    (risks.Distortion(lambda t: 1 - (1 - t) ** 2, "own_g", lipschitz=2), "extremile_2"),
    (risks.Spectral(lambda u: (u > 0.75) * 4.0, "own_step", lipschitz=4), "cvar_0.25"),
    (risks.Spectral(lambda u: 0.5 / (1 - u).sqrt(), "own_pole"), "power_0.5"),
    (risks.OCE(torch.expm1, "own_oce"), "entropic_1"),
    (risks.OCE(lambda x: x.relu() * 4, "own_kink"), "cvar_0.25"),
    (risks.InvertedOCE(torch.expm1, "own_inverted"), "entropic_-1"),
    (risks.InvertedOCE(lambda x: x.relu() * 4, "own_inverted_kink"), "inverted_cvar_0.25"),
]
REFERENCE |= {risk.name: REFERENCE[twin] for risk, twin in TWINS}
BUILT_IN = [risks.parse(name) for name in REFERENCE if not name.startswith("own")]
ALL = BUILT_IN + [risk for risk, _ in TWINS]
DISTORTIONS = [risk for risk in ALL if isinstance(risk, risks.DistortionRisk)]
GROUPED = risks.resolve(
    [
        "group_max",
        "group_mean",
        "group_cvar_0.5",
        "group_kl",
        "group_variance",
        "group_max_smoothed_1",
        "0.5*cvar_0.3+group_chi_square",
    ]
)


def over(chosen):
    return pytest.mark.parametrize("risk", chosen, ids=str)


def draw(seed, n, tied=False, dtype=torch.float64):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.integers(-2, 4, n) / 2 if tied else rng.normal(size=n), dtype=dtype)


def close(a, b, tolerance=1e-7):
    torch.testing.assert_close(a, b, atol=tolerance, rtol=tolerance)
