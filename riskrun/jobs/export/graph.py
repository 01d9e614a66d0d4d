"""The ONNX graph: what torch's exporter traces, with the strings and the trees that it cannot."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript import ir, optimizer
from onnxscript import opset20 as op
from torch import Tensor, nn

from riskrun.data.arrays import float_type
from riskrun.data.inputs import Batch, map_batch, named_parts
from riskrun.data.task import Classification
from riskrun.errors import InputError, first_line
from riskrun.jobs.export.inputs import Columns, RawInputs
from riskrun.models.forest import TreeArrays
from riskrun.models.pipeline import Pipeline
from riskrun.training.runner import ModelRunner

ML, ML_VERSION, VERSION = "ai.onnx.ml", 5, 20
#: It starts every inner name, so that none is the name of a user's column.
INNER = "riskrun/"
BLOCK_ROWS = 256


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


def to_onnx(runner: ModelRunner, inputs: RawInputs) -> tuple[bytes, list[dict[str, Any]]]:
    """The file, and its outputs' entries in the schema."""
    traced, columns = _trace(runner, inputs)
    model = onnx.compose.add_prefix(traced, INNER, inplace=True)
    graph, task = model.graph, runner.task
    for node in graph.node:
        if node.op_type == "Forest":
            _fill_in_trees(node)
    if isinstance(inputs, Columns):
        graph = _in_blocks(graph)
    nodes = [*_input_nodes(graph, inputs), *graph.node]
    taken, outputs = {entry["name"] for entry in inputs.schema}, []
    for (column, values), inner in zip(columns.items(), graph.output, strict=True):
        name, kind = column, str(values.numpy().dtype)
        while name in taken:  # an output cannot have the name of an input
            name += "_"
        if column == "prediction" and isinstance(task, Classification):
            width = max(len(task.classes), sum(x.startswith("probability_") for x in columns))
            classes, kind = _constant(graph, "classes", task.names(width).astype(object)), "string"
            nodes.append(helper.make_node("Gather", [classes, inner.name], [name]))
        else:
            nodes.append(helper.make_node("Identity", [inner.name], [name]))
        shape = ["rows", *values.shape[1:]]
        outputs.append({"name": name, "column": column, "type": kind, "shape": shape})
    given, returned = ([*map(_declared, entries)] for entries in (inputs.schema, outputs))
    whole = helper.make_graph(nodes, "riskrun", given, returned, graph.initializer)
    versions = [helper.make_opsetid("", VERSION), helper.make_opsetid(ML, ML_VERSION)]
    model = helper.make_model(whole, opset_imports=versions, ir_version=10, producer_name="riskrun")
    return model.SerializeToString(), outputs


def _trace(runner: ModelRunner, inputs: RawInputs) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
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
                custom_translation_table={torch.ops.aten.scalar_tensor.default: _exact_scalar},
                optimize=False,  # it would take 1.00001 for 1, and 1e-8 for 0
                verbose=False,
            )
            for step in (optimizer.inline, optimizer.fold_constants, optimizer.remove_unused_nodes):
                step(program.model)
    except Exception as error:  # a user's module or rule can raise anything
        raise InputError(
            f"torch cannot export the model {type(Pipeline.of(runner.model).head).__name__}: "
            f"{first_line(error.__cause__ or error).rstrip('.')}. Your own code must compute with "
            "torch alone, and must not branch on its inputs' values."
        ) from error
    # These hold the paths of source files.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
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


def _exact_scalar(
    value: Any, dtype: int = 1, layout: str = "", device: str = "", pin_memory: bool = False
) -> Any:
    """A Python number as a constant. The exporter's own rounds it to float32 on the way."""
    if isinstance(value, float):
        value = op.Constant(value=ir.tensor(value, ir.DataType.DOUBLE))
    return op.Cast(value, to=1 if dtype == -1 else dtype)


