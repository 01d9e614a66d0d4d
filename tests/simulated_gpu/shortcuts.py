"""Calls whose operators need no watching, which is several times as slow as they are."""

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from simulated_gpu.arithmetic import allows_tf32
from simulated_gpu.places import on_gpu, place_of, put, tensors_in
from simulated_gpu.rules import SyncDebug

#: These draw nothing, wait for nothing, and keep no tensor of their own making for the gradient.
PLAIN = """
    __and__ __eq__ __invert__ __or__ __rsub__ abs add add_ amax amin any argmax argsort cat clamp
    clone contiguous cumsum detach diff dot double empty_like eq exp expm1 flip float full_like ge
    gt index_add isinf isnan le lerp log long lt masked_fill_ mean mul mul_ nan_to_num ne neg
    new_zeros ones_like relu reshape scatter searchsorted sqrt square stack sub sum view zeros_like
"""
_PLAIN = set(PLAIN.split())


def _is_strict():
    """Whether a switch is on that concerns operators whose tensors are all on the device."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    return SyncDebug.forbids_waiting or deterministic or allows_tf32()


def is_plain(name, args, kwargs):
    """Whether a call whose tensors are all on the device just gives one more there."""
    if name in _PLAIN:
        return "device" not in kwargs
    if name == "where":
        return len(args) == 3
    if name in ("div", "div_"):
        return isinstance(args[1], Tensor)
    return name in ("__getitem__", "linear") and not _is_strict()


def _nodes(roots):
    """Every node of the graph that ends in ``roots``."""
    found, waiting = set(), [root.grad_fn for root in roots]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found


def _may_cross(node):
    return isinstance(node, BackwardCFunction) or node.name().startswith("torch::autograd::Copy")


def plain_backward(function, args, kwargs):
    """The pass as a function, if it stays in the place where its forward pass was checked."""
    roots = tensors_in(args[0])
    nodes = _nodes(roots)
    if not nodes or any(map(_may_cross, nodes)) or (any(map(on_gpu, roots)) and _is_strict()):
        return None

    def run():
        gradients = function(*args, **kwargs)
        if gradients is None:
            leaves = [node.variable for node in nodes if hasattr(node, "variable")]
            pairs = [(leaf, leaf.grad) for leaf in leaves]
        else:
            pairs = zip(tensors_in(args[1]), gradients, strict=True)
        for leaf, gradient in pairs:
            if gradient is not None:
                put(gradient, place_of(leaf))
        return gradients

    return run
