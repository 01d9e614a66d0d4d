"""Divergence balls, smoothed distortions, risks of groups, and exceedance."""

import math

import numpy as np
import pytest
import torch
from risk_cases import GROUPED, close, draw, over
from scipy.optimize import isotonic_regression, minimize_scalar
from scipy.special import logsumexp

from riskrun import risks
from riskrun.risks import Sample, divergence, smoothed
from riskrun.runs.parts import describe_risk, make_risk

BALLS = risks.resolve(["chi_square_0.01", "chi_square_3", "kl_0.001", "kl_0.5", "kl_2.5"])
SMOOTHED = risks.resolve(
    ["cvar_0.2_smoothed_0.3", "max_smoothed_0.02", "extremile_3_smoothed_0.5", "power_smoothed"]
)


def cases(count, n=14):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        x = draw(seed, n, tied=seed % 3 == 1).numpy()
        p = rng.dirichlet(np.ones(n)) if seed % 2 else np.full(n, 1 / n)
        yield np.exp(2 * x) if seed % 3 == 2 else x, p, p if seed % 2 else None


@over(BALLS + SMOOTHED)
def test_values_and_weights_equal_a_convex_solvers(risk):
    cp = pytest.importorskip("cvxpy")
    for x, p, weights in cases(4, n=7):
        q = cp.Variable(len(x), nonneg=True)
        gain, chi_square = q @ x, cp.sum_squares(cp.multiply(q - p, p**-0.5))
        if isinstance(risk, risks.Smoothed):  # no set of examples gets more than g of its mass
            sets = (np.arange(1, 2 ** len(x) - 1)[:, None] >> np.arange(len(x))) & 1
            limit = sets @ q <= risk.risk.levels(torch.tensor(sets @ p)).numpy()
            gain -= risk.smoothing * chi_square
        else:
            distance = cp.sum(cp.rel_entr(q, p)) if risk.family == "kl" else chi_square
            limit = distance <= risk.radius
        best = cp.Problem(cp.Maximize(gain), [cp.sum(q) == 1, limit]).solve(cp.CLARABEL)
        assert risk(x, weights).item() == pytest.approx(best, rel=1e-6, abs=1e-6)
        if len(set(x)) == len(x):
            np.testing.assert_allclose(risk.gradient(x, weights), q.value, atol=1e-3)


@pytest.mark.parametrize("radius", [1e-9, 0.1, 5.0])
def test_heavy_tails_agree_with_the_duals(radius):
    x = np.random.default_rng(0).pareto(0.7, 5000)
    duals = {
        risks.KL: lambda u: np.exp(u) * (radius + logsumexp(x / np.exp(u), b=1 / len(x))),
        risks.ChiSquare: lambda u: (
            (shift := x.max() - np.exp(u))
            + np.sqrt((1 + radius) * np.mean(np.maximum(x - shift, 0) ** 2))
        ),
    }
    for family, dual in duals.items():
        least = minimize_scalar(dual, bounds=(0, 25), options={"xatol": 1e-12}).fun
        assert family(radius)(x).item() == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize(
    ("risk", "few"), [*((r, 0) for r in BALLS + SMOOTHED), *((r, 100) for r in SMOOTHED)], ids=str
)
def test_the_path_for_other_devices_equals_the_cpus(risk, few, monkeypatch):
    monkeypatch.setattr(smoothed, "FEW", few)
    odd = [[2.0], [0.1] * 5, [1e300, -1e300, 0.0], [1e-300, 0.0, 0.0]]
    samples = [(x, w) for x, _, w in cases(6, n=60)] + [(x, None) for x in odd]
    samples.append((draw(0, 60), np.arange(60) % 3))
    expected = [risk.gradient(*sample) for sample in samples]
    monkeypatch.setattr(smoothed, "is_eager", lambda tensor: False)
    for (x, weights), shares in zip(samples, expected, strict=True):
        sample = Sample(x, weights)
        sample.on_host = False
        close(risk.shares(sample), shares, 1e-9)
        assert shares.sum().item() == pytest.approx(1) and (shares >= 0).all()


