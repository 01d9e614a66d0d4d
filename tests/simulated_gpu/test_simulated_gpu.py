"""The simulated device keeps CUDA's rules. On a real device, these tests check the rules."""

import copy
import gc
import io
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cuda_support import deterministic_algorithms, no_synchronisation
from torch import nn
from torch.nn import functional

from simulated_gpu import simulated_gpu
from simulated_gpu.plugin import HAS_REAL_GPU

cuda = pytest.mark.cuda
only_simulated = pytest.mark.skipif(HAS_REAL_GPU, reason="about the simulation itself")


def cases(**named):
    return pytest.mark.parametrize("work", named.values(), ids=named)


def saved_and_loaded(tensor, **options):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.fixture
def x():
    return torch.arange(4.0).cuda()


@cuda
@cases(
    arithmetic=lambda x: x * torch.tensor(2.0) + 1,
    view=lambda x: x.reshape(2, 2).T[0],
    several_results=lambda x: x.sort().indices,
    another_type=lambda x: x.to(torch.float64).long(),
    like=lambda x: torch.zeros_like(x),
    new=lambda x: x.new_tensor([1.0]),
    factory=lambda x: torch.ones(2, device=x.device),
    constructor=lambda x: torch.as_tensor(np.ones(2), device="cuda"),
    as_another=lambda x: torch.ones(2).to(x),
    host_indices=lambda x: x[torch.tensor([0, 1])][[0]],
    made_inside_torch=lambda x: functional.one_hot(x.long(), 4),
    deep_copy=copy.deepcopy,
    file=saved_and_loaded,
    gradient=lambda x: torch.autograd.grad((x.requires_grad_() ** 2).sum(), x)[0],
    kept_gradient=lambda x: (x.requires_grad_() * 2).sum().backward() or x.grad,
    module=lambda x: nn.Linear(4, 2).to("cuda")(x),
    thread=lambda x: ThreadPoolExecutor(1).submit(lambda: x.cpu().cuda() + x).result(),
)
def test_results_are_on_the_device(x, work):
    result = work(x)
    assert result.device == torch.device("cuda", 0) and result.is_cuda and not result.is_cpu


@cuda
@cases(
    cpu=lambda x: x.cpu(),
    to=lambda x: x.to("cpu", torch.float64),
    like=lambda x: torch.zeros_like(x, device="cpu"),
    copy_into=lambda x: torch.zeros(4).copy_(x),
    from_scalars=lambda x: torch.tensor([x[0], x[1]]),
    mapped_file=lambda x: saved_and_loaded(x, map_location="cpu"),
)
def test_copies_come_back_to_the_host(x, work):
    work(x).numpy()[:] = -1
    assert x.is_cuda and x.tolist() == [0, 1, 2, 3]


@cuda
def test_a_saved_tensor_stays_on_the_device_when_garbage_is_collected(x):
    torch.save(x, io.BytesIO())
    gc.collect()
    assert x.is_cuda


@cuda
def test_gradients_go_back_to_each_leaf(x):
    on_host, on_gpu = torch.ones(4, requires_grad=True), x.clone().requires_grad_()
    (on_host.cuda() * on_gpu)[1:].sum().cpu().backward()
    assert on_host.grad.is_cpu and on_host.grad.tolist() == [0, 1, 2, 3]
    assert on_gpu.grad.is_cuda and on_gpu.grad.tolist() == [0, 1, 1, 1]


@cuda
@cases(
    add=lambda x: x + torch.ones(4),
    device_scalar=lambda x: x.sum() * torch.ones(4),
    cat=lambda x: torch.cat([x, torch.ones(1)]),
    into_a_host_scalar=lambda x: torch.zeros(()).add_(x.sum()),
    device_indices=lambda x: torch.ones(4)[x.long()],
    host_values=lambda x: x.index_put((x.long(),), torch.ones(4)),
    module=lambda x: nn.Linear(4, 2)(x),
    class_weights=lambda x: nn.CrossEntropyLoss(torch.ones(4))(x[None], x[:1].long()),
    host_generator=lambda x: x.normal_(generator=torch.Generator()),
    device_generator=lambda x: torch.rand(2, generator=torch.Generator("cuda")),
    absent_device=lambda x: x.to("cuda:99"),
)
def test_devices_do_not_mix(x, work):
    with pytest.raises(RuntimeError, match="device"):
        work(x)


@cuda
@cases(numpy=lambda x: x.numpy(), asarray=np.asarray, in_a_list=lambda x: np.array([x[0], x[1]]))
def test_numpy_cannot_read_the_device(x, work):
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        work(x)