def _in_blocks(body: onnx.GraphProto) -> onnx.GraphProto:
    """The graph on a block of rows at a time, so that its memory does not grow with the rows."""
    outer, stem = onnx.GraphProto(), f"{INNER}/blocks"
    size, results = _constant(outer, "size", np.array(BLOCK_ROWS)), [x.name for x in body.output]
    outer.input.add(name=f"{INNER}/matrix")
    outer.node.append(helper.make_node("SplitToSequence", [outer.input[0].name, size], [stem]))
    outer.node.append(
        helper.make_node("SequenceMap", [stem], [stem + x for x in results], body=body)
    )
    for name in results:
        whole = outer.output.add(name=f"{INNER}/whole{name}").name
        outer.node.append(helper.make_node("ConcatFromSequence", [stem + name], [whole], axis=0))
    return outer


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


def _declared(entry: dict[str, Any]) -> onnx.ValueInfoProto:
    kind = np.dtype(object if entry["type"] == "string" else entry["type"])
    code = helper.np_dtype_to_tensor_dtype(kind)
    return helper.make_tensor_value_info(entry["name"], code, entry["shape"])


def _constant(graph: onnx.GraphProto, name: str, values: np.ndarray) -> str:
    graph.initializer.append(numpy_helper.from_array(values, f"{INNER}/{name}"))
    return graph.initializer[-1].name


def _input_nodes(graph: onnx.GraphProto, inputs: RawInputs) -> list[onnx.NodeProto]:
    """The nodes from the file's inputs to those of the traced ``graph``."""
    names = [entry["name"] for entry in inputs.schema]
    if not isinstance(inputs, Columns):
        pairs = zip(names, graph.input, strict=True)
        return [helper.make_node("Identity", [name], [inner.name]) for name, inner in pairs]
    nodes, columns, axis = [], [], _constant(graph, "axis", np.array([1]))
    for k, name in enumerate(names):
        if codes := inputs.codes.get(name):
            tensors = {
                "keys_tensor": np.array([*codes], object),
                "values_tensor": np.array([*codes.values()], float),
                "default_tensor": np.array([-1.0]),
            }
            nodes.append(_ml_node("LabelEncoder", name, name := f"{INNER}/code_{k}", tensors))
        columns.append(f"{INNER}/column_{k}")
        nodes.append(helper.make_node("Unsqueeze", [name, axis], columns[-1:]))
    return [*nodes, helper.make_node("Concat", columns, [graph.input[0].name], axis=1)]


def _ml_node(kind: str, input: str, output: str, tensors: dict, **others: Any) -> onnx.NodeProto:
    others |= {name: numpy_helper.from_array(values) for name, values in tensors.items()}
    return helper.make_node(kind, [input], [output], domain=ML, **others)


def _fill_in_trees(node: onnx.NodeProto) -> None:
    """Make a ``TreeEnsemble`` of a forest's placeholder. The older operators round to float32."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    trees, outputs = TreeArrays.parse(given["trees"].decode()), given["width"]
    assert trees is not None
    # A tree that is only a leaf needs a root, which leads to that leaf either way.
    at = (trees.leaves - 1).cumsum()[trees.leaves == 1]
    column, threshold, nan_goes_right = (np.insert(x, at, 0) for x in trees[2:5])
    sizes, numbers = np.maximum(trees.leaves - 1, 1), np.arange(len(trees.leaves))
    roots, first_leaves = sizes.cumsum() - sizes, trees.leaves.cumsum() - trees.leaves
    lists = {
        "tree_roots": roots,
        "nodes_featureids": column,
        "nodes_missing_value_tracks_true": ~nan_goes_right,
        "leaf_targetids": np.repeat(numbers % outputs, trees.leaves),
    }
    tree = np.repeat(numbers, sizes)
    for side, children in (("true", trees.left), ("false", trees.right)):
        child = np.insert(children, at, ~0)
        lists[f"nodes_{side}leafs"] = child < 0
        ids = np.where(child < 0, first_leaves[tree] + ~child, roots[tree] + child)
        lists[f"nodes_{side}nodeids"] = ids
    at_most = np.zeros(len(column), np.uint8)  # the mode BRANCH_LEQ
    tensors = {"nodes_splits": threshold, "nodes_modes": at_most, "leaf_weights": trees.values}
    keys = {name: values.astype(int).tolist() for name, values in lists.items()}
    node.CopyFrom(
        _ml_node("TreeEnsemble", node.input[0], node.output[0], tensors, n_targets=outputs, **keys)
    )