@over(BALLS + SMOOTHED)
def test_an_infinite_loss_with_weight_counts(risk):
    assert risk([1.0, math.inf, 2.0]).item() == math.inf


def test_a_loss_that_the_worst_weights_leave_out_may_be_infinitely_low():
    for risk in risks.resolve(["chi_square_1", "kl_0.6", "cvar_0.5_smoothed_1"]):
        close(risk([1.0, -math.inf, 2.0, 3.0]), risk([1.0, -1e6, 2.0, 3.0]), 1e-4)


@pytest.mark.parametrize(("on_cpu", "few"), [(True, 0), (False, 0), (False, 100)])
def test_smoothing_is_exact_beside_huge_losses(on_cpu, few, monkeypatch):
    monkeypatch.setattr(smoothed, "FEW", few)
    monkeypatch.setattr(smoothed, "is_eager", lambda tensor: on_cpu)
    risk, weights = risks.parse("extremile_3_smoothed_0.5"), draw(1, 12).abs()
    x = draw(0, 10).tolist()
    close(risk.gradient([-1e18, *x, 1e18], weights), risk.gradient([-99, *x, 99], weights))
    close(risk.gradient([1e30] * 12, weights), weights / weights.sum())


@pytest.mark.parametrize("n", [1, 2, 30, 3000])
def test_isotonic_blocks_equal_scipys(n):
    rng = np.random.default_rng(n)
    mass = rng.uniform(0.1, 1, n)
    for y in (rng.normal(size=n), np.sort(rng.normal(size=n)) - (np.arange(n) % 500 > 400)):
        ends = torch.tensor([y.min(), y.max()])
        on_device = smoothed.blocks_on_device(torch.tensor(y * mass), torch.tensor(mass), *ends)
        for blocks in (smoothed.blocks_on_host(y * mass, mass), on_device.numpy()):
            fitted = np.bincount(blocks, y * mass)[blocks] / np.bincount(blocks, mass)[blocks]
            np.testing.assert_allclose(fitted, isotonic_regression(y, weights=mass).x, atol=1e-9)


@over(BALLS + SMOOTHED)
def test_influence_follows_a_loss_that_has_moved(risk):
    stored, mass = draw(0, 2000), torch.tensor([1 / 2000], dtype=torch.float64)
    slope = risk.influence(Sample(stored).sorted())
    for i, loss in enumerate([-1.0, 0.5, 1.2, 2.0]):
        fresh = stored.clone()
        fresh[i] = loss
        close(slope(fresh[[i]], stored[[i]], mass), risk.gradient(fresh)[[i]] * 2000, 0.05)
    assert 0 < slope(mass * 1e9, stored[:1], mass) * mass <= 1


LABELS = [0, 0, 1, 1, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    "groups",
    [
        LABELS,
        torch.tensor(LABELS) * -(10**12),
        np.array(["b", "a", "é"])[LABELS],
        np.array([None, math.nan, "a"], dtype=object)[LABELS],
        np.array([0.5, math.nan, 2])[LABELS],
        [(k > 0, k > 1) for k in LABELS],
        np.array([[math.nan, 0], [math.nan, 1], [0, 1]])[LABELS],
    ],
)
def test_group_reference_values_with_any_labels(groups):
    losses = torch.arange(1, 11, dtype=torch.float16)
    expected = {"group_max": 9, "group_mean": 5.166667, "group_cvar_0.5": 7.666667}
    evaluated = risks.evaluate(risks.resolve(expected), losses, groups=groups)
    for name, value in expected.items():
        assert risks.parse(name)(losses, groups=groups).item() == pytest.approx(value)
        assert evaluated[name].item() == pytest.approx(value)
        assert evaluated[name].dtype == torch.float64


