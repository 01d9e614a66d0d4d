"""``optimizer=muon``: Nesterov momentum, with each hidden matrix's step made nearly orthogonal.

The method is Keller Jordan's, and the treatment of filters and of the decay follows his
cifar10-airbench. ``torch.optim.Muon`` takes neither filters nor vectors.
"""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from riskrun.errors import InputError
from riskrun.training.settings import Settings

#: A Newton–Schulz step maps each singular value s to as + bs³ + cs⁵. These are a, b and c.
QUINTIC = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
#: Autograd's names for the operations that pass a weight's scale on to their result.
_KEEPS_SCALE = re.compile("Convol|Pool|^(Addmm|Mm|T|ToCopy)Backward")


class Muon(torch.optim.Optimizer):
    """Muon for the group named ``main``, and Nesterov SGD for the other ``groups``.

    ``probe`` is any result of the model in training mode, whose graph shows the matrices that only
    feed batch norm. Their scale has no effect, so it is fixed, and ``lr`` is a relative step.
    """

    def __init__(self, groups: list[dict[str, Any]], settings: Settings, probe: Tensor) -> None:
        if groups[0]["name"] != "main":
            raise InputError(
                "optimizer=muon is for hidden layers, and this model trains none. Use "
                "optimizer=nesterov."
            )
        # Every group decays by lr × weight_decay a step, whatever its own rate.
        decay = settings.weight_decay * settings.rate
        groups = [group | {"weight_decay": decay / group["lr"]} for group in groups]
        groups[0]["momentum"] = settings.muon_momentum  # in the groups, a scheduler can cycle it
        super().__init__(groups, {"momentum": settings.momentum})
        self._normalised = normalised_weights(probe)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            move = self._move_matrix if group["name"] == "main" else self._move_other
            for weight in group["params"]:
                move(weight, group["lr"], group["weight_decay"], group["momentum"])

    def _move_matrix(self, weight: Tensor, rate: float, decay: float, momentum: float) -> None:
        direction = self._nesterov(weight, weight.grad, momentum).flatten(1)
        rows, columns = direction.shape
        if id(weight) in self._normalised:
            weight *= rows**0.5 / weight.norm().clamp(min=1e-12)
        else:
            weight *= 1 - rate * decay
        # The factor gives each row of a tall matrix as long a step as a row of a wide one has.
        step_size = rate * max(1, rows / columns) ** 0.5
        weight.sub_(orthogonalised(direction).reshape(weight.shape), alpha=step_size)

    def _move_other(self, weight: Tensor, rate: float, decay: float, momentum: float) -> None:
        gradient = weight.grad.add(weight, alpha=decay)  # type: ignore[union-attr]
        weight.sub_(self._nesterov(weight, gradient, momentum), alpha=rate)

    def _nesterov(self, weight: Tensor, gradient: Any, momentum: float) -> Tensor:
        """Add ``gradient`` to the weight's velocity, and return the direction that looks ahead."""
        if not (state := self.state[weight]):
            state["velocity"] = torch.zeros_like(weight)
        return gradient.add(state["velocity"].mul_(momentum).add_(gradient), alpha=momentum)


def orthogonalised(matrix: Tensor) -> Tensor:
    """In float32, ``matrix`` with its singular vectors kept, and its singular values nearer 1."""
    if len(matrix) > matrix.shape[1]:  # the products are cheaper for a wide matrix
        return orthogonalised(matrix.T).T
    (a, b, c), x = QUINTIC, matrix.float()
    x = x / x.norm().clamp(min=1e-30)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def normalised_weights(result: Tensor) -> set[int]:
    """The ``id`` of each weight that reaches ``result`` only through a batch's normalisation."""
    users: dict[Any, list[Any]] = defaultdict(list)
    unvisited: list[Any] = [result.grad_fn]
    while unvisited:
        node = unvisited.pop()
        for source in (source for source, _ in node.next_functions if source is not None):
            if source not in users:
                unvisited.append(source)
            users[source].append(node)

    def undoes_scale(node: Any) -> bool:
        if "BatchNorm" in node.name():
            return getattr(node, "_saved_training", False)  # a frozen one does not
        return bool(_KEEPS_SCALE.search(node.name())) and feeds_only_norms(node)

    def feeds_only_norms(node: Any) -> bool:
        return node in users and all(map(undoes_scale, users[node]))

    return {id(n.variable) for n in users if hasattr(n, "variable") and feeds_only_norms(n)}
