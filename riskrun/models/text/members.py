"""The members of a blend that read n-grams."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.models.forest import Forest
from riskrun.models.scaling import scaled
from riskrun.models.text.documents import Documents
from riskrun.models.text.ngrams import Sparse


@dataclass
class Design:
    """A linear model's inputs: the ``sparse`` n-grams, then the ``dense`` ones.

    The first ``of_text`` of the dense ones are embeddings, and the last is 1.
    """

    sparse: Sparse
    dense: Tensor
    of_text: int

    @classmethod
    def of(cls, rows: Tensor, documents: Documents, scales: dict[str, Any]) -> "Design":
        """``scales`` has the embeddings' ``centre`` and ``size``, and any columns' ``scaling``."""
        parts = [(documents.embeddings - scales["centre"]) / scales["size"]]
        if scales["scaling"] is not None:
            parts.append(scaled(rows, scales["scaling"]) - scales["means"])
        dense = torch.cat([*parts, torch.ones(len(rows), 1)], 1)
        return cls(documents.ngrams, dense, documents.embeddings.shape[1])

    def take(self, rows: np.ndarray) -> "Design":
        return Design(self.sparse[rows], self.dense[rows], self.of_text)

    def parts(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The whole scores, and the part of them that the texts give."""
        of_ngrams, of_dense = weights.split([self.sparse.shape[1], self.dense.shape[1]])
        dense, of_dense, cut = self.dense.double(), of_dense.double(), self.of_text
        of_text = (
            torch.from_numpy(self.sparse @ of_ngrams.numpy()) + dense[:, :cut] @ of_dense[:cut]
        )
        return of_text + dense[:, cut:] @ of_dense[cut:], of_text


class NGramModel(nn.Module):
    """``state`` has ``scales``, and the mean of the folds' ``ngram_weights``."""

    reads_ngrams = True

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()
        self.state = state

    def forward(self, rows: Tensor, documents: Documents) -> Tensor:
        design = Design.of(rows, documents, self.state["scales"])
        return design.parts(self.state["ngram_weights"])[0]

    def get_extra_state(self) -> dict[str, Any]:
        return self.state


class TextForests(nn.Module):
    """The mean of the folds' forests. Each also sees what a ``line`` of its own predicts."""

    reads_ngrams = True

    def __init__(self, scales: dict[str, Any], lines: list[Tensor], forests: list[Forest]) -> None:
        super().__init__()
        self.scales, self.lines, self.forests = scales, lines, forests

    def forward(self, rows: Tensor, documents: Documents) -> Tensor:
        design = Design.of(rows, documents, self.scales)
        scores = [
            forest(torch.cat([rows, *design.parts(line)], 1).float())
            for forest, line in zip(self.forests, self.lines, strict=True)
        ]
        return torch.stack(scores).mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        forests = [forest.get_extra_state() for forest in self.forests]
        return {"scales": self.scales, "lines": self.lines, "forests": forests}
