"""``model=auto`` as a module: a weighted sum of members' scores, followed by a calibration.

A *score* is a raw output ``[rows, width]``: a standardised value, or logits. Each member was fitted
once for each fold of the training rows, and its module here averages those fits.
``riskrun.training.blend`` does the fitting. Everything is computed on the CPU.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from riskrun.data.task import Task
from riskrun.models.architectures import Auto
from riskrun.models.forest import Forest
from riskrun.models.pipeline import Calibration
from riskrun.models.scaling import Scaling, scaled
from riskrun.models.text import Documents, Sparse

#: Networks predict in blocks that fit the processor's cache: this many hidden units in all, but at
#: least this many rows.
_BLOCK_UNITS, _MIN_BLOCK_ROWS = 1 << 17, 128
#: The kernel predicts in blocks of this many pairs of rows, for the same reason.
_BLOCK_PAIRS = 1 << 16


class Blend(nn.Module):
    """The whole model. It has no members until it is fitted, or given a state."""

    def __init__(self, task: Task, keys: Auto) -> None:
        super().__init__()
        self.keys, self.calibration = keys, Calibration(task)
        self.members: dict[str, MemberModel] = {}
        self.weights = torch.zeros(0, dtype=torch.float64)
        self.intercept = torch.zeros(task.score_width, dtype=torch.float64)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """``inputs`` is ``[rows, columns]``, or for a table with text a ``Documents.batch``."""
        if isinstance(inputs, Tensor):
            rows, documents = inputs.cpu(), None
        else:
            rows, documents = inputs["rows"].cpu(), Documents.from_batch(inputs)
        scores = [member(rows, documents) for member in self.members.values()]
        return self.combine(scores, rows.shape[0])

    def weighted_sum(self, scores: list[Tensor], count: int) -> Tensor:
        """The blend before calibration, from each member's scores for ``count`` rows."""
        if not scores:
            return self.intercept.expand(count, -1)
        return torch.stack(scores, 2) @ self.weights + self.intercept

    def combine(self, scores: list[Tensor], count: int) -> Tensor:
        """The blend's outputs, from each member's scores for ``count`` rows."""
        total = self.weighted_sum(scores, count)
        return self.calibration(total.to(self.calibration.slopes.device))

    def get_extra_state(self) -> dict[str, Any]:
        members = {name: member.state for name, member in self.members.items()}
        return {"members": members, "weights": self.weights, "intercept": self.intercept}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.members = {name: restore_member(saved) for name, saved in state["members"].items()}
        self.weights, self.intercept = state["weights"], state["intercept"]


class MemberModel(ABC):
    """A fitted member. It is built from its ``state``, which holds only tensors and plain types."""

    #: A key that only this class's states have, by which :func:`restore_member` recognises them.
    marker: ClassVar[str]

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    @abstractmethod
    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        """The float64 scores ``[rows, width]``. A table with text also has ``documents``."""


def restore_member(state: dict[str, Any]) -> MemberModel:
    """The member that has this ``state``."""
    kinds: list[Any] = MemberModel.__subclasses__()
    for kind in kinds:
        if kind.marker in state:
            return kind(state)
    raise RuntimeError("a member of the blend is of an unknown kind")


# Trees


class TreeModel(MemberModel):
    """The trees of all folds as one forest. The state is that of the :class:`Forest`."""

    marker = "trees"

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        self.forest = Forest.from_state(state)

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        return self.forest(rows)


class TargetEncodedTreeModel(MemberModel):
    """Trees that also see each category's mean target, for columns of very many categories.

    The state has the positions of those columns (``codes``), and for each fold a forest
    (``forests``) and its tables of mean targets (``effects``).
    """

    marker = "effects"

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        self.forests = [*map(Forest.from_state, state["forests"])]

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        codes = rows[:, self.state["codes"]]
        scores = [
            forest(torch.cat([rows, target_encoded(codes, tables)], 1))
            for forest, tables in zip(self.forests, self.state["effects"], strict=True)
        ]
        return torch.stack(scores).mean(0)


def target_encoded(codes: Tensor, tables: list[Tensor]) -> Tensor:
    """Look up each column of ``codes`` in its table, and put the results side by side.

    Categories are numbered from 1. Row 0 of a table is for categories that training did not have.
    """
    found = [
        table[torch.where(code < len(table), code, 0)]
        for code, table in zip(codes.long().T, tables, strict=True)
    ]
    return torch.cat(found, 1)


class LogTargetModel(MemberModel):
    """A member whose ``inner`` model predicts the target's logarithm.

    The state's ``numbers`` are a cap on that logarithm, and the shift and the scale that turn its
    exponential into a score.
    """

    marker = "inner"

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        self.inner = restore_member(state["inner"])

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        return self.from_logs(self.inner(rows, documents))

    def from_logs(self, logs: Tensor) -> Tensor:
        cap, shift, scale = self.state["numbers"]
        return (logs.clamp(max=cap).exp() - shift) / scale


# Networks and linear models


