"""``optimizer=exact`` against a convex solver and known optima."""

import json
import math
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import assert_same_run, houses
from torch import nn

import riskrun
from riskrun import risks
from riskrun.data import TableSource
from riskrun.errors import InputError
from riskrun.runs.run import Run
from riskrun.training.exact import newton, program

KINK = risks.OCE(lambda x: 4 * x.relu(), "kink")


def cvar(cp, x, p, alpha):
    shift = cp.Variable()
    return shift + p @ cp.pos(x - shift) / alpha


def smoothed_cvar(cp, x, p, groups):
    part = cp.Variable(len(p))  # the conjugate of a sum is the least of the conjugates' sums
    centre = cp.Variable()
    return cvar(cp, x - part, p, 0.3) + p @ part + p @ cp.square(part - centre) / (4 * 0.2)


def chi_square(cp, x, p, radius):
    shift = cp.Variable()
    return shift + math.sqrt(1 + radius) * cp.norm(cp.multiply(p**0.5, cp.pos(x - shift)))


def kl(cp, x, p, groups):
    shift, heat, excess = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(len(p))
    limit = cp.transforms.indicator([x - shift + cp.rel_entr(heat, excess) <= 0])
    return shift + heat * (0.4 - 1) + p @ excess + limit


def group_means(x, p, groups):
    members = (groups == np.unique(groups)[:, None]) * p
    return (members / members.sum(1, keepdims=True)) @ x


#: Each risk in the convex solver's terms.
PROGRAMS = {
    "mean": lambda cp, x, p, groups: p @ x,
    "cvar_0.1": lambda cp, x, p, groups: cvar(cp, x, p, 0.1),
    "max": lambda cp, x, p, groups: cp.max(x),
    "cvar_0.3_smoothed_0.2": smoothed_cvar,
    "chi_square_2": lambda cp, x, p, groups: chi_square(cp, x, p, 2),
    "kl_0.4": kl,
    "entropic_2": lambda cp, x, p, groups: cp.log_sum_exp(2 * x + np.log(p)) / 2,
    "group_max": lambda cp, x, p, groups: cp.max(group_means(x, p, groups)),
    "0.5*cvar_0.5+2*group_chi_square_0.3": lambda cp, x, p, groups: (
        0.5 * cvar(cp, x, p, 0.5)
        + 2 * chi_square(cp, group_means(x, p, groups), np.full(3, 1 / 3), 0.3)
    ),
    "kink": lambda cp, x, p, groups: cvar(cp, x, p, 0.25),
}


def solve(x, y, *rest, outputs=1, bias=True, **keys):
    model = nn.Linear(x.shape[1], outputs, bias, dtype=torch.tensor(x).dtype)
    data = tuple(part if part is None else torch.tensor(part) for part in (x, y, *rest))
    return riskrun.train(model, data, optimizer="exact", risks=[], device="cpu", **keys)


def check_a_random_problem(name, loss, seed):
    cp = pytest.importorskip("cvxpy")
    rng, n = np.random.default_rng(seed), 40
    x, groups = rng.normal(size=(n, 3)) * [1, 5, 0.2] + [0, 3, 0], np.arange(n) % 3
    weights = rng.uniform(0.2, 2, n) if seed % 2 else None
    decay, bias = 0.05 * (seed % 3 == 1), seed % 5 != 4
    outputs = 1 + seed % 3 if loss == "cross_entropy" else 1 + (seed % 4 == 3)
    signal = x[:, :1] * np.arange(1, outputs + 1) + rng.standard_t(3, (n, outputs))
    columns = np.c_[x, np.ones(n)] if bias else x
    theta = cp.Variable((columns.shape[1], outputs))
    if loss == "cross_entropy":
        y = np.digitize(signal[:, 0], [0, 1] if outputs == 3 else [0])
        logits = columns @ theta if outputs > 1 else cp.hstack([np.zeros((n, 1)), columns @ theta])
        losses = cp.log_sum_exp(logits, axis=1) - logits[np.arange(n), y]
    else:
        errors, y = columns @ theta - signal, signal if outputs > 1 else signal[:, 0]
        losses = cp.sum(errors**2 if loss == "squared" else cp.huber(errors, 0.5) / 2, axis=1)
    p, above = np.full(n, 1 / n) if weights is None else weights / weights.sum(), cp.Variable(n)
    objective = PROGRAMS[name](cp, above, p, groups) + decay / 2 * cp.sum_squares(theta)
    optimum = cp.Problem(cp.Minimize(objective), [above >= losses]).solve(cp.CLARABEL)

    risk = KINK if name == "kink" else risks.parse(name)
    keys = {"objective": risk, "loss": loss, "weight_decay": decay}
    result = solve(x, y, weights, groups, outputs=outputs, bias=bias, **keys)
    ridge = sum(float(part.detach().square().sum()) for part in result.model.parameters())
    reached = result.metrics["objective"].iloc[-1] + decay / 2 * ridge
    assert result.facts["gap"] <= 1e-6
    assert reached == pytest.approx(optimum, rel=2e-6)
    assert reached - result.facts["lower_bound"] <= (result.facts["gap"] + 1e-12) * reached
    # The solver's optimum is itself approximate. Its coefficients' true objective is not.
    theirs = risk(losses.value, weights, groups).item() + decay / 2 * (theta.value**2).sum()
    assert result.facts["lower_bound"] <= theirs


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        (name, loss)
        for name in PROGRAMS
        for loss in ("squared", "huber_0.5", "cross_entropy")
        if name != "kink" or loss == "squared"  # an OCE is slow
    ],
)
def test_random_problems_agree_with_a_convex_solver(name, loss):
    check_a_random_problem(name, loss, seed=list(PROGRAMS).index(name) + len(loss))


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "kink"])
def test_they_agree_without_a_written_hessian_too(name, monkeypatch):
    monkeypatch.setattr(program, "DENSE_COEFFICIENTS", 0)
    place = list(PROGRAMS).index(name)
    check_a_random_problem(name, ("cross_entropy", "huber_0.5")[place % 3 == 2], seed=place + 1)


