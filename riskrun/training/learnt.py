"""The parameters of a user's loss or objective, which are trained along with the model."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.risks import Risk

State = dict[str, Tensor]


class Learnt:
    """The tensors of ``loss`` and of ``objective``, if that part has trainable parameters.

    Tensors that belong to ``model`` are left out. A name in :attr:`tensors` has the part, its class
    and the tensor's own name, so a saved state fits only the same kind of part.
    """

    def __init__(
        self, loss: Any = None, objective: Any = None, model: nn.Module | None = None
    ) -> None:
        self.tensors: State = {}
        taken = {id(tensor) for _, tensor in _tensors_in(model, "")}
        for key, part in (("loss", loss), ("objective", objective)):
            found = _tensors_in(part, f"{key}.{type(part).__name__}")
            own = {id(tensor): (name, tensor) for name, tensor in found if id(tensor) not in taken}
            trainable = [tensor for _, tensor in own.values() if tensor.requires_grad]
            if trainable and (key == "loss" or _depends_on(part, trainable)):
                self.tensors |= dict(own.values())
                taken.update(own)
        #: The names of those that are trained.
        self.trained = [name for name, tensor in self.tensors.items() if tensor.requires_grad]
        self._homes = [(tensor, tensor.device) for tensor in self.tensors.values()]

    def __bool__(self) -> bool:
        return bool(self.tensors)

    def parameters(self, key: str = "") -> list[Any]:
        """Those that are trained, of the ``loss``, the ``objective``, or both."""
        return [self.tensors[name] for name in self.trained if name.startswith(key)]

    def track(self, mode: bool) -> None:
        """Switch their gradients on for the steps, or off, so that a figure holds no graph."""
        for parameter in self.parameters():
            parameter.requires_grad_(mode)

    def move(self, device: torch.device | None) -> None:
        """Put the tensors on ``device``, or with None, back where they were. Drop any gradients."""
        for tensor, home in self._homes:
            tensor.grad, tensor.data = None, tensor.data.to(device or home)

    def state_dict(self) -> State:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.tensors.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Load the tensors that ``state`` has under the same name, and in the same shape."""
        for name, tensor in self.tensors.items():
            if name in state and state[name].shape == tensor.shape:
                tensor.detach().copy_(state[name])

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load a finished run's ``state``, and freeze the tensors."""
        self.load_state_dict(state)
        self.track(False)


def _tensors_in(owner: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """A module's parameters and buffers, or those that a risk or its terms hold as attributes."""
    if isinstance(owner, nn.Parameter):
        yield name, owner
    elif isinstance(owner, nn.Module):
        for inner, tensor in (*owner.named_parameters(), *owner.named_buffers()):
            yield f"{name}.{inner}", tensor
    elif isinstance(owner, Risk | list | tuple):
        for place, value in vars(owner).items() if isinstance(owner, Risk) else enumerate(owner):
            yield from _tensors_in(value, f"{name}.{place}")


def _depends_on(risk: Risk, parameters: list[Tensor]) -> bool:
    """Whether the risk has a gradient in its parameters. The weights of a distortion have none."""
    losses = torch.linspace(0, 1, 10, dtype=torch.float64, device=parameters[0].device)
    with torch.enable_grad():
        return risk(losses, groups=torch.zeros_like(losses)).requires_grad