class NetworkModel(MemberModel):
    """A small network for each fold, all computed in one batched product.

    The state has the columns' ``scaling``, and the ``waves`` and the ``parameters`` that
    :func:`network_scores` takes.
    """

    marker = "parameters"

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        # In float32, a row's prediction would depend on the size of its batch.
        self._parameters = [part.double() for part in state["parameters"]]

    @classmethod
    def linear(cls, scaling: Scaling, weights: Tensor, biases: Tensor) -> Self:
        """The mean of the folds' ``weights[folds, inputs, width]`` and ``biases[folds, 1, width]``.

        Each fold's own would show, by their differences, the targets of the rows that it left out.
        """
        no_waves = torch.empty(1, 1, 0, 0)
        parameters = [no_waves, no_waves, *(x.mean(0, True).float() for x in (weights, biases))]
        return cls({"scaling": scaling, "waves": torch.arange(0), "parameters": parameters})

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        features, parameters = scaled(rows, self.state["scaling"]), self._parameters
        folds, widest = len(parameters[0]), max(max(part.shape[1:]) for part in parameters)
        if not torch.compiler.is_exporting():
            blocks = features.double().split(max(_MIN_BLOCK_ROWS, _BLOCK_UNITS // (folds * widest)))
        elif len(parameters) > 4:  # in float64, onnxruntime's hidden layers take six times as long
            blocks, parameters = (features,), self.state["parameters"]
        else:
            blocks = (features.double(),)
        waves = self.state["waves"]
        scores = [network_scores(x.expand(folds, -1, -1), waves, parameters) for x in blocks]
        return torch.cat(scores, 1).double().mean(0)


def network_scores(features: Tensor, waves: Tensor, parameters: list[Tensor]) -> Tensor:
    """The outputs ``[folds, rows, width]`` of SiLU networks on ``features[folds, rows, inputs]``.

    The features at the positions ``waves`` also enter through sines, as periodic embeddings.
    ``parameters`` holds the sines' frequencies and phases, then each layer's weights and biases.
    """
    frequencies, phases, *layers = parameters
    hidden = features
    if len(waves):
        angles = torch.addcmul(phases, features.index_select(2, waves)[..., None], frequencies)
        hidden = torch.cat([features, angles.sin().flatten(2)], 2)
    for k in range(0, len(layers), 2):
        hidden = torch.baddbmm(layers[k + 1], silu(hidden) if k else hidden, layers[k])
    return hidden


# Kernel regression


class KernelModel(MemberModel):
    """Kernel regression in cells: a row is predicted from the points of its own cell.

    The state has the columns' ``scaling``, their inverse length scales (``metric``), the kernel's
    roughness (``rough``), and a binary tree of ``cells``. An inner node has a ``direction``, a
    ``threshold`` and two ``children``. A leaf has its inducing ``points``, their ``coefficients``
    and a constant ``level``.
    """

    marker = "cells"

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        if torch.compiler.is_exporting():
            return self._without_branches(self.points(rows))[:, None]
        return self._predict(self.state["cells"], self.points(rows))[:, None]

    def points(self, rows: Tensor) -> Tensor:
        """The rows in the space in which the kernel measures distances."""
        return scaled(rows, self.state["scaling"]).double() * self.state["metric"]

    def _predict(self, node: dict[str, Any], points: Tensor) -> Tensor:
        if "direction" not in node:
            known, roughness = node["points"].double(), self.state["rough"]
            return node["level"] + matern_times(points, known, roughness, node["coefficients"])
        is_above = points @ node["direction"] > node["threshold"]
        values = torch.empty_like(points[:, 0])
        for side, child in zip((~is_above, is_above), node["children"], strict=True):
            if side.any():
                values[side] = self._predict(child, points[side])
        return values

    def _without_branches(self, points: Tensor) -> Tensor:
        """:meth:`_predict` for ``export``, which cannot follow a branch on the rows' values."""
        forks: list[dict[str, Any]] = []
        cells: list[dict[str, Any]] = []

        def visit(node: dict[str, Any], sides: dict[int, int]) -> None:
            if "direction" not in node:
                cells.append(node | {"sides": sides})
                return
            number = len(forks)
            forks.append(node)
            for side, child in zip((-1, 1), node["children"], strict=True):
                visit(child, sides | {number: side})

        visit(self.state["cells"], {})
        rows, most = _as_first_factor(points), max(len(cell["points"]) for cell in cells)
        known, weights = (
            [pad(x, (0, most - x.shape[-1])) for x in parts]
            for parts in (
                [_as_second_factor(cell["points"].double()) for cell in cells],
                [cell["coefficients"] for cell in cells],
            )
        )
        levels, coefficients = rows.new_tensor([x["level"] for x in cells]), torch.stack(weights)
        if not forks:
            return levels + (_matern_at(rows @ known[0], self.state["rough"]) * coefficients).sum(1)
        directions = torch.stack([fork["direction"] for fork in forks], 1)
        is_above = points @ directions > rows.new_tensor([fork["threshold"] for fork in forks])
        sides = rows.new_tensor([[x["sides"].get(k, 0) for x in cells] for k in range(len(forks))])
        own = (is_above.double() @ sides - sides.relu().sum(0)).argmax(1)  # with no side wrong
        inputs, shape = [rows, own, *known], (rows.shape[0], most)
        squares = torch.onnx.ops.symbolic(  # each row times its own cell's matrix
            "ai.onnx.ml::GroupedMatMul", inputs, dtype=rows.dtype, shape=shape, version=5
        )
        terms = _matern_at(squares, self.state["rough"]) * coefficients.index_select(0, own)
        return levels.index_select(0, own) + terms.sum(1)


def matern(first: Tensor, second: Tensor, roughness: Tensor | float) -> Tensor:
    """The kernel matrix of two sets of points: Matérn 3/2 at roughness 0, and Matérn 1/2 at 1."""
    squares = first.square().sum(1)[:, None] + second.square().sum(1)
    return _matern_at(squares.addmm(first, second.T, alpha=-2), roughness)


def _matern_at(squared_distances: Tensor, roughness: Tensor | float) -> Tensor:
    distances = squared_distances.clamp(min=1e-12).sqrt()
    return (1 + (1 - roughness) * distances) * (-distances).exp()


def matern_times(first: Tensor, second: Tensor, roughness: float, vector: Tensor) -> Tensor:
    """``matern(first, second, roughness) @ vector``, without holding the whole matrix."""
    rows, columns, sums = _as_first_factor(first), _as_second_factor(second), []
    for block in rows.split(math.ceil(_BLOCK_PAIRS / len(second))):
        minus_distances = (block @ columns).clamp_(min=1e-12).sqrt_().neg_()
        decay = minus_distances.exp()
        sums.append(decay.addcmul_(decay, minus_distances, value=roughness - 1) @ vector)
    return torch.cat(sums)


def _as_first_factor(points: Tensor) -> Tensor:
    """Its product with :func:`_as_second_factor` of other points is their squared distances."""
    norms = points.square().sum(1, keepdim=True)
    return torch.cat([-2 * points, norms, torch.ones_like(norms)], 1)


def _as_second_factor(points: Tensor) -> Tensor:
    norms = points.square().sum(1, keepdim=True)
    return torch.cat([points, torch.ones_like(norms), norms], 1).T.contiguous()


# Text


@dataclass
class TextDesign:
    """The design matrix of a linear model on text: ``sparse`` n-grams, then ``dense`` columns.

    The dense columns are ``embedding_width`` of embeddings, the table's other columns, and ones.
    """

    sparse: Sparse
    dense: Tensor
    embedding_width: int

    @classmethod
    def of(cls, rows: Tensor, documents: Documents | None, scales: dict[str, Any]) -> "TextDesign":
        """The design of these rows and their texts.

        ``scales`` has the embeddings' ``centre`` and ``size``, and the other columns' ``scaling``
        and ``means``. Without a ``scaling``, those columns are left out.
        """
        assert documents is not None
        parts = [(documents.embeddings - scales["centre"]) / scales["size"]]
        if scales["scaling"] is not None:
            parts.append(scaled(rows, scales["scaling"]) - scales["means"])
        dense = torch.cat([*parts, torch.ones(len(rows), 1)], 1)
        return cls(documents.ngrams, dense, documents.embeddings.shape[1])

    def take(self, rows: np.ndarray) -> "TextDesign":
        return TextDesign(self.sparse[rows], self.dense[rows], self.embedding_width)

    def scores(self, weights: Tensor) -> Tensor:
        """The scores ``[rows, width]`` of the linear model with ``weights[inputs, width]``."""
        return self.tree_inputs(weights)[:, : weights.shape[1]].contiguous()

    def tree_inputs(self, weights: Tensor) -> Tensor:
        """``[rows, 2·width]``: those scores, and beside them the part that is due to the texts."""
        on_ngrams, on_dense = weights.split([self.sparse.shape[1], self.dense.shape[1]])
        dense, on_dense, end = self.dense.double(), on_dense.double(), self.embedding_width
        of_ngrams = torch.from_numpy(self.sparse @ on_ngrams.numpy())
        of_text = of_ngrams + dense[:, :end] @ on_dense[:end]
        return torch.cat([of_text + dense[:, end:] @ on_dense[end:], of_text], 1)


class NGramModel(MemberModel):
    """A linear model on text: the design's ``scales``, and the folds' mean ``ngram_weights``."""

    marker = "ngram_weights"

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        design = TextDesign.of(rows, documents, self.state["scales"])
        return design.scores(self.state["ngram_weights"])


class TextTreeModel(MemberModel):
    """Trees that also see the scores of a linear model on the texts.

    The state has the design's ``scales``, and for each fold a forest (``forests``) and the linear
    model's weights (``lines``).
    """

    marker = "lines"

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__(state)
        self.forests = [*map(Forest.from_state, state["forests"])]

    def __call__(self, rows: Tensor, documents: Documents | None = None) -> Tensor:
        design = TextDesign.of(rows, documents, self.state["scales"])
        scores = [
            forest(torch.cat([rows, design.tree_inputs(weights)], 1).float())
            for forest, weights in zip(self.forests, self.state["lines"], strict=True)
        ]
        return torch.stack(scores).mean(0)
