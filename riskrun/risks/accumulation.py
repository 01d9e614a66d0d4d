"""The exact gradient of a risk over micro-batches and workers, for any training loop.

By the chain rule, ∇ρ = Σᵢ (∂ρ/∂ℓᵢ) ∇ℓᵢ, and each example's share ∂ρ/∂ℓᵢ depends on all the losses.
So a first pass finds the losses, and a second repeats each micro-batch to back-propagate them.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel

from riskrun.errors import InputError
from riskrun.risks.base import Risk, require_gradient
from riskrun.risks.catalog import resolve
from riskrun.risks.replay import Buffer, RandomState, buffers_of, restoring
from riskrun.risks.sample import Sample

Batch = TypeVar("Batch")
#: Some examples' losses, weights and groups. The last two may be None.
Part = tuple[Tensor, Any, Any]


def backward(
    risk: Risk | str,
    loss_of: Callable[[Batch], Tensor | tuple],
    micro_batches: Iterable[Batch],
    *,
    model: nn.Module | None = None,
    backward: Callable[[Tensor], object] = Tensor.backward,
) -> Tensor:
    """Add the gradient of the risk of all ``micro_batches`` to ``grad``, and return that risk.

    ``loss_of(micro_batch)`` returns one loss per example, or ``(losses, weights)``, or
    ``(losses, weights, groups)``. It is called up to twice, with the same random draws, and only
    one micro-batch's graph is in memory at a time. Under ``torch.distributed``, the risk is that
    of all workers' examples, and the average of the workers' gradients is its gradient.

    ``model`` holds the modules that ``loss_of`` runs. Unless they are compiled, it is optional.
    ``backward`` back-propagates a scalar, as in ``lambda loss: scaler.scale(loss).backward()``.

    >>> w = torch.ones((), requires_grad=True)
    >>> backward("cvar_0.5", lambda x: w * x, torch.tensor([1.0, 5.0, 3.0, 2.0]).split(1))
    tensor(4.)
    >>> w.grad
    tensor(4.)
    """
    (risk,) = resolve([risk])
    require_gradient(risk)
    batches = list(micro_batches)
    if not batches:
        raise InputError("micro_batches is empty. Every worker needs at least one micro-batch.")
    last = len(batches) - 1

    with _Modules(model, repeats=last > 0) as modules, torch.enable_grad():
        # The first pass builds graphs too. Under no_grad, compiled code and attention would take
        # other paths, and an enclosing autocast would cache weights that have no gradient.
        parts, draws = [], []
        for batch in batches[:last]:
            draws.append(RandomState())
            parts.append(_detached(_part(loss_of(batch))))
            modules.require_all_found()
        kept, weights, groups = _part(loss_of(batches[last]))
        modules.require_all_found()
        parts.append(_detached((kept, weights, groups)))
        value, shares = _value_and_shares(risk, parts, modules)

        def propagate(losses: Tensor, index: int, rest: Tensor | int = 0) -> None:
            backward((losses * shares[index]).sum() + rest)

        if last == 0:
            propagate(kept, last, value)  # the value has a graph if the risk has parameters
            return value.detach()

        # A micro-batch may leave state that the next reads, as under spectral norm.
        stateful = [buffer for buffer in modules.buffers if buffer.has_changed()]
        updated = {*modules.norms, *(buffer.module for buffer in stateful)}
        with restoring([RandomState(), *buffers_of(updated)]):
            needed = [True] * len(batches)
            if modules.may_skip() and not stateful:
                needed = torch.stack([share.any() for share in shares]).tolist()
            repeated = [index for index in range(last) if needed[index]]
            if not repeated and (modules.wrapper or not needed[last]):
                repeated = [0]  # to give gradients of zero, or to make the workers exchange theirs
            if needed[last] or value.requires_grad:
                propagate(kept, last, value)
            del kept
            for buffer in stateful:
                buffer.restore()
            drift = value.new_zeros(())
            for index in repeated:
                if index == repeated[-1]:
                    modules.resume_synchronising()
                draws[index].restore()
                losses = _part(loss_of(batches[index]))[0]
                propagate(losses, index)
                drift += (losses.detach() - parts[index][0]).abs().sum()
    _check_repeated(drift, torch.cat([losses for losses, _, _ in parts]))
    return value.detach()


def _joined(parts: Sequence[Part]) -> Part:
    """Several parts' examples, in order."""

    def join(values: Sequence[Any]) -> Any:
        if all(value is None for value in values):
            return None
        if any(value is None for value in values):
            raise InputError("Give weights and groups for every micro-batch, or for none.")
        if all(isinstance(value, Tensor) for value in values):
            return torch.cat(list(values))
        return list(chain(*(v.tolist() if hasattr(v, "tolist") else v for v in values)))

    losses, weights, groups = map(join, zip(*parts, strict=True))
    return losses, weights, groups