def test_thirty_thousand_coefficients_are_solved_as_scikit_learn_solves_them():
    rng = np.random.default_rng(0)
    y, centres = np.arange(120) % 60, rng.normal(size=(60, 500))
    x = 0.1 * (centres[y] + rng.normal(size=(120, 500)))
    result = solve(x, y, outputs=60, bias=False, weight_decay=0.01)
    theirs = LogisticRegression(C=1 / (0.01 * 120), fit_intercept=False, tol=1e-8).fit(x, y)
    optimum = log_loss(y, theirs.predict_proba(x)) + 0.01 / 2 * np.square(theirs.coef_).sum()
    assert optimum * (1 - 1e-6) <= result.facts["lower_bound"] <= optimum
    np.testing.assert_allclose(result.model.weight.detach(), theirs.coef_, atol=2e-3)


@pytest.mark.parametrize("loss", ["squared", "huber_0.1", "cross_entropy"])
@pytest.mark.parametrize("name", ["cvar_0.3", "extremile_3", "group_kl_0.5"])
def test_the_bound_holds_far_from_the_optimum(name, loss, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = x[:, 0] + rng.standard_t(2, 60)
    data = x, (y > 0).astype(int) if loss == "cross_entropy" else y, None, np.arange(60) % 4
    optimum = solve(*data, objective=name, loss=loss, tolerance=1e-10).metrics["objective"].min()
    monkeypatch.setattr(newton, "STAGES", 2)
    monkeypatch.setattr(newton, "STEPS", 1)
    hasty = solve(*data, objective=name, loss=loss, tolerance=1e-12)
    assert 0 <= hasty.facts["lower_bound"] <= optimum
    assert hasty.facts["gap"] > 1e-12 and "Not solved" in hasty.remarks[0]


@pytest.mark.parametrize(("objective", "optimum"), [("mean", 0.165711), ("cvar", math.log(2))])
def test_the_toy_problem(cli, objective, optimum):
    out = cli(f"train optimizer=exact objective={objective} plots=false output_dir=r").out
    metrics, record = pd.read_csv("r/metrics.csv"), json.loads(Path("r/run.json").read_text())
    reached = metrics.groupby("split")["objective"].last()["train"]
    assert reached == pytest.approx(optimum, rel=1e-5)
    assert record["gap"] <= 1e-6 and "Solved" in out
    assert metrics["epoch"].max() == record["epochs"] == len(pd.read_csv("r/stages.csv"))


@pytest.mark.parametrize(
    ("table", "target", "optima"),
    [
        ("concrete", "strength", (554.9298, 176.1457, 182.6757)),
        ("power_plant", "output", (125.6344, 33.93914, 35.33619)),
    ],
)
def test_known_optima_on_real_tables(real_data, table, target, optima):
    data = TableSource(path=real_data / f"{table}.csv", target=target, test_fraction=0).load()
    for name, optimum in zip(("cvar_0.05", "extremile_2", "exponential_2"), optima, strict=True):
        result = riskrun.train("linear", data, objective=name, optimizer="exact", risks=[])
        assert result.metrics["objective"].iloc[-1] == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collinear_columns_and_rows_without_weight_change_nothing(dtype):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    plain = solve(x[:40], y[:40], objective="cvar_0.2")
    more = np.c_[x, x @ [0.3, 7], x[:, 0], np.zeros(50), np.full(50, 2)].astype(dtype)
    result = solve(more, y, 1.0 * (np.arange(50) < 40), objective="cvar_0.2")
    assert result.facts["gap"] <= 1e-6 and result.model.weight.abs().max() < 10
    assert result.metrics["objective"].iloc[-1] == pytest.approx(plain.facts["lower_bound"], 1e-5)
    assert ("collinear up to rounding" in result.remarks[0]) == (dtype is np.float32)


@pytest.mark.parametrize("name", ["mean", "cvar_0.2", "kl"])
@pytest.mark.parametrize("loss", ["squared", "huber_1"])
def test_an_optimum_of_zero_gets_a_bound_of_zero(name, loss):
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, (30, 3)).astype(float)
    wide = rng.normal(size=(5, 8))
    for inputs, y in [
        (x, x @ [1, 2, -3] + 1e6),
        (x, np.full(30, 3.0)),
        (x.astype(np.float32), np.full(30, 1e8 / 3)),
        (x, 0 * x[:, 0]),
        (wide, x[:5, 0]),
    ]:
        result = solve(inputs, y, objective=name, loss=loss)
        assert result.facts["lower_bound"] == 0 and result.facts["gap"] <= 1e-6
        limit = 1e-15 if inputs.dtype == float else 100
        assert result.metrics["objective"].iloc[-1] < limit and "exactly" in result.remarks[0]


