"""The features stage of a pipeline: a network that is never trained, and never saved."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from riskrun.data.inputs import digest
from riskrun.data.preprocessing import Wanted
from riskrun.data.task import Task
from riskrun.data.text_inputs import pack
from riskrun.errors import InputError, first_line
from riskrun.models.architecture import main_output

#: A run notes this many features of a fixed input, which may drift by this share of their length.
NOTED, DRIFT = 16, 0.01
_PROBED_TEXTS = ("Where is my Parcel? It was due on the 3rd.", "Thanks")


class Origin(ABC):
    """Where a backbone comes from, and how it wants its inputs. ``name`` is what a user typed."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def preprocess(self) -> Wanted: ...

    @abstractmethod
    def network(self, probe: Tensor) -> nn.Module:
        """The network without its head, on the CPU. It may be tried on ``probe``."""

    def for_texts(self, task: Task) -> "Origin":
        """The same name, as the origin of a network that reads the task's texts."""
        raise InputError(
            f"backbone={self.name} is for images, and this dataset has texts. Name a Hugging Face "
            "model in full, as in backbone=sentence-transformers/all-MiniLM-L6-v2."
        )

    def probe(self, task: Task) -> Tensor:
        """Two fixed inputs, of the kind that this network takes."""
        if task.texts:
            return pack(_PROBED_TEXTS)
        if len(task.input_shape) != 3 or task.parts:
            raise InputError(
                f"backbone={self.name} needs images, and this dataset's inputs have shape "
                f"{task.input_shape}. Leave it out, or name a table's texts in dataset.text."
            )
        steps = torch.arange(2 * math.prod(task.input_shape), dtype=torch.float64)
        return steps.sqrt().sin().float().view(2, *task.input_shape)


def _weights_digest(network: nn.Module) -> str:
    """The weights' names do not count, since libraries rename them between releases."""
    parts = (part for part in network.state_dict().values() if isinstance(part, Tensor))
    return digest(*sorted(digest(part.flatten()) for part in parts if part.is_floating_point()))


class Backbone(nn.Module):
    """Gives ``[examples, width]``. Its ``state_dict`` only says which weights these are.

    The network is no registered child, so neither ``train()`` nor an optimiser can reach it.
    """

    _network: nn.Module

    def __init__(self, origin: Origin, task: Task) -> None:
        super().__init__()
        self.name, probe = origin.name, origin.probe(task)
        with torch.random.fork_rng([]), torch.no_grad():
            try:
                network = origin.network(probe).eval().requires_grad_(False)
                object.__setattr__(self, "_network", network)
                features, again = self(probe), self(probe)
            except InputError:
                raise
            except (RuntimeError, ValueError, TypeError, AssertionError) as error:
                if task.texts:
                    cause = first_line(error)
                    raise InputError(f"backbone={self.name} cannot embed texts: {cause}") from error
                raise InputError(
                    f"backbone={self.name} cannot take inputs of shape {task.input_shape}: "
                    f"{first_line(error)} If you set dataset.image_size, leave it out."
                ) from error
        if not _close(features, again):
            raise InputError(
                f"backbone={self.name} gives random or infinite features, even in evaluation "
                "mode. Choose another."
            )
        self.width, self.weights = features.shape[1], _weights_digest(network)
        self._noted = features[0, :NOTED].tolist()
        #: Equal for networks that compute the same, wherever their files lie.
        self.key = digest(self.weights, repr(network), *network.state_dict())
        self.channels_last = getattr(network, "channels_last", False)
        self.register_buffer("_place", torch.zeros(0), persistent=False)  # tells its device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._network._apply(fn)
        return super()._apply(fn, recurse)

    def forward(self, inputs: Tensor) -> Tensor:
        return main_output(self._network(inputs)).flatten(1).float()

    def get_extra_state(self) -> dict[str, Any]:
        described = {"name": self.name, "weights": self.weights, "features": self.width}
        return described | {"probe": self._noted}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        """Refuse the record of another network, whose features would mean other things."""
        if state["weights"] != self.weights:
            found = f"weights with the hash {self.weights}, in place of {state['weights']}"
        elif not _close(torch.tensor(state["probe"]), torch.tensor(self._noted)):
            found = "the same weights, but computes other features with them"
        else:
            return
        raise InputError(
            f"The backbone has changed since the run was trained on {state['name']}: "
            f"{self.name} has {found}. Restore it, or train a new run."
        )


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= DRIFT * first.norm())


def backbone_in(features: nn.Module | None) -> Backbone | None:
    """The backbone that a features stage is, or has."""
    parts = features.modules() if features is not None else ()
    return next((part for part in parts if isinstance(part, Backbone)), None)


def head_task(task: Task, shape: list[int]) -> Task:
    """The task of a head that takes features of this shape."""
    return replace(task, input_shape=shape, parts=None, integers=[], texts=0)
