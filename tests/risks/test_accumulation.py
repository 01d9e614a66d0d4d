"""``risks.backward``, against autograd of the risk of all the micro-batches' losses at once."""

import copy
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from worker_support import on_two_workers

from riskrun import risks
from riskrun.errors import InputError
from riskrun.risks import backward


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 3))


def batches(sizes, device="cpu"):
    draws = torch.Generator().manual_seed(1)
    x = torch.randn(sum(sizes), 4, generator=draws).to(device)
    y = torch.randint(3, (sum(sizes),), generator=draws).to(device)
    return list(zip(x.split(sizes), y.split(sizes), strict=True))


def entropy(model, batch):
    x, y = batch
    return F.cross_entropy(model(x), y, reduction="none")


def seed(number=2):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def next_draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def assert_same_gradients(model, reference, tolerance=1e-5):
    ours, true = (
        torch.cat([p.grad.flatten().double().cpu() for p in each.parameters()])
        for each in (model, reference)
    )
    assert (ours - true).norm() < tolerance * true.norm()


def compare(risk, model, loss, parts, /, **options):
    """Check the value, the gradient, the buffers and the generators. Count the forward passes."""
    reference, calls = copy.deepcopy(model), []
    seed()
    expected = risks.parse(risk)(torch.cat([loss(reference, part) for part in parts]).double())
    expected.backward()
    draws = next_draws()
    seed()
    value = backward(
        risk, lambda part: calls.append(1) or loss(model, part), iter(parts), **options
    )
    assert value.item() == pytest.approx(expected.item(), rel=1e-6) and not value.requires_grad
    assert next_draws() == draws
    assert_same_gradients(model, reference)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
    return len(calls)


@pytest.mark.parametrize("sizes", [[1] * 20, [7, 0, 7, 6], [20]])
@pytest.mark.parametrize("risk", [*risks.FAMILIES, "0.5*mean+0.5*cvar_0.1"])
def test_the_gradient_is_the_whole_batchs(risk, sizes):
    compare(risk, network(), entropy, batches(sizes))


def test_float32_is_within_1e_5_of_a_float64_network():
    model, parts = network(), batches([1] * 30)
    reference = copy.deepcopy(model).double()
    seed()
    losses = torch.cat([entropy(reference, (x.double(), y)) for x, y in parts])
    losses.topk(3).values.mean().backward()
    seed()
    backward("cvar_0.1", lambda part: entropy(model, part), parts)
    assert_same_gradients(model, reference)


def test_only_the_passes_that_matter_are_run():
    assert compare("cvar_0.1", network(), entropy, batches([20])) == 1
    assert compare("mean", network(), entropy, batches([1] * 20)) == 39
    assert compare("cvar_0.1", network(), entropy, batches([1] * 20)) in (21, 22)


@pytest.mark.parametrize("given", [False, True])
def test_buffers_are_updated_once_and_read_as_in_the_first_pass(given):
    model = network(nn.BatchNorm1d(8))
    assert compare("max", model, entropy, batches([4] * 5), model=model if given else None) <= 6
    model = network(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)))
    assert compare("max", model, entropy, batches([4] * 5), model=model if given else None) == 9
    assert not nn.modules.module._global_forward_pre_hooks


def test_numpys_and_pythons_draws_are_repeated():
    def augmented(model, batch):
        return entropy(model, (batch[0] * random.random() + np.random.normal(), batch[1]))

    compare("cvar_0.5", network(), augmented, batches([2] * 5))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    def checkpointed(model, batch):
        hidden = checkpoint(model[1:], model[0](batch[0]), use_reentrant=reentrant)
        return F.cross_entropy(hidden, batch[1], reduction="none")

    compare("cvar_0.3", network(), checkpointed, batches([1] * 10))


def test_an_enclosing_autocast_and_a_scaler():
    model, parts, scaler = network(), batches([2] * 5), torch.amp.GradScaler("cpu", 1024)
    reference = copy.deepcopy(model)
    with torch.autocast("cpu", torch.bfloat16):
        seed()
        expected = risks.CVaR(0.3)(torch.cat([entropy(reference, part) for part in parts]))
        seed()
        backward(
            "cvar_0.3",
            lambda part: entropy(model, part),
            parts,
            backward=lambda loss: scaler.scale(loss).backward(),
        )
    expected.backward()
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    assert_same_gradients(model, reference, 1e-2)  # the reference adds its terms in bfloat16


