"""A model and its loss on a device: examples in, per-example losses out."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from riskrun.data.examples import Examples
from riskrun.data.inputs import Batch, map_batch, named_parts
from riskrun.data.randomness import derive
from riskrun.data.task import Task
from riskrun.errors import InputError, first_line
from riskrun.models.networks import KeyedDropout
from riskrun.models.pipeline import Pipeline, main_output
from riskrun.options import Hardware
from riskrun.training.devices import World, fast_cuda_kernels, local_rank
from riskrun.training.losses import Loss

#: What a model or a loss may raise when its arguments are not of the form that it takes.
MISMATCH_ERRORS = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)

#: Called with the number of examples in each chunk that has been through the model.
AfterChunk = Callable[[int], None]


class Evaluation(NamedTuple):
    """A model's results on n examples, in float64."""

    #: ``[n]``
    losses: Tensor
    #: ``[n]``: each predicted value, or class number. None if an example has several targets.
    predicted: Tensor | None


class ModelRunner:
    """Calls a model in the precision and the chunks that ``hardware`` asks for.

    Making one moves ``model`` to the device. Use it inside :meth:`session`.
    """

    def __init__(
        self, model: nn.Module, task: Task, loss: Loss, hardware: Hardware, compile: bool = False
    ) -> None:
        self.task, self.loss, self.hardware = task, loss, hardware
        self.device = hardware.torch_device(local_rank())
        self.model = model.to(self.device)
        self._channels_last = getattr(model, "channels_last", False) is True
        if self._channels_last:
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._call: Callable[..., Any] = torch.compile(model) if compile else model
        self._takes_one_input = len(_forward_parameters(model)) <= 1
        self._dropouts = [part for part in model.modules() if isinstance(part, KeyedDropout)]
        if compile:  # the masks' keys change every step, and their hash relies on overflow
            for part in self._dropouts:
                part._mask = torch.compiler.disable(part._mask)  # type: ignore[method-assign]

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(part, _BatchNorm) for part in self.model.modules())

    @contextmanager
    def session(self, seeds: bool = True) -> Iterator[None]:
        """Switch on the device's fast kernels, and on exit restore torch's global state.

        Pass ``seeds=False`` for work that seeds nothing. The random state is then not restored,
        which would make other threads draw the same numbers again.
        """
        on_cuda = self.device.type == "cuda"
        kernels = fast_cuda_kernels(self.hardware.precision == "tf32") if on_cuda else nullcontext()
        with torch.random.fork_rng([self.device] if on_cuda else [], enabled=seeds), kernels:
            try:
                yield
            finally:
                for part in self._dropouts:
                    part.examples = None

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def outputs(self, inputs: Batch) -> Tensor:
        """The model's raw outputs for a batch."""
        if not self._channels_last:
            inputs = map_batch(Tensor.contiguous, inputs)
        is_usual = self._takes_one_input and isinstance(inputs, Tensor)
        positional, named = ((inputs,), {}) if is_usual else _forward_arguments(self.model, inputs)
        half = self.hardware.precision == "bf16"
        with torch.autocast(self.device.type, torch.bfloat16) if half else nullcontext():
            return main_output(self._call(*positional, **named))

    def predictions(self, inputs: Batch) -> Tensor:
        """The outputs as a loss takes them: logits, or values in the target's units."""
        return self.task.predictions(self.outputs(inputs))

    def score(self, predictions: Tensor, targets: Tensor) -> Evaluation:
        """The losses and the predicted classes or values, from predictions already made."""
        return Evaluation(
            self.loss(predictions, targets).double(), self.task.predicted(predictions)
        )

    def training_losses(self, split: Examples, index: Tensor, key: int, position: int) -> Tensor:
        """The losses of :meth:`training_predictions`."""
        predictions = self.training_predictions(split, index, key, position)
        return self.loss(predictions, split.targets[index])

    def training_predictions(
        self, split: Examples, index: Tensor, key: int, position: int
    ) -> Tensor:
        """The predictions for the examples ``index``, with augmentation and dropout.

        ``key`` is the step's random seed, and ``position`` is where ``index`` starts in the step's
        batch. The same arguments give the same random draws.
        """
        inputs = split.inputs.fetch(index, key)
        for layer, part in enumerate(self._dropouts):
            part.examples = derive(key, "dropout", layer), index
        self.seed(key ^ position)
        return self.predictions(inputs)

    def _chunks(self, split: Examples, start: int, stop: int) -> Iterator[tuple[slice, Batch]]:
        """Switch to evaluation mode, and yield the inputs of these rows, without augmentation.

        Each chunk comes with its place, counted from ``start``.
        """
        self.model.eval()
        self.seed(0)
        rows = torch.arange(start, stop, device=split.index_device)
        chunks = even_slices(0, stop - start, self.hardware.chunk_size)
        return zip(chunks, split.inputs.batches(rows[chunk] for chunk in chunks), strict=True)

    @torch.no_grad()
    def evaluate(
        self, split: Examples, world: World, after_chunk: AfterChunk = lambda count: None
    ) -> Evaluation:
        """The model's results on a whole split. Each worker computes its share, and gets all."""
        start, stop = world.share(len(split))
        results = torch.zeros(stop - start, 2, dtype=torch.float64, device=self.device)
        for chunk, inputs in self._chunks(split, start, stop):
            predictions, targets = self.predictions(inputs), split.targets[start:stop][chunk]
            results[chunk, 0], predicted = self.score(predictions, targets)
            results[chunk, 1] = math.nan if predicted is None else predicted
            after_chunk(len(targets))
        losses, predicted = world.assemble(results, len(split)).T.contiguous()
        return Evaluation(losses, predicted if self.task.target_width == 1 else None)

    @torch.no_grad()
    def all_outputs(self, split: Examples, after_chunk: AfterChunk = lambda count: None) -> Tensor:
        """The model's raw outputs on a whole split, computed by this worker alone."""
        parts = []
        for _, inputs in self._chunks(split, 0, len(split)):
            parts.append(self.outputs(inputs))
            after_chunk(len(parts[-1]))
        return torch.cat(parts)

    def check(self, split: Examples, trains: bool = True, seed: int = 0) -> None:
        """Try three examples, to refuse a model or a loss that does not fit before work starts.

        With ``trains``, both must also have a gradient. ``seed`` initialises any lazy modules.
        """
        name = type(self.model).__name__
        rows = torch.arange(3, device=split.index_device) % len(split)
        inputs, targets = split.inputs.fetch(rows), split.targets[rows]
        self.model.eval()
        self.seed(derive(seed, "lazy modules"))
        try:
            outputs = self.outputs(inputs)
        except MISMATCH_ERRORS as error:
            raise InputError(
                f"The model {name} does not fit this dataset, whose inputs have "
                f"{_describe(inputs)}: {first_line(error)}"
            ) from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (3,):
            raise InputError(f"The model {name} must return a tensor with a row for each example.")
        predictions = self.task.predictions(outputs)
        any_shape = self.task.kind == "regression" and self.loss.task == "any"  # a user's own loss
        if not (any_shape or self.task.fits(predictions, targets)):
            raise InputError(
                f"The model {name} gives outputs of shape {list(outputs.shape[1:])}, and this "
                f"dataset needs {self.task.outputs} for each example. Integer targets are read as "
                "classes, and floating-point targets as values."
            )
        if trains and not outputs.requires_grad:
            raise InputError(f"The model {name} has no trainable parameters. Train with another.")
        self.check_loss(predictions, targets, trains)

    def check_loss(self, predictions: Tensor, targets: Tensor, trains: bool) -> None:
        """The part of :meth:`check` that tries the loss."""
        try:
            losses = self.loss(predictions, targets)
        except (RuntimeError, TypeError, IndexError) as error:
            raise InputError(
                f"The loss {self.loss.name} failed on predictions of shape "
                f"{list(predictions.shape)} and targets of shape {list(targets.shape)}: "
                f"{first_line(error)}"
            ) from error
        if trains and not losses.requires_grad:
            raise InputError(
                f"loss={self.loss.name} has no gradient, so it can only assess a model. Train "
                "with another."
            )


