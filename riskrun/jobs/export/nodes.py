"""Writing ONNX nodes by hand, for the steps that torch's exporter cannot trace."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML, ML_VERSION, VERSION = "ai.onnx.ml", 5, 20
#: It starts every inner name, so that none is the name of a user's column.
INNER = "riskrun/"


class Nodes:
    """Appends nodes to a graph, and names their outputs. ``stem`` keeps those names unique."""

    def __init__(self, graph: onnx.GraphProto, stem: str) -> None:
        self.graph, self._stem, self._count = graph, f"{INNER}/{stem}", 0

    def __call__(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node with one output. An input is a name, or a constant."""
        return self.several(kind, [output or self._name()], *inputs, **attributes)[0]

    def several(
        self, kind: str, outputs: int | list[str], *inputs: Any, **attributes: Any
    ) -> list[str]:
        """Add a node with these outputs, or with this many."""
        if isinstance(outputs, int):
            outputs = [self._name() for _ in range(outputs)]
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self.graph.node.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def constant(self, values: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), self._name()))
        return self.graph.initializer[-1].name

    def _name(self) -> str:
        self._count += 1
        return f"{self._stem}{self._count}"