@over(GROUPED)
def test_group_gradients_and_weights(risk):
    x, groups = draw(0, 12).requires_grad_(), torch.arange(12) % 4 * 7
    counts = torch.tensor([1, 0, 2, 3, 0, 0, 1, 1, 2, 0, 1, 4])  # one group has no weight
    for weights in (None, counts):
        assert torch.autograd.gradcheck(lambda x, w=weights: risk(x, w, groups), x)
        (expected,) = torch.autograd.grad(risk(x, weights, groups), x)
        close(risk.gradient(x, weights, groups), expected)
        # Under a transform, the labels are numbered as they are off the CPU.
        close(torch.func.grad(risk)(x, weights, groups), expected)
    repeats = torch.arange(12).repeat_interleave(counts)
    spoilt = torch.where(counts == 0, math.inf, x)
    close(risk(spoilt, counts, groups), risk(x[repeats], groups=groups[repeats]))
    assert risk(torch.where(counts == 0, math.nan, x), counts, groups).isnan()


@over(GROUPED)
def test_group_risks_read_no_value_on_the_host(risk, monkeypatch):
    for module in (divergence, smoothed):
        monkeypatch.setattr(module, "BISECTIONS", 1)
    x = torch.empty(50, device="meta", requires_grad=True)
    for groups in (torch.empty(50, dtype=torch.long, device="meta"), np.arange(50) % 3):
        for weights in (None, x.detach()):
            risk(x, weights, groups).backward()
            assert risk.gradient(x, weights, groups).is_meta
            assert risks.evaluate([risk], x.detach(), weights, groups)[risk.name].is_meta


def test_tied_groups_share_the_weight():
    groups, sizes = np.repeat([0, 1, 2], [3, 7, 30]), np.repeat([3, 7, 30], [3, 7, 30])
    shares = risks.parse("group_max").gradient([0.1] * 40, groups=groups)
    np.testing.assert_allclose(shares, 1 / (3 * sizes))


def test_a_risk_splits_into_what_sees_groups_and_what_does_not():
    risk = risks.parse("mean+2*group_max-group_mean")
    plain, of_means = risk.split()
    assert risk.needs_groups and (plain.name, of_means.name) == ("mean", "2*max-mean")
    assert of_means.between([0.1, 0.4], [0.3, 0.5]) == pytest.approx((0.4, 0.75))
    assert risks.Grouped(of_means).name == "2*group_max-group_mean"
    assert plain.split() == (plain, None) and not plain.needs_groups


def test_exceedance():
    risk, x = risks.parse("exceedance_7"), torch.arange(1.0, 11.0)
    assert risk(x).item() == risks.evaluate([risk], x)[risk.name].float().item()
    assert risk(x.double()).item() == 0.3
    assert risk(x, x).item() == pytest.approx(27 / 55)
    assert risk([1.0, math.nan]).isnan() and risk([1.0, math.inf]).item() == 0.5
    assert risks.parse("group_exceedance_4")(x, groups=LABELS).item() == pytest.approx(2 / 3)
    assert risk(x.to("meta")).is_meta


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ({"kind": "kl", "radius": 2}, "kl_2"),
        ({"kind": "cvar", "smoothing": 0}, "cvar_0.05"),
        ({"kind": "cvar_0.3", "smoothing": 2}, "cvar_0.3_smoothed_2"),
        ({"kind": "group_cvar", "alpha": 0.3, "smoothing": 1}, "group_cvar_0.3_smoothed_1"),
        ({"kind": "group_chi_square_2"}, "group_chi_square_2"),
        ({"kind": "mean+group_max"}, "mean+group_max"),
    ],
)
def test_a_configuration_describes_the_risk_that_it_makes(spec, name):
    risk = make_risk(spec, "objective")
    assert risk.name == make_risk(describe_risk(risk), "objective").name == name


def test_what_cannot_be_trained_is_refused(refused):
    assert "select=exceedance_2" in refused("train objective=exceedance objective.threshold=2")
    assert "dataset.group=" in refused("train objective=group_max")
    assert "plain numbers" in refused("train objective=cvar_smoothed_1_2")
    assert "concave" in refused("train objective=hrm objective.smoothing=1")
