"""The whole ONNX graph: the traced model, with the strings and the trees that torch lacks."""

from collections import defaultdict
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import onnx
from onnx import helper

from riskrun.data.task import Classification
from riskrun.jobs.export.inputs import Columns, RawInputs
from riskrun.jobs.export.nodes import INNER, ML, ML_VERSION, VERSION, Nodes
from riskrun.jobs.export.trace import trace
from riskrun.jobs.export.trees import add_forest
from riskrun.models.forest import TreeArrays
from riskrun.training.runner import ModelRunner

#: The most rows of a table that go through the model at once.
BLOCK_ROWS = 256


def to_onnx(runner: ModelRunner, inputs: RawInputs) -> tuple[bytes, list[dict[str, Any]]]:
    """The file, and its outputs' entries in the schema."""
    traced, columns = trace(runner, inputs)
    body = _without_placeholders(onnx.compose.add_prefix(traced, INNER, inplace=True).graph)
    graph, task = onnx.GraphProto(name="riskrun"), runner.task
    add, names = Nodes(graph, "outer"), [entry["name"] for entry in inputs.schema]
    if isinstance(inputs, Columns):
        results = _in_blocks(add, body, _matrix(add, names, inputs.codes))
    else:
        for name, inner in zip(names, body.input, strict=True):
            add("Identity", name, output=inner.name)
        graph.node.extend(body.node)
        graph.initializer.extend(body.initializer)
        results = [inner.name for inner in body.output]
    outputs = []
    for (column, values), result in zip(columns.items(), results, strict=True):
        name, kind = column, str(values.numpy().dtype)
        while name in names:  # an output cannot have the name of an input
            name += "_"
        if column == "prediction" and isinstance(task, Classification):
            width = max(len(task.classes), sum(x.startswith("probability_") for x in columns))
            result, kind = add("Gather", task.names(width).astype(object), result), "string"
        add("Identity", result, output=name)
        shape = ["rows", *values.shape[1:]]
        outputs.append({"name": name, "column": column, "type": kind, "shape": shape})
    graph.input.extend(map(_declared, inputs.schema))
    graph.output.extend(map(_declared, outputs))
    versions = [helper.make_opsetid("", VERSION), helper.make_opsetid(ML, ML_VERSION)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10, producer_name="riskrun")
    return model.SerializeToString(), outputs


def _declared(entry: dict[str, Any]) -> onnx.ValueInfoProto:
    kind = np.dtype(object if entry["type"] == "string" else entry["type"])
    code = helper.np_dtype_to_tensor_dtype(kind)
    return helper.make_tensor_value_info(entry["name"], code, entry["shape"])


def _matrix(add: Nodes, names: list[str], codes: dict[str, dict[str, float]]) -> str:
    """Add the table's columns side by side, with the ``codes`` of categories for their strings."""
    columns, axis = [], add.constant([1])
    for name in names:
        if known := codes.get(name):
            name = add(
                "LabelEncoder",
                name,
                domain=ML,
                keys_tensor=np.array([*known], object),
                values_tensor=np.array([*known.values()], float),
                default_tensor=np.array([-1.0]),
            )
        columns.append(add("Unsqueeze", name, axis))
    return add("Concat", *columns, axis=1)


def _in_blocks(add: Nodes, body: onnx.GraphProto, matrix: str) -> list[str]:
    """Add ``body`` on equal blocks of rows, so that its memory does not grow with the rows.

    Rows of zeros fill the last block, or make one if there are no rows.
    """
    for k in reversed(range(len(body.initializer))):
        if body.initializer[k].ByteSize() > 2**18:  # onnxruntime copies a body's own as it loads
            add.graph.initializer.append(body.initializer.pop(k))
    rows = add("Shape", matrix, end=1)
    blocks = add("Add", add("Div", rows, BLOCK_ROWS), 1)
    size = add("Max", add("Div", add("Add", rows, add("Sub", blocks, 1)), blocks), 1)
    margins = add("Concat", [0], add("Sub", add("Mul", blocks, size), rows), axis=0)
    padded = add("Pad", matrix, margins, "", [0])
    stacked = add("Reshape", padded, add("Concat", blocks, size, [-1], axis=0))
    results = add.several("Scan", len(body.output), stacked, body=body, num_scan_inputs=1)
    is_real = add("Expand", True, rows)

    def real_rows(result: str, output: onnx.ValueInfoProto) -> str:
        if widths := [x.dim_value for x in output.type.tensor_type.shape.dim[1:]]:
            return add("Slice", add("Reshape", result, [-1, *widths]), [0], rows)
        return add("Compress", result, is_real)  # the same in one node

    return [*map(real_rows, results, body.output)]


def _without_placeholders(traced: onnx.GraphProto) -> onnx.GraphProto:
    """The graph with ONNX's own operators for each ``Forest`` and ``GroupedMatMul``."""
    graph = helper.make_graph([], "model", traced.input, traced.output, traced.initializer)
    add, forests = Nodes(graph, "inner"), defaultdict(list)
    for node in traced.node:
        if node.op_type == "Forest":
            forests[node.input[0]].append(node)
    for node in traced.node:
        if node.op_type == "GroupedMatMul":
            _grouped_matmul(add, node.output[0], *node.input)
        elif node.op_type != "Forest":
            graph.node.append(node)
        elif node.input[0] in forests:
            _as_one_forest(add, forests.pop(node.input[0]))
    return graph


def _as_one_forest(add: Nodes, forests: list[onnx.NodeProto]) -> None:
    """Add forests that have the same input. Together they need fewer nodes."""
    parts, outputs, widths = [], [], [helper.get_node_attr_value(x, "width") for x in forests]
    for node, end, width in zip(forests, accumulate(widths), widths, strict=True):
        trees = TreeArrays.parse(helper.get_node_attr_value(node, "trees").decode())
        assert trees is not None
        parts.append(trees)
        outputs.append(np.resize(range(end - width, end), len(trees.leaves)))
    sums = add_forest(add, forests[0].input[0], TreeArrays.join(parts), np.concatenate(outputs))
    add.several("Split", [node.output[0] for node in forests], sums, widths, axis=1)


def _grouped_matmul(add: Nodes, output: str, rows: str, group: str, *matrices: str) -> None:
    """Add the product of each row with its own ``group``'s matrix."""
    count, is_in = add("Shape", group), add("Equal", np.arange(len(matrices))[:, None], group)
    sizes = add("ReduceSum", add("Cast", is_in, to=onnx.TensorProto.INT64), [1], keepdims=0)
    order = add.several("TopK", 2, group, count, largest=0)[1]
    parts = add.several("Split", len(matrices), add("Gather", rows, order), sizes)
    products = add("Concat", *map(partial(add, "MatMul"), parts, matrices), axis=0)
    add("Gather", products, add.several("TopK", 2, order, count, largest=0)[1], output=output)
