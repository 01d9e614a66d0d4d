"""What a blend gets of a table with text: its rows, and each text's n-grams and embedding."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from riskrun.data.encoding.encoder import CodedInputs
from riskrun.models.text.ngrams import Sparse


@dataclass
class Documents:
    """It is on the CPU. Without a backbone, ``embeddings`` has no columns."""

    ngrams: Sparse
    embeddings: Tensor

    @classmethod
    def empty(cls, count: int) -> "Documents":
        from scipy import sparse

        return cls(sparse.csr_matrix((count, 0), dtype=np.float32), torch.empty(count, 0))

    def take(self, rows: np.ndarray) -> "Documents":
        return Documents(self.ngrams[rows], self.embeddings[rows])

    def batch(self, rows: Tensor) -> dict[str, Tensor]:
        """These documents beside their ``rows``, as tensors."""
        own = self.ngrams
        parts = {"weights": own.data, "places": own.indices, "ends": own.indptr, "shape": own.shape}
        tensors = {name: torch.as_tensor(part) for name, part in parts.items()}
        return tensors | {"rows": rows, "embeddings": self.embeddings}

    @classmethod
    def of(cls, batch: dict[str, Tensor]) -> "Documents":
        from scipy import sparse

        parts = tuple(batch[name].numpy() for name in ("weights", "places", "ends"))
        return cls(sparse.csr_matrix(parts, tuple(batch["shape"].tolist())), batch["embeddings"])


@dataclass
class DocumentInputs(CodedInputs):
    """With ``alone``, the table has only text, and ``values`` are just its features."""

    documents: Documents
    alone: bool

    def fetch(self, index: Tensor, key: int | None = None) -> dict[str, Tensor]:  # type: ignore[override]
        return self.documents.take(index.cpu().numpy()).batch(super().fetch(index))

    def take(self, rows: np.ndarray) -> "DocumentInputs":
        return replace(self, values=self.values[rows], documents=self.documents.take(rows))

    def to(self, device: torch.device) -> "DocumentInputs":
        return replace(self, values=self.values.to(device))
