"""What CUDA refuses. Each rule sees one operator that involves the device, and may raise."""

from typing import Any, NamedTuple

import torch

from simulated_gpu.places import on_gpu, on_host, tensors_in


class Operation(NamedTuple):
    """An ATen operator with its arguments. ``median.dim`` has the overload ``dim``."""

    name: str
    overload: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class SyncDebug:
    """What ``torch.cuda.set_sync_debug_mode`` has set."""

    forbids_waiting = False


def wait_for_device(cause):
    if SyncDebug.forbids_waiting:
        raise RuntimeError(f"called a synchronizing CUDA operation ({cause})")


INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
#: These take tensors from anywhere.
CROSSING = {"copy_", "set_", "is_same_size", "_has_compatible_shallow_copy_type"}


def one_device(operation):
    """An operator's tensors are all on the device. A scalar that is only read may be anywhere."""
    name, _, args, kwargs = operation
    if name in CROSSING:
        return
    if name in INDEXING:  # the indices may be on the host
        if on_host(args[0]):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        args = args[:1] + args[2:]
    written = tensors_in(args[0] if name.endswith("_") else None, kwargs.get("out"))
    read = [tensor for tensor in tensors_in(args, kwargs) if tensor.ndim]
    if any(map(on_host, written + read)):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and cpu! (in {name})"
        )


#: The host needs their result, or its size.
READ_BACK = {
    "_local_scalar_dense",
    "_unique2",
    "allclose",
    "bincount",
    "equal",
    "is_nonzero",
    "masked_select",
    "nonzero",
    "unique_consecutive",
    "unique_dim",
}


def _waits(operation):
    name, overload, args, kwargs = operation
    if name == "copy_":
        target, source, *non_blocking = args
        crosses = (on_gpu(target) and on_host(source)) or (on_host(target) and on_gpu(source))
        fills = on_host(source) and not source.ndim  # as in x[0] = 1
        return crosses and not fills and not any(non_blocking)
    if name in INDEXING:
        return any(index.dtype == torch.bool or on_host(index) for index in tensors_in(args[1]))
    if (name, overload) == ("repeat_interleave", "Tensor"):
        return kwargs.get("output_size") is None
    return name in READ_BACK


def no_waiting(operation):
    """Under ``set_sync_debug_mode("error")``, the host never waits for the device."""
    if SyncDebug.forbids_waiting and _waits(operation):
        wait_for_device(operation.name)


#: What the documentation of ``torch.use_deterministic_algorithms`` lists, as operators.
#: Only torch 2.9 has ``kthvalue`` there. It also lists ``cumsum``, which its CUDA builds do allow.
NEVER_DETERMINISTIC = {
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "_ctc_loss_backward",
    "adaptive_max_pool2d_backward",
    "avg_pool3d_backward",
    "fractional_max_pool2d_backward",
    "fractional_max_pool3d_backward",
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    "histc",
    "kthvalue",
    "max_unpool2d",
    "max_unpool3d",
    "put_",
    "reflection_pad1d_backward",
    "reflection_pad2d_backward",
    "reflection_pad3d_backward",
    "upsample_bicubic2d_backward",
    "upsample_bilinear2d_backward",
    "upsample_linear1d_backward",
    "upsample_trilinear3d_backward",
}


def _is_nondeterministic(operation):
    name, overload, args, _ = operation
    if name in ("median", "nanmedian"):
        return overload.startswith("dim")
    if name == "bincount":
        return len(tensors_in(args)) > 1  # with weights
    if name in ("scatter_reduce", "scatter_reduce_"):
        return args[4] == "prod"
    if name == "nll_loss2d_forward":
        return args[3] != 0  # with a reduction. The loss of plain rows is deterministic.
    return name in NEVER_DETERMINISTIC


def deterministic(operation):
    """Under ``use_deterministic_algorithms(True)``, kernels that race are refused."""
    if (
        torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
        and _is_nondeterministic(operation)
    ):
        raise RuntimeError(f"{operation.name} on CUDA does not have a deterministic implementation")


RULES = [one_device, no_waiting, deterministic]