@pytest.mark.on_cpu
@pytest.mark.filterwarnings("ignore:Using `torch.compile")
def test_a_compiled_model_must_be_named():
    class Own(nn.Sequential):  # torch 2.9 does not compile its own modules
        def forward(self, x):
            return super().forward(x)

    model, graphs, parts = Own(*network(nn.BatchNorm1d(8))), [], batches([4] * 3)
    model.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    for _ in range(2):
        backward("mean", lambda part: entropy(model, part), parts, model=model)
    assert model[1].num_batches_tracked == 6 and len(graphs) == 1
    with pytest.raises(InputError, match="model="):
        backward("mean", lambda part: entropy(model, part), parts)


@pytest.mark.cuda
def test_the_gpus_draws_are_repeated():
    compare("cvar_0.3", network(nn.BatchNorm1d(8)).cuda(), entropy, batches([3] * 4, "cuda"))


@pytest.mark.parametrize("kind", [torch.tensor, np.array, list])
def test_weights_and_groups(kind):
    w = torch.ones(4, requires_grad=True)
    rows = [(1.0, 1.0, 7), (4.0, 1.0, 9), (2.0, 0.0, 7), (8.0, 3.0, 9)]

    def loss_of(k):
        loss, weight, group = rows[k]
        return w[k : k + 1] * loss, kind([weight]), kind([str(group) if kind is list else group])

    assert backward("group_max", loss_of, range(4)) == 7
    assert w.grad.tolist() == [0, 1, 0, 6]


def test_a_batch_with_no_weight_or_no_slope_adds_zero():
    w = torch.ones(1, requires_grad=True)
    assert backward("cvar_0.5", lambda x: (w * x, [0]), [1, 2]).isnan() and w.grad == 0
    w.grad = None
    assert backward("variance", lambda x: w * x, [2, 2]) == 0 and w.grad == 0


def test_a_risks_own_parameters_get_their_gradient():
    w, level = torch.ones(1, requires_grad=True), torch.tensor(2.5, requires_grad=True)

    @dataclass(frozen=True)
    class Excess(risks.Risk):
        def of_sample(self, sample):
            return level + 4 * sample.mean((sample.losses - level).relu())

    backward(Excess(), lambda x: w * x, [4, 3, 2, 1])
    assert (w.grad, level.grad) == (7, -1)


def test_mistakes_are_refused():
    w, own = torch.ones(2, requires_grad=True), torch.Generator().manual_seed(0)
    for message, risk, loss_of, parts in [
        ("reduction='none'", "cvar", lambda x: w.mean(), [1, 2]),
        ("empty", "cvar", lambda x: w, []),
        ("no gradient", "exceedance", lambda x: w, [1]),
        ("needs groups", "group_max", lambda x: w, [1]),
        ("1 weights, for 2", "cvar", lambda x: (w, [1]), [1]),
        ("or for none", "cvar", lambda x: (w, x), [None, [1, 1]]),
        ("second pass", "mean", lambda x: w * torch.rand(2, generator=own), [1, 2]),
    ]:
        with pytest.raises(InputError, match=message):
            backward(risk, loss_of, parts)


#: For each step, each worker's micro-batch sizes.
STEPS = [([2, 2, 2], [2, 3]), ([5], [2, 2, 2]), ([3], [2]), ([2] * 4, [2] * 4)]


def compare_across_workers(rank):
    for risk, unused in [("max", False), ("cvar_0.5", True), ("group_max", False)]:
        model = network(nn.BatchNorm1d(8))
        reference = copy.deepcopy(model)
        wrapped = DistributedDataParallel(model, find_unused_parameters=unused)
        for first, second in STEPS:
            parts = batches(first + second)
            shares, losses = [parts[: len(first)], parts[len(first) :]], []
            for worker, share in enumerate(shares):
                seed(worker)
                losses += [entropy(reference, part) for part in share]
            labels = torch.cat([y for _, y in parts])
            expected = risks.parse(risk)(torch.cat(losses).double(), labels + 1, labels)
            reference.zero_grad()
            expected.backward()
            model.zero_grad()
            seed(rank)
            value = backward(
                risk, lambda b, net=wrapped: (entropy(net, b), b[1] + 1, b[1]), shares[rank]
            )
            assert value.item() == pytest.approx(expected.item())
            assert_same_gradients(model, reference)


def test_two_workers_with_uneven_shares():
    on_two_workers(compare_across_workers)
