"""From the torch code that ``predict`` runs to an ONNX graph, by torch's exporter."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any

import onnx
import torch
from onnxscript import ir, optimizer
from onnxscript import opset20 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_index
from torch import Tensor, nn

from riskrun.data.arrays import float_type
from riskrun.data.inputs import Batch, map_batch, named_parts
from riskrun.errors import InputError, first_line
from riskrun.jobs.export.inputs import RawInputs
from riskrun.jobs.export.nodes import VERSION
from riskrun.models.pipeline import Pipeline
from riskrun.training.runner import ModelRunner


class _Model(nn.Module):
    """A model, called as ``predict`` calls it."""

    def __init__(self, runner: ModelRunner) -> None:
        super().__init__()
        self.model, self.runner = runner.model, runner

    def forward(self, batch: Batch) -> Tensor:
        return self.runner.outputs(batch)


class _Traced(nn.Module):
    """From raw inputs to the columns of ``predict``."""

    def __init__(self, runner: ModelRunner, inputs: RawInputs) -> None:
        super().__init__()
        self.model: nn.Module = _Model(runner)
        self.task, self.inputs, self.dtype = runner.task, inputs, float_type(runner.model)
        self.stages = Pipeline.of(runner.model).outputs

    def batch(self, raw: tuple[Tensor, ...]) -> Batch:
        batch = self.inputs.batch(*raw)
        return map_batch(lambda x: x.to(self.dtype) if x.is_floating_point() else x, batch)

    def forward(self, raw: tuple[Tensor, ...]) -> dict[str, Tensor]:
        predictions = self.task.predictions(self.model(batch := self.batch(raw)))
        columns = self.task.tensor_columns(predictions)
        for stage in self.stages:
            columns |= stage.tensor_columns(batch, predictions)
        return columns | self.inputs.columns(*raw)


def trace(runner: ModelRunner, inputs: RawInputs) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
    """The graph of :class:`_Traced`, and its outputs for an example."""
    module, example = _Traced(runner, inputs).eval(), tuple(inputs.example())
    free = [k for k, size in enumerate(inputs.schema[0]["shape"]) if isinstance(size, str)]
    try:
        with torch.no_grad(), _quiet():
            columns = module(example)
            try:
                captured = _capture(module, example, free)
            except Exception:  # only the slower, strict way can follow a module that calls len
                module.model = _capture(module.model, module.batch(example), [0], True).module()
                captured = _capture(module, example, free)
            program: Any = torch.onnx.export(
                captured,
                opset_version=VERSION,
                custom_translation_table=_TRANSLATIONS,
                optimize=False,  # it would take 1.00001 for 1, and 1e-8 for 0
                verbose=False,
            )
            _simplify(program.model)
    except Exception as error:  # a user's module or rule can raise anything
        raise InputError(
            f"torch cannot export the model {type(Pipeline.of(runner.model).head).__name__}: "
            f"{first_line(error.__cause__ or error).rstrip('.')}. Your own code must compute with "
            "torch alone, and must not branch on its inputs' values."
        ) from error
    weights = program.model.graph.initializers.values()
    if sum(weight.const_value.nbytes for weight in weights) >= 2**31:
        raise InputError("This model takes over 2 GB, which is too much for one ONNX file.")
    return program.model_proto, columns


def _capture(module: nn.Module, example: Batch, free: list[int], strict: bool = False) -> Any:
    """torch's graph of a module of one argument, whose tensors' axes ``free`` may have any size."""
    shapes = torch.export.ShapesCollection()
    for part in named_parts(example).values():
        shapes[part] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    return torch.export.export(module, (example,), dynamic_shapes=shapes, strict=strict)


def _simplify(model: ir.Model) -> None:
    """Only steps that change no number. The time for one row is mostly the number of nodes."""
    for step in (
        optimizer.inline,
        optimizer.fold_constants,
        optimizer.remove_unused_nodes,
        ir.passes.common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        ir.passes.common.DeduplicateInitializersPass(),
        ir.passes.common.CommonSubexpressionEliminationPass(),
        ir.passes.common.ClearMetadataAndDocStringPass(),  # those hold the paths of source files
    ):
        step(model)


def _exact_scalar(
    s: Any, dtype: int = 1, layout: str = "", device: str = "", pin_memory: bool = False
) -> Any:
    """A Python number as a constant. The exporter's own rounds it to float32 on the way."""
    if isinstance(s, float):
        s = op.Constant(value=ir.tensor(s, ir.DataType.DOUBLE))
    return op.Cast(s, to=1 if dtype == -1 else dtype)


def _bucketize(self: Any, boundaries: Any, out_int32: bool = False, right: bool = False) -> Any:
    """Counts the boundaries that a value has passed. The exporter's own search has 100 nodes."""
    is_before = (op.Less if right else op.LessOrEqual)(op.Unsqueeze(self, [-1]), boundaries)
    kind = ir.DataType.INT32 if out_int32 else ir.DataType.INT64
    return op.ReduceSum(op.Cast(op.Not(is_before), to=kind), [-1], keepdims=0)


def _index_select(self: Any, dim: int, index: Any) -> Any:
    """The exporter's own also reshapes an index that is a vector already."""
    return op.Gather(self, index if len(index.shape) else op.Unsqueeze(index, [0]), axis=dim)


def _index(self: Any, indices: Sequence[Any]) -> Any:
    """``table[positions]`` in one node, where the exporter's own takes seven."""
    is_plain = len(indices) == 1 and indices[0].dtype == ir.DataType.INT64
    return op.Gather(self, indices[0]) if is_plain else aten_index(self, indices)


#: torch 2.9 uses one only if its parameters have the names of the operator's.
_TRANSLATIONS: Any = {
    torch.ops.aten.scalar_tensor.default: _exact_scalar,
    torch.ops.aten.bucketize.Tensor: _bucketize,
    torch.ops.aten.index_select.default: _index_select,
    torch.ops.aten.index.Tensor: _index,
}


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns and logs at length, about nothing that a user can change."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