def even_slices(start: int, stop: int, limit: int) -> list[slice]:
    """The fewest slices of at most ``limit`` items, with sizes that differ by at most one.

    A short last batch would estimate a tail badly, and can break batch norm.
    """
    parts = math.ceil((stop - start) / limit)
    edges = [start + (stop - start) * k // parts for k in range(parts + 1)] if parts else []
    return [slice(*pair) for pair in pairwise(edges)]


def weights_of(model: nn.Module) -> dict[str, Any]:
    """A copy of the ``state_dict`` on the CPU, in the plain memory layout."""
    state = model.state_dict()
    for name, value in state.items():
        if isinstance(value, Tensor):
            state[name] = value.detach().to("cpu", copy=True).contiguous()
    return state


def _forward_parameters(model: nn.Module) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(Pipeline.of(model).first.forward).parameters.values())
    except ValueError:  # a TorchScript module has no signature
        return []


def _forward_arguments(model: nn.Module, inputs: Batch) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments with which to call ``model``.

    Several inputs are spread over the parameters of ``forward``, unless it takes them as one.
    """
    parameters = _forward_parameters(model)
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    if isinstance(inputs, dict):
        takes_dict = len(required) == 1 and required[0] not in inputs
        return ((inputs,), {}) if takes_dict else ((), inputs)
    if isinstance(inputs, tuple):
        spreads = len(named) > 1 or any(p.kind == p.VAR_POSITIONAL for p in parameters)
        return (inputs if spreads else (inputs,)), {}
    is_stacked = len(required) > 1 and inputs.shape[1:2] == (len(required),)
    return (inputs.unbind(1) if is_stacked else (inputs,)), {}


def _describe(inputs: Batch) -> str:
    return ", ".join(
        f"{name} shape {list(part.shape[1:])} and type {part.dtype}".strip()
        for name, part in named_parts(inputs).items()
    )