def _part(result: Any) -> Part:
    """What ``loss_of`` returned, checked and filled up."""
    given: tuple = result if isinstance(result, tuple) else (result,)
    losses, weights, groups = (*given, None, None)[:3]
    if not isinstance(losses, Tensor) or losses.ndim != 1:
        found = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses)
        raise InputError(
            f"A risk needs a 1-D tensor with one loss per example, and got {found}. Compute the "
            "losses with reduction='none'. Flatten them with view(-1), and not with squeeze()."
        )
    for name, values in {"weights": weights, "groups": groups}.items():
        if values is not None and len(values) != len(losses):
            raise InputError(f"A micro-batch has {len(values)} {name}, for {len(losses)} losses.")
    return losses, weights, groups


def _detached(part: Part) -> Part:
    return part[0].detach().clone(), part[1], part[2]


def _value_and_shares(
    risk: Risk, parts: list[Part], modules: "_Modules"
) -> tuple[Tensor, Sequence[Tensor]]:
    """The risk of all workers' losses, and the factor on each loss of this worker's ``parts``."""
    losses, weights, groups = own = _joined(parts)
    start, workers = 0, modules.workers
    if workers > 1:
        everyone: list[Any] = [None] * workers
        message = [values.cpu() if isinstance(values, Tensor) else values for values in own]
        dist.all_gather_object(everyone, message, modules.group)
        start = sum(len(part[0]) for part in everyone[: dist.get_rank(modules.group)])
        losses, weights, groups = _joined(everyone)
    has_weight = torch.tensor(True)
    if weights is not None:  # a batch may have none, as when no text in it has a labelled token
        weights = torch.as_tensor(weights)
        has_weight = weights.any()
        weights = torch.where(has_weight, weights, 1)
    sample = Sample(losses, weights, groups)
    precise, like = sample.precise(), sample.returned(sample.losses).dtype
    value = torch.where(has_weight, risk(precise), torch.nan).to(own[0].device, like)
    shares = (risk.gradient(precise) * has_weight * workers).to(own[0].device, like)
    return value, shares[start : start + len(own[0])].split([len(part[0]) for part in parts])


def _check_repeated(drift: Tensor, losses: Tensor) -> None:
    tolerance = 1e-5 if losses.is_cpu else 0.05  # a GPU may add half-precision terms in any order
    if drift > tolerance * losses.float().nan_to_num(0, 0, 0).abs().sum():
        raise InputError(
            "A micro-batch gave other losses in its second pass, so the gradient is wrong. The "
            "loss must not change its micro-batch, keep state outside buffers, or draw from a "
            "generator of its own. Do those things where the micro-batches are made."
        )


class _Modules(ExitStack):
    """The modules that compute the losses, while one batch lasts.

    If the batch ``repeats`` micro-batches, their buffers are recorded, and the workers exchange no
    gradients until :meth:`resume_synchronising`.
    """

    def __init__(self, model: nn.Module | None, repeats: bool) -> None:
        super().__init__()
        #: The layers that write running statistics, which they do not read, and all other buffers.
        self.norms: list[nn.Module] = []
        self.buffers: list[Buffer] = []
        self.wrapper: DistributedDataParallel | None = None
        self._repeats = repeats
        self._seen: set[nn.Module] = set()
        self._unsynchronised = self.enter_context(ExitStack())
        self._is_compiled = False
        if model is not None:
            self._add(model)
        elif repeats or self.workers > 1:
            self.enter_context(register_module_forward_pre_hook(self._notice))

    def _notice(self, module: nn.Module, inputs: Any) -> None:
        if torch.compiler.is_compiling():
            self._is_compiled = True
        elif module not in self._seen:
            self._add(module)

    def require_all_found(self) -> None:
        if self._is_compiled:
            raise InputError("Modules cannot be found under torch.compile. Pass them as model=.")

    def _add(self, root: nn.Module) -> None:
        for module in [module for module in root.modules() if module not in self._seen]:
            self._seen.add(module)
            if getattr(module, "_is_fsdp_managed_module", False):
                raise InputError("Exact risks do not support FSDP. Use DistributedDataParallel.")
            if self._repeats and not isinstance(module, _NormBase):
                self.buffers += buffers_of([module])
            elif self._repeats and module.training:
                self.norms.append(module)
            if isinstance(module, DistributedDataParallel):
                self.wrapper = module
                if self._repeats and module.static_graph:
                    raise InputError("Micro-batches need DDP without static_graph.")
                if self._repeats:
                    self._unsynchronised.enter_context(module.no_sync())

    def resume_synchronising(self) -> None:
        self._unsynchronised.close()

    @property
    def group(self) -> Any:
        """The workers' process group. None is the default one."""
        return self.wrapper.process_group if self.wrapper else None

    @property
    def workers(self) -> int:
        started = dist.is_available() and dist.is_initialized()
        return dist.get_world_size(self.group) if started else 1

    def may_skip(self) -> bool:
        """Whether no other worker depends on a pass being run."""
        in_step = not self.wrapper or any(isinstance(m, nn.SyncBatchNorm) for m in self._seen)
        return self.workers == 1 or not in_step
