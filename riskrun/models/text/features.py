"""The features stage of a table with text: its other columns, then numbers for each text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.task import Task
from riskrun.data.text_inputs import pack, unpack
from riskrun.errors import TooLarge
from riskrun.models.backbones.frozen import Backbone
from riskrun.models.text.documents import Documents
from riskrun.models.text.ngrams import Sparse, Vocabulary, count_ngrams, cut, main_axes

#: How many axes stand for a text. Beside other columns, a blend's members for tables get few.
AXES, FEW_AXES = 256, 32
#: A text's features together vary as much as so many standardised columns.
VARIANCE = 32.0
#: The most n-grams of one column, and of all columns times the model's outputs.
MOST_NGRAMS, MOST_WEIGHTS = 100_000, 10_000_000
#: The most characters that are cut into n-grams at once. Each takes up to about 40 bytes.
MOST_CHARACTERS = 100_000_000


def width_with_text(task: Task, backbone: Backbone | None) -> int:
    """How many inputs a head gets."""
    return task.input_shape[0] + task.texts * (AXES if backbone is None else backbone.width)


def _standardiser(values: Tensor) -> Tensor:
    """Each feature's mean and, below it, one factor for all, which keeps their geometry."""
    centre = values.double().mean(0)
    variance = float((values - centre).square().sum(1).mean())
    factor = (VARIANCE / variance) ** 0.5 if variance > 1e-10 else 0.0
    return torch.stack([centre, torch.full_like(centre, factor)]).float()


@dataclass
class _Column:
    """What is fitted to one column. It has ``axes`` unless its features are a backbone's."""

    vocabulary: Vocabulary | None = None
    axes: Tensor | None = None
    standardiser: Tensor | None = None

    def raw(self, weights: Sparse, embeddings: Tensor) -> Tensor:
        if self.axes is None:
            return embeddings
        return torch.from_numpy(weights[:, : len(self.axes)] @ self.axes.float().numpy())

    def plain(self) -> dict[str, Any]:
        known = self.vocabulary
        listed = None if known is None else [known.buckets, known.rarity]
        return {"vocabulary": listed, "axes": self.axes, "standardiser": self.standardiser}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "_Column":
        vocabulary = saved["vocabulary"] and Vocabulary(*saved["vocabulary"])
        return cls(vocabulary, saved["axes"], saved["standardiser"])


class TextFeatures(nn.Module):
    """It is fitted to the training texts, without their targets, and computes on the CPU.

    A text becomes the ``backbone``'s embedding, or else the main axes of its n-grams. A head that
    ``reads_ngrams`` also gets those and the embeddings, as :class:`Documents`.
    """

    def __init__(self, task: Task, backbone: Backbone | None, reads_ngrams: bool) -> None:
        super().__init__()
        self.task, self.backbone, self.reads_ngrams = task, backbone, reads_ngrams
        self.is_alone, self.fitted = not task.input_shape[0], list[_Column]()
        if reads_ngrams and not self.is_alone:
            self._axes = FEW_AXES
        else:
            self._axes = AXES if backbone is None else 0
        self.width = task.input_shape[0] + task.texts * self._axes
        if backbone is not None and not self._axes:
            self.width += task.texts * backbone.width

    def check_size(self, texts: np.ndarray) -> None:
        if not (self._axes or self.reads_ngrams):
            return
        size = sum(len(cut(text, self.task.max_tokens)) for text in texts.ravel())
        if size > MOST_CHARACTERS:
            raise TooLarge(
                f"The texts have {size:,} characters, and the limit for n-grams is "
                f"{MOST_CHARACTERS:,}. Use fewer rows, or cut them, as by dataset.max_tokens=200."
            )

    def counts(self, texts: np.ndarray) -> list[Sparse]:
        """Each column's n-grams, if they are of use."""
        if not (self._axes or self.reads_ngrams):
            return [None] * self.task.texts
        return [count_ngrams([cut(x, self.task.max_tokens) for x in own]) for own in texts.T]

    def fit(self, counts: list[Sparse], embeddings: list[Tensor]) -> None:
        most = min(MOST_NGRAMS, MOST_WEIGHTS // (self.task.score_width * self.task.texts))
        self.fitted = []
        for own, embedded in zip(counts, embeddings, strict=True):
            column, weights = _Column(), None
            if own is not None:
                column.vocabulary = Vocabulary.fit(own, most)
                weights = column.vocabulary.weigh(own)
            if self._axes:
                column.axes = main_axes(weights, self._axes)
            column.standardiser = _standardiser(column.raw(weights, embedded))
            self.fitted.append(column)

    def features(
        self, columns: Tensor, counts: list[Sparse], embeddings: list[Tensor]
    ) -> tuple[Tensor, Documents | None]:
        """The head's rows, on the device of ``columns``, and the documents if it reads them."""
        from scipy import sparse

        parts, ngrams = [columns], []
        for column, own, embedded in zip(self.fitted, counts, embeddings, strict=True):
            ngrams.append(column.vocabulary and column.vocabulary.weigh(own))
            assert column.standardiser is not None
            centre, factor = column.standardiser
            parts.append(((column.raw(ngrams[-1], embedded) - centre) * factor).to(columns.device))
        if not self.reads_ngrams:
            return torch.cat(parts, 1), None
        return torch.cat(parts, 1), Documents(
            sparse.hstack(ngrams, "csr"), torch.cat(embeddings, 1)
        )

    def forward(self, columns: Tensor, texts: Tensor) -> Tensor | dict[str, Tensor]:
        cells = unpack(texts, self.task.texts)
        embeddings = [torch.empty(len(cells), 0)] * self.task.texts
        if self.backbone is not None:
            embeddings = [self.backbone(pack(own)).cpu() for own in cells.T]
        rows, documents = self.features(columns, self.counts(cells), embeddings)
        return rows if documents is None else documents.batch(rows)

    def get_extra_state(self) -> list[dict[str, Any]]:
        return [column.plain() for column in self.fitted]

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        self.fitted = [_Column.restore(saved) for saved in state]
