"""One suite that every risk passes."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from risk_cases import ALL, BUILT_IN, DISTORTIONS, REFERENCE, SHIFTS, TWINS, close, draw, over
from scipy.optimize import linprog

from riskrun import risks
from riskrun.errors import InputError
from riskrun.risks import Sample, divergence, smoothed, sorting


def test_the_suite_covers_every_family():
    assert {risk.family for risk in BUILT_IN} >= set(risks.FAMILIES)
    defaults = risks.resolve(None)
    assert len(defaults) == 18 and len({risk.family for risk in defaults}) == 15


@over(ALL)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_reference_values(risk, dtype):
    samples = [[3, 1, 2, 10, 4, 5, 9, 6, 7, 8], [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]]
    for sample, expected in zip(samples, REFERENCE[risk.name], strict=True):
        losses = torch.tensor(sample, dtype=dtype)
        assert risk(losses).item() == pytest.approx(expected, abs=2e-6)
        assert risk(losses).dtype == torch.promote_types(dtype, torch.float32)
        assert risks.evaluate([risk], losses)[risk.name].item() == pytest.approx(expected, abs=1e-6)
        assert losses.tolist() == sample


@over(ALL)
@pytest.mark.parametrize("weighted", [False, True])
def test_gradcheck(risk, weighted):
    losses = draw(0, 7).requires_grad_()
    weights = draw(1, 7).abs() if weighted else None
    assert torch.autograd.gradcheck(lambda x: risk(x, weights), losses)
    close(risk.gradient(losses, weights), torch.autograd.grad(risk(losses, weights), losses)[0])


@over(ALL)
@pytest.mark.parametrize("n", [1, 2, 3, 20, 101])
def test_properties(risk, n):
    for tied in (False, True):
        x = draw(n, n, tied)
        value, shift = risk(x), 0 if risk.name == "variance" else 2.5
        close(risk(x + 2.5), value + shift)
        if "variance" not in risk.name:
            assert risk(x + draw(n + 1, n).relu()) >= value - 1e-9
            assert x.min() - 1e-9 <= value <= x.max() + 1e-9

        order = torch.tensor(np.random.default_rng(n).permutation(n))
        close(risk(x[order]), value)
        close(risk.gradient(x[order]), risk.gradient(x)[order])

        counts = torch.tensor(np.random.default_rng(n).integers(0, 4, n))
        counts[0] += 1
        repeats = torch.arange(n).repeat_interleave(counts)
        close(risk(x, weights=counts * 0.1), risk(x[repeats]))
        close(risks.evaluate([risk], x, counts)[risk.name], risk(x[repeats]))
        summed = torch.zeros_like(x).index_add(0, repeats, risk.gradient(x[repeats]))
        close(risk.gradient(x, counts), summed)


@over([risk for risk in ALL if risk.holder(2.0)])
def test_holder_constant(risk):
    constant, exponent = risk.holder(2.0)
    rng = np.random.default_rng(0)
    for trial in range(20):
        support = np.array([0.0, 2.0]) if trial % 2 else np.sort(rng.uniform(0, 2, 5))
        p, q = rng.dirichlet(np.full(len(support), 0.3), size=2)
        q = p + rng.choice([1, 0.01]) * (q - p)
        distance = np.abs(np.cumsum(p - q)).max()
        assert abs(risk(support, p) - risk(support, q)) <= constant * distance**exponent + 1e-9


@over([risk for risk in DISTORTIONS if risk.holder(1) and risk.holder(1).exponent == 1])
def test_lipschitz_constant_is_the_steepest_slope(risk):
    slopes = risk.levels(torch.linspace(0, 1, 100_001, dtype=torch.float64)).diff() * 100_000
    assert risk.holder(3.0).constant == pytest.approx(3 * slopes.max().item(), rel=1e-3)


@over(ALL)
@pytest.mark.parametrize("n", [5, sorting.SMALL + 5])
@pytest.mark.parametrize("nan", [math.nan, -math.nan])
def test_nan_in_gives_nan_out(risk, n, nan):
    x = draw(0, n, dtype=torch.float32)
    x[2] = nan
    weights = (torch.arange(n) != 2).float()
    assert risk(x).isnan() and risk(x, weights).isnan()
    assert risks.evaluate([risk], x)[risk.name].isnan()
    assert risks.evaluate([risk], x, weights)[risk.name].isnan()


@over(ALL)
def test_an_example_of_weight_zero_does_not_count(risk):
    close(risk([1.0, math.inf, 2.0, 1e300], [1, 0, 1, 0]), risk([1.0, 2.0]))


@pytest.fixture
def few_bisections(monkeypatch):
    """Operations on meta tensors are slow, and every bisection is like the first."""
    for module in (divergence, smoothed):
        monkeypatch.setattr(module, "BISECTIONS", 2)
    monkeypatch.setattr(smoothed, "FEW", 0)


@over(ALL)
@pytest.mark.usefixtures("few_bisections")
@pytest.mark.parametrize("weighted", [False, True])
def test_no_value_is_read_on_the_host(risk, weighted):
    """A meta tensor has no values, so anything that would synchronise a GPU raises."""
    x = torch.empty(50, device="meta", requires_grad=True)
    weights = torch.empty(50, device="meta") if weighted else None
    risk(x, weights).backward()
    assert x.grad.shape == (50,)
    assert risks.evaluate([risk], x.detach(), weights)[risk.name].is_meta
    if risk.name in SHIFTS:
        table = Sample(x.detach(), weights).sorted()
        assert risk.influence(table)(*[table.values] * 3).is_meta


@over(DISTORTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [9, sorting.SMALL + 952, 66_000])
def test_the_cpu_fast_paths_equal_the_plain_path(risk, dtype, n):
    zeros = torch.tensor([0.0, -0.0, 1.0], dtype=dtype).repeat(n // 3)
    rounded = draw(0, n, dtype=dtype).round(decimals=2)
    strided = draw(1, 2 * n, dtype=dtype)[::2]
    for x in (strided, strided.abs(), draw(2, n, True, dtype), rounded, zeros, zeros * 0):
        plain = risk._device_shares(Sample(x))
        torch.testing.assert_close(risk._host_shares(Sample(x)), plain, atol=1e-12, rtol=1e-6)
        close(risk(x).double(), plain.double() @ x.double(), 1e-6)


@pytest.mark.parametrize("odd", [math.nan, -math.nan, math.inf, -math.inf])
def test_the_radix_sort_hands_over_what_is_not_finite(odd):
    x = draw(0, 33_000, dtype=torch.float32)
    x[2] = odd
    for value in (risks.HRM()(x), risks.evaluate([risks.HRM()], x)["hrm_0.3_0.4"]):
        np.testing.assert_equal(value.item(), odd)


@over(DISTORTIONS)
def test_weights_made_in_blocks_equal_those_made_at_once(risk):
    n = 2**17 + 1
    whole = risk.levels(torch.arange(n, -1, -1, dtype=torch.float64) / n)
    close(risk._profile(n, torch.device("cpu")).levels, whole, 1e-14)


@over(ALL)
@pytest.mark.parametrize("weighted", [False, True])
def test_influence_on_a_fresh_table_is_the_exact_gradient(risk, weighted):
    for x in (draw(0, 40), draw(0, 40, tied=True)):
        weights = draw(1, 40).abs() if weighted else torch.ones(40, dtype=torch.float64)
        mass = weights / weights.sum()
        slope = risk.influence(Sample(x, weights if weighted else None).sorted())
        close(slope(x, x, mass) * mass, risk.gradient(x, weights), 1e-6)


@over([risk for risk in BUILT_IN if risk.name not in ("entropic_100", *SHIFTS)])
def test_influence_ranks_the_current_loss_in_place_of_the_stored_one(risk):
    stored, mass = draw(0, 20), torch.tensor([1 / 20], dtype=torch.float64)
    slope = risk.influence(Sample(stored).sorted())
    for i, loss in [(0, 5.0), (3, -5.0), (int(stored.argmax()), 0.1), (5, stored[6].item())]:
        fresh = stored.clone()
        fresh[i] = loss
        close(slope(fresh[[i]], stored[[i]], mass) * mass, risk.gradient(fresh)[[i]])


@pytest.mark.parametrize(("n", "alpha"), [(100, 0.29), (7, 0.3), (5, 0.01), (30, 1.0)])
def test_cvar_equals_its_linear_programme(n, alpha):
    x = draw(n, n)
    best = linprog(-x.numpy(), A_eq=np.ones((1, n)), b_eq=[1], bounds=(0, 1 / (alpha * n)))
    assert risks.CVaR(alpha)(x).item() == pytest.approx(-best.fun, abs=1e-9)


def test_rounding_gives_an_outlier_no_weight():
    for k in range(1, 100):
        x = torch.cat([torch.ones(k), torch.full((100 - k,), math.inf)]).double()
        for weights in (None, torch.full((100,), 0.1)):
            assert risks.InvertedCVaR(k / 100)(x, weights).item() == pytest.approx(1)
            assert risks.CVaR(k / 100)(-x, weights).item() == pytest.approx(-1)
            assert risks.ValueAtRisk((100 - k) / 100)(x, weights).item() == pytest.approx(1)


def test_entropic_extremes():
    x = torch.tensor([1e4, 2e4, 0.0], dtype=torch.float16)
    assert risks.Entropic(100)(x).item() == pytest.approx(2e4)
    assert risks.Entropic(1e-14)([1.0, 2.0]).item() == pytest.approx(1.5, abs=1e-9)
    assert risks.Entropic(1)([0.0, 100.0], [1, 1e-30]).item() == pytest.approx(
        100 + math.log(1e-30)
    )
    assert risks.Entropic(1)([0.0, math.inf]).item() == math.inf


@pytest.mark.parametrize("differentiable", [False, True])
def test_many_risks_sort_once(monkeypatch, differentiable):
    calls = []
    for name in ("rank", "sorted_values"):
        real = getattr(sorting, name)
        monkeypatch.setattr(sorting, name, lambda x, real=real: calls.append(1) or real(x))
    values = risks.evaluate(risks.resolve(None), draw(0, 50).requires_grad_(differentiable))
    assert len(calls) == 1
    assert values["hrm_0.3_0.4"].requires_grad == differentiable


def test_risks_work_under_torch_func_and_inference_mode():
    risk, x = risks.HRM(), draw(0, 9)
    close(torch.func.grad(risk)(x), risk.gradient(x))
    with torch.inference_mode():
        close(TWINS[3][0](x), risks.Entropic(1)(x))
    assert pickle.loads(pickle.dumps(risk)) == risk


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("cvar", "cvar_0.05"),
        ("CVaR_1.0", "cvar_1"),
        ("cvar_5e-1", "cvar_0.5"),
        ("hrm_.2_.80", "hrm_0.2_0.8"),
        ("variance - 2e-1*entropic_-1e-3", "variance-0.2*entropic_-0.001"),
        ("chi_square", "chi_square_1"),
        ("max_smoothed_1e-2", "max_smoothed_0.01"),
        ("mean+2*Group_CVaR_smoothed", "mean+2*group_cvar_0.05_smoothed_0.1"),
    ],
)
def test_names(spelling, name):
    assert risks.parse(spelling).name == risks.parse(name).name == name


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: risks.parse("cvarr_0.1"), "Did you mean cvar"),
        (lambda: risks.parse("cvar_nan"), "alpha=nan"),
        (lambda: risks.parse("cvar_5%"), "plain numbers"),
        (lambda: risks.parse("mean_2"), "too many"),
        (lambda: risks.parse("cpt_0.2"), "exponent=0.2"),
        (lambda: risks.parse("entropic_0"), "aversion=0"),
        (lambda: risks.parse("kl_0"), "radius=0"),
        (lambda: risks.parse("group_maxx"), "Did you mean group_max"),
        (lambda: risks.parse("hrm_smoothed_1"), "concave"),
        (lambda: risks.parse("value_at_risk_1e-6_smoothed_1"), "concave"),
        (lambda: risks.parse("kl_smoothed_1"), "distortion"),
        (lambda: risks.parse("cvar_smoothed_-1"), "smoothing=-1"),
        (lambda: risks.parse("cvar_smoothed_x"), "plain numbers"),
        (lambda: risks.parse("group_max")([1.0]), "dataset.group=COLUMN"),
        (lambda: risks.parse("mean+exceedance").gradient([1.0]), "no gradient"),
        (lambda: risks.Grouped(risks.parse("group_max")), "no groups itself"),
        (lambda: risks.Mean()(torch.tensor(1.0)), "reduction='none'"),
        (lambda: risks.Mean()([]), "one loss per example"),
        (lambda: risks.Mean()([1.0, 2.0], [1, -1]), "non-negative"),
        (lambda: risks.Mean()([1.0, 2.0], [1]), "one weight per example"),
        (lambda: risks.Distortion(lambda t: 1 - t), r"g\(0\) = 0"),
        (lambda: risks.Distortion(lambda t: t + torch.sin(2 * math.pi * t)), "non-decreasing"),
        (lambda: risks.Distortion(lambda t: min(2 * t, 1)), "torch operations"),
        (lambda: risks.Distortion(lambda t: t * t, lipschitz=1.5), "steeper"),
        (lambda: risks.Spectral(lambda u: u), "integrate to 1"),
        (lambda: risks.OCE(torch.square), "non-decreasing"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_library_imports_nothing_heavy():
    code = (
        "import sys, riskrun.risks\n"
        "print({'hydra', 'torchvision', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


class WithoutFloat64(torch.Tensor):
    """Stands for a tensor on Apple's MPS."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            assert getattr(result, "dtype", None) != torch.float64, function
        return result


@pytest.mark.on_cpu
@over(risks.resolve(["hrm", "entropic", "variance", "kl", "max_smoothed", "group_max"]))
def test_a_device_without_float64(risk):
    x = draw(0, 9, dtype=torch.float32).requires_grad_()
    plain = x, x.detach().abs(), torch.arange(9) % 2
    losses, *rest = (part.as_subclass(WithoutFloat64) for part in plain)
    value, evaluated = risk(losses, *rest), risks.evaluate([risk], losses.detach(), *rest)
    results = value, evaluated[risk.name], risk.gradient(losses, *rest)
    assert all(type(result) is WithoutFloat64 for result in results)
    expected = risk(*plain), risk(*plain), risk.gradient(*plain)
    close([result.cpu() for result in results], expected, 1e-6)
    close(torch.autograd.grad(value.cpu(), x)[0], expected[2], 1e-6)
