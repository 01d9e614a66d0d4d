"""The risks on CUDA, against the CPU."""

import pytest
import torch
from cuda_support import deterministic_algorithms, no_synchronisation
from risk_cases import ALL, GROUPED, close, draw, over

from riskrun import risks
from riskrun.risks.sample import uniform_survival

pytestmark = pytest.mark.cuda


@over(ALL + GROUPED)
@pytest.mark.parametrize("weighted", [False, True])
def test_risks_match_the_cpu_without_synchronising(risk, weighted):
    n = 490  # times its reciprocal, this is below 1
    x, weights = draw(0, n, tied=True), draw(1, n).abs() if weighted else None
    on_gpu, gpu_weights = x.cuda().requires_grad_(), weights.cuda() if weighted else None
    groups = torch.arange(n) % 7 * 3
    gpu_groups = groups.cuda()
    with no_synchronisation():
        value = risk(on_gpu, gpu_weights, gpu_groups)
        value.backward()
        evaluated = risks.evaluate([risk], on_gpu.detach(), gpu_weights, gpu_groups)[risk.name]
    close([value.cpu(), evaluated.cpu()], [risk(x, weights, groups)] * 2)
    close(on_gpu.grad.cpu(), risk.gradient(x, weights, groups))


@pytest.mark.parametrize("n", [49, 100, 490])
def test_each_share_of_the_examples_is_rounded_once(n):
    shares = uniform_survival(n, torch.device("cuda"))
    assert shares.tolist() == [k / n for k in range(n, -1, -1)]


def test_smoothing_many_losses_matches_the_cpu():
    risk, x = risks.parse("cvar_0.2_smoothed_0.1"), draw(0, 5000)
    with deterministic_algorithms():
        close(risk.gradient(x.cuda()).cpu(), risk.gradient(x))


@pytest.mark.parametrize("kept_on", ["cpu", "cuda"])
@pytest.mark.parametrize("used_on", ["cpu", "cuda"])
def test_an_own_function_may_hold_a_tensor(kept_on, used_on):
    four = torch.tensor([4.0], device=kept_on)
    x, cvar = draw(0, 20), risks.CVaR(0.25)
    for own in (
        risks.Distortion(lambda t: (four * t).clamp(max=1)),
        risks.Spectral(lambda u: four * (u > 0.75)),
        risks.OCE(lambda excess: four * excess.relu()),
    ):
        close(own.gradient(x.to(used_on)).cpu(), cvar.gradient(x))
