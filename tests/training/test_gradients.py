"""Gradients, noise and updates against plain autograd and closed forms."""

import copy
import math

import numpy as np
import pytest
import torch
from support import image_data
from torch import nn
from torch.nn import functional

import riskrun
from riskrun import risks
from riskrun.data import Task
from riskrun.data.arrays import as_data
from riskrun.jobs.run import Job
from riskrun.models.architectures import MLP, VGG16
from riskrun.models.networks import Conv3x3
from riskrun.training import gradient
from riskrun.training.losses import resolve_loss
from riskrun.training.runner import even_slices
from riskrun.training.settings import Settings
from riskrun.training.update import Noise

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(53, 4, dtype=torch.float64, generator=GENERATOR), torch.arange(53) % 3
WEIGHTS = torch.rand(53, dtype=torch.float64, generator=GENERATOR)
TASK = Task([4], ["a", "b", "c"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stepper(model, data, objective, **keys):
    settings = Settings(**{"batch_size": "full", "device": "cpu", **keys})
    made = Job(model, as_data(data, model), objective, "auto", [], settings).prepare().solver
    model.train()
    return made


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def computed(made):
    made.gradient(torch.arange(len(made.split)), 5)
    return flat(made.gradient.gradients())


@pytest.mark.parametrize("name", ["mean", "cvar_0.1", "hrm", "entropic_2", "mean_variance"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("chunk_size", [7, 53])
def test_the_chunked_gradient_equals_one_graph(name, weights, chunk_size):
    model = MLP(hidden=[9]).create(TASK).double()
    losses = functional.cross_entropy(model(X), Y, reduction="none")
    expected = torch.autograd.grad(risks.parse(name)(losses, weights), model.parameters())
    data = (X, Y) if weights is None else (X, Y, weights)
    torch.testing.assert_close(
        computed(stepper(model, data, name, chunk_size=chunk_size)), flat(expected)
    )


def test_built_in_dropout_gives_one_gradient_in_any_chunks():
    model = MLP(hidden=[9, 9], dropout=0.4).create(TASK).double()
    whole = stepper(model, (X, Y), "cvar_0.3")
    losses = whole.runner.training_losses(whole.split, torch.arange(53), 5, 0)
    assert not torch.allclose(
        losses, whole.runner.training_losses(whole.split, torch.arange(53), 6, 0)
    )
    expected = torch.autograd.grad(risks.CVaR(0.3)(losses), model.parameters())
    torch.testing.assert_close(
        computed(stepper(model, (X, Y), "cvar_0.3", chunk_size=6)), flat(expected)
    )


def test_stock_dropout_and_batch_norm_are_replayed_and_counted_once():
    model = nn.Sequential(
        nn.Linear(4, 9), nn.BatchNorm1d(9), nn.Dropout(0.5), nn.Linear(9, 3)
    ).double()
    twin = stepper(copy.deepcopy(model), (X, Y), "cvar_0.3")
    parts = [
        twin.runner.training_losses(twin.split, torch.arange(53)[chunk], 5, chunk.start)
        for chunk in even_slices(0, 53, 10)
    ]
    expected = torch.autograd.grad(
        risks.CVaR(0.3)(torch.cat(parts)), twin.runner.model.parameters()
    )
    torch.testing.assert_close(
        computed(stepper(model, (X, Y), "cvar_0.3", chunk_size=10)), flat(expected)
    )
    torch.testing.assert_close(model[1].running_var, twin.runner.model[1].running_var)
    assert model[1].num_batches_tracked == len(parts)


def test_a_buffer_that_a_module_replaces_is_put_back_for_the_second_pass():
    class Growing(nn.Linear):
        def forward(self, inputs):
            self.calls = self.calls + self.training
            return super().forward(inputs) * self.calls

    model = Growing(4, 3).double()
    model.register_buffer("calls", torch.tensor(1))
    twin = copy.deepcopy(model)
    logits = torch.cat([twin(X[chunk]) for chunk in even_slices(0, 53, 10)])
    losses = functional.cross_entropy(logits, Y, reduction="none")
    expected = torch.autograd.grad(risks.CVaR(0.3)(losses), twin.parameters())
    found = computed(stepper(model, (X, Y), "cvar_0.3", chunk_size=10))
    torch.testing.assert_close(found, flat(expected))
    assert model.calls == twin.calls


def test_a_datasets_random_transforms_are_the_same_in_both_passes():
    class Jittered(torch.utils.data.Dataset):
        def __len__(self):
            return 53

        def __getitem__(self, row):
            return X[row] + torch.randn(4), Y[row]

    model = nn.Linear(4, 3).double()
    whole, chunked = (
        computed(stepper(model, Jittered(), "cvar_0.2", chunk_size=n)) for n in (53, 5)
    )
    torch.testing.assert_close(chunked, whole)


@pytest.mark.parametrize("norm", ["none", "group"])
def test_skipping_zero_weights_and_channels_last_equal_the_plain_path(monkeypatch, norm):
    monkeypatch.setattr(gradient, "SPARSE_WORK", 0)
    data = image_data()
    model = VGG16(width=0.125, norm=norm, dropout=0.3).create(data.task)
    plain = copy.deepcopy(model)
    plain.channels_last = plain.examples_independent = False
    fast, seen = stepper(model, data, "cvar_0.1"), []
    model.register_forward_hook(lambda _, __, out: seen.append(len(out) * out.requires_grad))
    expected = computed(stepper(plain, data, "cvar_0.1"))
    assert (computed(fast) - expected).norm() < 1e-3 * expected.norm()
    assert seen == [0, 3]
    assert not stepper(VGG16(width=0.125).create(data.task), data, "cvar_0.1").gradient.skips_zeros


@pytest.mark.parametrize("keys", [{"precision": "bf16"}, {"compile": True}], ids=str)
@pytest.mark.on_cpu
def test_half_precision_and_compilation_agree_with_the_plain_path(monkeypatch, keys):
    # Tracing is what could change a result; generating C++ for it takes half a minute.
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: compile(model, backend="aot_eager"))
    model, data = MLP(hidden=[9], dropout=0.3).create(TASK), (X.float(), Y)
    expected, fast = computed(stepper(model, data, "hrm")), stepper(model, data, "hrm", **keys)
    error = (computed(fast) - expected).norm() / expected.norm()
    assert error < 1e-5 if "compile" in keys else 0 < error < 0.1
    assert fast.runner.training_losses(fast.split, torch.arange(5), 0, 0).dtype == torch.float32


@pytest.mark.parametrize(
    ("shapes", "steps"), [([(2,), (1,)], 4000), ([(1500, 1500), (64, 3, 3, 3)], 3)]
)
def test_the_noise_has_unit_expected_squared_norm(shapes, steps):
    noise, draws = Noise([torch.empty(shape) for shape in shapes], 1.0, seed=0), []
    for step in range(steps):
        noise.add_to(gradients := [torch.zeros(shape) for shape in shapes], step)
        draws.append(flat(gradients))
    w = torch.stack(draws).double()
    assert w.square().sum(1).mean().item() == pytest.approx(1, abs=4 * math.sqrt(2 / w.numel()))
    assert abs(w.mean() * math.sqrt(w.numel() * w.shape[1])) < 4
    assert len(np.unique(w.numpy())) > 0.9 * w.numel()  # no block or step repeats another


def test_a_step_moves_a_large_model_by_the_rate_times_unit_noise():
    ends = []
    for noise in (0, 1):
        torch.manual_seed(0)
        model = MLP(hidden=[300, 300]).create(TASK)
        riskrun.train(model, (X, Y), epochs=1, lr=0.1, noise=noise, risks=[], device="cpu")
        ends.append(flat(model.parameters()))
    assert (ends[0] - ends[1]).norm().item() == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adamw"])
def test_training_equals_a_plain_loop(optimizer):
    model = nn.Linear(4, 3).double()
    twin = copy.deepcopy(model)
    options = {"lr": 0.1, "weight_decay": 0.01} | (
        {"momentum": 0.9} if optimizer == "momentum" else {}
    )
    plain = (torch.optim.AdamW if optimizer == "adamw" else torch.optim.SGD)(
        twin.parameters(), **options
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(plain, 10)
    for _ in range(10):
        plain.zero_grad()
        functional.cross_entropy(twin(X), Y, reduction="none").topk(10).values.mean().backward()
        plain.step()
        schedule.step()
    keys = {"objective": risks.CVaR(10 / 53), "epochs": 10, "noise": 0, "device": "cpu"}
    riskrun.train(model, (X, Y), optimizer=optimizer, **keys, **options)
    torch.testing.assert_close(flat(model.parameters()), flat(twin.parameters()))


def test_the_theory_schedule_logs_the_gradient_norm_beside_its_bound():
    model, targets = nn.Linear(4, 1).double(), X[:, 0] * 2
    losses = (model(X)[:, 0] - targets) ** 2
    first = flat(torch.autograd.grad(losses.mean(), model.parameters()))
    result = riskrun.train(model, (X, targets), schedule="theory", beta=4, epochs=100, risks=[])
    assert result.theory["mean_squared_gradient_norm"][0] == pytest.approx(
        first.square().sum().item()
    )
    assert result.theory["bound"].iloc[-1] == pytest.approx(
        2 * 4 / 10 * (losses.mean().item() + 1 / 8)
    )
    assert (result.theory["mean_squared_gradient_norm"] <= result.theory["bound"]).all()


@pytest.mark.parametrize("name", ["cvar_0.1", "entropic_1", "mean_variance_2"])
def test_memory_reaches_the_full_batch_optimum_where_small_batches_do_not(name):
    targets = torch.empty(80).exponential_(generator=torch.Generator().manual_seed(1)) / 3

    def reached(**keys):
        model = nn.Linear(1, 1)
        nn.init.constant_(model.bias, 0.3)
        data = (torch.zeros(80, 1), targets)
        result = riskrun.train(model, data, objective=name, risks=[], noise=0, lr=0.01, **keys)
        return result.metrics["objective"].iloc[-1]

    shifts = torch.linspace(0, 2, 2001)
    optimum = min(risks.parse(name)((targets - shift) ** 2).item() for shift in shifts)
    memory, batch = (
        reached(batch_size=2, epochs=25, estimator=e) / optimum - 1 for e in ("memory", "batch")
    )
    assert memory < 0.003 < batch


@pytest.mark.parametrize("name", ["cvar_0.2", "entropic_1", "mean_variance_2"])
def test_memory_with_weights_estimates_the_weighted_gradient(name):
    """Over an epoch's batches, at a fixed model, the shares average to the whole set's."""
    weights = torch.where(torch.arange(53) % 7 == 0, 0, WEIGHTS)
    made = stepper(
        nn.Linear(4, 3).double(), (X, Y, weights), name, batch_size=9, estimator="memory"
    )
    losses = X[:, 0].abs()
    made.estimator.prepare(0, lambda: losses.clone())
    shares = [
        made.estimator.shares(losses[rows], rows) * len(rows) / 53
        for rows in torch.arange(53).split(9)
    ]
    leaf = losses.clone().requires_grad_()
    expected = torch.autograd.grad(risks.parse(name)(leaf, weights), leaf)[0]
    torch.testing.assert_close(torch.cat(shares), expected)


@pytest.mark.parametrize("max_step", [0.01, 100])
def test_max_step_shortens_a_long_step_and_keeps_its_direction(max_step):
    model = nn.Linear(4, 3).double()
    start = flat(model.parameters())
    step = 0.5 * flat(
        torch.autograd.grad(functional.cross_entropy(model(X), Y), model.parameters())
    )
    riskrun.train(model, (X, Y), epochs=1, lr=0.5, noise=0, max_step=max_step, risks=[])
    expected = step * min(1, max_step / step.norm())
    assert 0.01 < step.norm() < 100
    torch.testing.assert_close(start - flat(model.parameters()), expected)


def test_a_batch_too_small_for_its_risk_gets_a_warning(caplog):
    for size, estimator in ((20, "batch"), (8, "memory"), (8, "batch")):
        assert not caplog.text
        stepper(nn.Linear(4, 3), (X, Y), "cvar_0.05", batch_size=size, estimator=estimator)
    assert "estimator=memory" in caplog.text
    stepper(nn.Linear(4, 3), (X, Y), "max", batch_size=2, estimator="memory")
    assert "max_step" in caplog.text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cross_entropy", [math.log(4 / 3), math.log(4)]),
        ("brier", [2 / 16, 18 / 16]),
        ("hinge", [0, 1 + math.log(3)]),
        ("zero_one", [0, 1]),
        ("squared", [4, 0]),
        ("absolute", [2, 0]),
        ("power_0.5", [math.sqrt(2), 0]),
    ],
)
def test_losses(name, expected):
    if name in ("squared", "absolute", "power_0.5"):
        task, predictions, targets = Task([1]), torch.tensor([1.0, 3.0]), torch.tensor([3.0, 3.0])
    else:
        task, predictions, targets = (
            TASK,
            torch.tensor([[3.0, 1.0]] * 2).log(),
            torch.tensor([0, 1]),
        )
    losses = resolve_loss(name, task)(predictions.requires_grad_(), targets)
    assert losses.tolist() == pytest.approx(expected)
    assert name == "zero_one" or torch.autograd.grad(losses.sum(), predictions)[0].isfinite().all()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_convolution_of_small_maps_equals_the_stock_one(layout):
    layer = Conv3x3(256, 5, bias=True).double().to(memory_format=layout)
    x = torch.randn(3, 256, 2, 2).double().contiguous(memory_format=layout).requires_grad_()
    fast, stock = layer(x), nn.Conv2d.forward(layer, x)
    torch.testing.assert_close(fast, stock)
    leaves = [x, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (fast, stock)))


def test_vgg16_has_its_usual_size():
    model = VGG16().create(Task([3, 32, 32], list("0123456789")))
    assert round(sum(p.numel() for p in model.parameters()), -5) == 14_700_000