@cuda
@cases(
    item=lambda x: x.sum().item(),
    truth=lambda x: bool(x[0] > 0),
    tolist=lambda x: x.tolist(),
    forced_numpy=lambda x: x.numpy(force=True),
    to_host=lambda x: x.cpu(),
    to_device=lambda x: torch.ones(2).cuda(),
    copy_into=lambda x: x.copy_(torch.ones(4)),
    from_a_list=lambda x: torch.tensor([1, 2], device=x.device),
    mask=lambda x: x[x > 1],
    host_indices=lambda x: x[torch.tensor([0, 1])],
    nonzero=lambda x: x.nonzero(),
    unique=lambda x: x.unique(),
    bincount=lambda x: x.long().bincount(),
    repeats=lambda x: x.repeat_interleave(x.long()),
)
def test_waiting_for_the_device_is_noticed(x, work):
    work(x)
    with no_synchronisation(), pytest.raises(RuntimeError, match="synchronizing"):
        work(x)


@cuda
def test_queued_work_is_no_wait(x):
    with no_synchronisation():
        order = torch.arange(4).to(x.device, non_blocking=True)
        total = torch.where(x > 1, x[order], 0).cumsum(0)[-1]
    assert total.item() == 5


def through(layer, *shape):
    """A forward and a backward pass."""
    return lambda x: layer(x.new_ones(shape).requires_grad_()).sum().backward()


@cuda
@cases(
    median=lambda x: x.median(0),
    weighted_bincount=lambda x: x.long().bincount(x),
    kthvalue=pytest.param(lambda x: x.kthvalue(2), marks=only_simulated),
    histc=lambda x: x.histc(),
    put=lambda x: x.put_(x.long(), x.clone(), accumulate=True),
    product=lambda x: x.scatter_reduce(0, x.long(), x, "prod"),
    adaptive_pool=through(nn.AdaptiveAvgPool2d(2), 1, 1, 3, 3),
    pool_3d=through(nn.AvgPool3d(1), 1, 1, 2, 2, 2),
    reflection=through(nn.ReflectionPad1d(1), 1, 1, 3),
    interpolation=through(nn.Upsample(4, mode="linear"), 1, 1, 3),
    loss_of_pixels=lambda x: functional.nll_loss(x.view(1, 4, 1, 1), x[:1].long().view(1, 1, 1)),
)
def test_kernels_that_race_are_refused_on_request(x, work):
    work(x)
    with deterministic_algorithms():
        work(x.cpu() % 4)
        with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
            work(x)


@cuda
def test_division_by_a_number_multiplies_by_its_reciprocal():
    n = torch.full((1,), 49, dtype=torch.float64)
    assert (n / 49).item() == 1 == (n.cuda() / n.cuda()).item()
    assert (n.cuda() / 49).item() == n.cuda().div_(49).item() == 49 * (1 / 49) < 1


@cuda
def test_tf32_keeps_ten_bits():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this device has no TF32")
    factor, identity = torch.full((256, 256), 1 + 2**-9 + 2**-15).cuda(), torch.eye(256).cuda()
    assert (factor @ identity)[0, 0].item() == 1 + 2**-9 + 2**-15
    torch.set_float32_matmul_precision("high")
    try:
        assert (factor @ identity)[0, 0].item() == 1 + 2**-9
    finally:
        torch.set_float32_matmul_precision("highest")


@cuda
def test_the_device_has_a_random_stream_of_its_own():
    def draws():
        return functional.dropout(torch.rand(64, device="cuda")).tolist()

    torch.manual_seed(1)
    host_state, first = torch.get_rng_state(), draws()
    assert torch.equal(torch.get_rng_state(), host_state)
    assert first != functional.dropout(torch.rand(64)).tolist()
    with torch.random.fork_rng([0]):
        second = draws()
    assert first != second == draws()
    torch.cuda.default_generators[0].manual_seed(1)
    assert draws() == first


def has_a_device():
    try:
        return torch.ones(1).cuda().is_cuda or torch.cuda.is_available()
    except (AssertionError, RuntimeError):
        return torch.cuda.is_available()


@only_simulated
@pytest.mark.on_cpu
def test_it_leaves_no_trace():
    def state():
        owners = (torch, torch.cuda, torch.accelerator, torch.serialization, threading.Thread)
        return [dict(vars(owner)) for owner in owners], dict(os.environ)

    with simulated_gpu():
        pass  # the first use imports parts of torch
    before = state()
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(ZeroDivisionError), simulated_gpu():
            torch.cuda.set_sync_debug_mode("error")
            assert dict(os.environ) == before[1]  # which is all that a new program inherits
            assert pool.submit(lambda: torch.ones(1, device="cuda").is_cuda).result()
            raise ZeroDivisionError
        assert not has_a_device() and not pool.submit(has_a_device).result()
    assert state() == before
    with simulated_gpu():
        assert has_a_device()


@only_simulated
@cuda
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_has_no_device():
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(has_a_device()))
    child.start()
    child.join()
    assert child.exitcode == 0 and has_a_device()