def check_against(result, objective, losses):
    """``losses`` are those of some linear model. The solver may fail, but must not lie."""
    theirs, ours = risks.parse(objective)(losses).item(), result.metrics["objective"].iloc[-1]
    assert result.facts["lower_bound"] <= theirs
    assert result.facts["gap"] >= (ours - theirs) / ours
    assert ("Not solved" in result.remarks[0]) == (result.facts["gap"] > 1e-6)
    assert "exactly" not in result.remarks[0]


@pytest.mark.parametrize("huge", [1e6, 1e9, 1e15])
def test_one_huge_row_does_not_hide_the_others(huge, monkeypatch):
    monkeypatch.setattr(newton, "PATIENCE", 1)
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(40, 2)).astype(np.float32), rng.normal(size=40) / 10
    x[0] = huge  # beside it, the columns look collinear
    check_against(solve(x, x[:, 0] - x[:, 1] + noise), "mean", noise**2)
    x, y = x[:, :1].astype(float), x[:, 0] + noise  # beside it, the errors look like none
    check_against(solve(x, y, objective="cvar_0.5"), "cvar_0.5", (y - x[:, 0]) ** 2)
    signs = np.sign(x[:, 0] + 5 * noise)  # beside it, the column looks useless
    check_against(solve(x, 1 * (signs > 0)), "mean", np.logaddexp(0, -3 * signs * x[:, 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gap_is_that_of_the_weights_as_the_model_holds_them(dtype):
    x = (torch.randn(30, 2) + 10).to(dtype)
    y = x.double() @ torch.tensor([3.1, -2.7]).double() + torch.randn(30) / 1000
    model = nn.Linear(2, 1, dtype=dtype)
    result = riskrun.train(model, (x, y), objective="max", optimizer="exact", risks=[])
    held = (model.double()(x.double())[:, 0] - y).square().max().item()
    assert result.facts["gap"] == pytest.approx(1 - result.facts["lower_bound"] / held, rel=1e-6)
    assert result.facts["gap"] > 1e-5 and "before the weights were rounded" in result.remarks[0]


def test_a_huber_loss_that_is_nearly_the_absolute_error():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)), 1e8 * rng.normal(size=30)
    for objective in ("mean", "max"):
        assert solve(x, y, objective=objective, loss="huber_0.01").facts["gap"] <= 1e-6


def test_a_layer_with_a_hook_is_not_taken_for_linear():
    model = nn.Linear(2, 1)
    model.register_forward_hook(lambda layer, inputs, outputs: outputs.tanh())
    with pytest.raises(InputError, match="hook"):
        riskrun.train(model, (torch.randn(9, 2), torch.randn(9)), optimizer="exact")


@pytest.mark.parametrize("name", ["mean", "cvar_0.3"])
def test_separable_classes(name):
    x = np.random.default_rng(0).normal(size=(60, 2))
    result = solve(x, np.digitize(x[:, 0], [-0.5, 0.5]), outputs=3, objective=name)
    assert result.facts["lower_bound"] == 0 and "separable" in result.remarks[0]
    assert result.metrics["objective"].iloc[-1] < 1e-12


def test_a_category_of_one_class_leaves_an_optimum_that_is_never_attained():
    x, y = np.repeat([[0.0], [1.0]], [30, 10], 0), np.r_[np.arange(30) % 3 == 0, np.ones(10)]
    result = solve(x, y.astype(int))
    infimum = 0.75 * (math.log(3) - 2 / 3 * math.log(2))
    assert infimum * (1 - 1e-6) <= result.facts["lower_bound"] <= infimum


def test_weight_decay_means_what_it_does_for_sgd():
    houses().to_csv("h.csv", index=False)
    data = TableSource(path="h.csv", target="price").load()
    keys = {"objective": "extremile", "weight_decay": 0.5, "risks": []}
    exact = riskrun.train("linear", data, optimizer="exact", tolerance=1e-10, **keys)
    steps = riskrun.train(
        "linear", data, batch_size="full", noise=0, schedule="constant", epochs=150, lr=0.15, **keys
    )
    torch.testing.assert_close(
        exact.model.state_dict(), steps.model.state_dict(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("steps", [1, 4])
def test_an_interrupted_run_resumes_to_the_same_end(cli, monkeypatch, steps):
    houses().to_csv("h.csv", index=False)
    command = "train dataset=table dataset.path=h.csv dataset.target=price optimizer=exact"
    command += " objective=cvar alpha=0.2 risks=[mean] plots=false"
    cli(f"{command} output_dir=whole")
    search, calls = newton._line_search, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == steps:
            signal.raise_signal(signal.SIGINT)
        return search(*arguments)

    monkeypatch.setattr(newton, "_line_search", interrupted)
    cli(f"{command} output_dir=cut", code=130)
    cli("resume cut")
    assert_same_run("whole", "cut")
    assert Path("whole/stages.csv").read_text() == Path("cut/stages.csv").read_text()
    cli("predict cut input=h.csv output_dir=p")
    assert len(pd.read_csv("p/predictions.csv")) == 120


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("objective=hrm", "cvar"),
        ("objective=mean_variance", "cvar"),
        ("objective=entropic_-1", "positive aversion"),
        ("objective=cvar-0.1*mean", "cvar"),
        ("model=mlp", "model=linear"),
        ("loss=hinge", "cross_entropy"),
    ],
)
def test_what_it_cannot_solve_is_refused(refused, keys, advice):
    message = refused(f"train optimizer=exact {keys}")
    assert advice in message and "optimizer=sgd" in message


def test_its_limit_on_size():
    with pytest.raises(InputError, match="at most 200,000 coefficients"):
        solve(np.zeros((3, 200_000)), np.zeros(3))


def calls(longest):
    """A price for each second between two timestamps, which float32 holds to about 2 s."""
    rng = np.random.default_rng(0)
    start, length = rng.integers(1.64e9, 1.74e9, 300), rng.integers(1, longest, 300)
    price = 100 * length / longest + rng.normal(0, 0.1, 300)
    return pd.DataFrame({"start": start, "end": start + length, "y": price})


@pytest.mark.parametrize("longest", [60, 900, 100_000])
@pytest.mark.parametrize("decay", [0, 1e-13])
def test_the_bound_is_true_of_the_files_own_numbers(cli, longest, decay):
    rows = calls(longest)
    rows.to_csv("t.csv", index=False)
    table = "dataset=table dataset.path=t.csv dataset.target=y dataset.test_fraction=0"
    keys = f"optimizer=exact weight_decay={decay} plots=false risks=[mean] output_dir=r"
    said = " ".join(cli(f"train {table} {keys}").out.split())
    x, y = ((part - part.mean()) / part.std(ddof=0) for part in (rows.iloc[:, :2], rows["y"]))
    stacked = np.r_[x, np.sqrt(300 * decay / 2) * np.eye(2)], np.r_[y, 0, 0]
    least = np.linalg.lstsq(*stacked)[1][0] / 300 * rows["y"].var(ddof=0)
    reached, bound = map(float, re.search(r"is (\S+), and .* less than (\S+),", said).groups())
    assert bound <= least and Run(Path("r")).record()["lower_bound"] <= least
    if longest == 100_000:
        assert bound > 0.8 * least
    else:
        assert "Not solved" in said and "their difference" in said
    if not decay:
        assert reached == pytest.approx(pd.read_csv("r/metrics.csv")["mean"].iloc[-1], rel=1e-4)
