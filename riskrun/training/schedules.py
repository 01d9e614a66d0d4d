"""The learning rate η at each step."""

import math

from riskrun.training.settings import Settings


def learning_rate(settings: Settings, step: int, total: int) -> float:
    """η at ``step``, counted from 0, of ``total``."""
    if settings.schedule == "theory":
        assert settings.beta is not None
        return 1 / (settings.beta * math.sqrt(total))
    warmup_steps = math.ceil(settings.warmup * total)
    if step < warmup_steps:
        return settings.rate * (step + 1) / warmup_steps
    if settings.schedule == "step":
        return settings.rate * settings.gamma ** sum(step / total >= x for x in settings.milestones)
    step, total = step - warmup_steps, max(total - warmup_steps, 1)
    if settings.schedule == "cosine":
        return settings.rate * (1 + math.cos(math.pi * step / total)) / 2
    return settings.rate * (1 - step / total) if settings.schedule == "linear" else settings.rate


def stationarity_bound(settings: Settings, first_risk: float, steps: int, total: int) -> float:
    """Corollary 6.1's bound on the mean of ‖∇ρ‖² over the first ``steps`` of ``total``.

    The unknown optimum ρ* is taken as 0, which can only raise the bound on a non-negative risk.
    At the last step, with ``noise=1``, this is (2β/√T)(ρ(θ₁) + 1/(2β)).
    """
    assert settings.beta is not None
    rate = learning_rate(settings, 0, total)
    return 2 * first_risk / (rate * steps) + settings.beta * rate * settings.noise**2
