"""The features stage of a table with text: its other columns, then numbers for each text.

A text becomes a backbone's embedding if there is a backbone. Otherwise its n-grams get TF-IDF
weights, which latent semantic analysis (LSA) reduces to a few hundred components. A blend also gets
the n-grams and the embeddings themselves, as :class:`Documents`.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.tables.encoder import CodedInputs
from riskrun.data.task import Task
from riskrun.data.text_inputs import pack, unpack
from riskrun.errors import TooLarge
from riskrun.models.backbones import Backbone

#: A sparse matrix of scipy's, with a row for each text. scipy is imported only when it is needed.
Sparse = Any

#: The LSA components of a text, and their number in a blend whose table also has other columns.
COMPONENTS, FEW_COMPONENTS = 256, 32
#: LSA is fitted to this many of the commonest n-grams, in about this many texts.
LSA_NGRAMS, LSA_TEXTS = 20_000, 20_000
#: The total variance of a text's features, which is that of as many standardised columns.
TEXT_VARIANCE = 32.0
#: The most n-grams kept for one column, and the most weights of a linear model on all of them.
MAX_NGRAMS, MAX_WEIGHTS = 100_000, 10_000_000
#: The most characters that are cut into n-grams at once. Each takes up to about 40 bytes.
MAX_CHARACTERS = 100_000_000
#: Word n-grams are hashed to the first buckets, and character n-grams to the rest.
WORD_BUCKETS, CHARACTER_BUCKETS = 2**22, 2**20
#: Phones and word processors curl the quotation marks that people type.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


# N-grams


def count_ngrams(texts: Sequence[str] | np.ndarray) -> Sparse:
    """The hashed counts of 1 and 2 words, and of 2 to 5 characters within a word, ignoring case."""
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    texts = [unicodedata.normalize("NFKC", x).casefold().translate(_STRAIGHT_QUOTES) for x in texts]
    options = {"alternate_sign": False, "norm": None, "dtype": np.float32, "lowercase": False}
    word_hasher = HashingVectorizer(
        token_pattern=r"\w+", ngram_range=(1, 2), n_features=WORD_BUCKETS, **options
    )
    character_hasher = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), n_features=CHARACTER_BUCKETS, **options
    )
    # Each distinct word is cut up only once. The extra text keeps sklearn's vocabulary non-empty.
    splitter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    words = splitter.fit_transform([*texts, "-"])[:-1]
    characters = words @ character_hasher.transform(splitter.get_feature_names_out())
    return sparse.hstack([word_hasher.transform(texts), characters], "csr")


@dataclass
class Vocabulary:
    """The hash ``buckets`` that are kept, commonest first, and their inverse document frequency."""

    buckets: Tensor
    idf: Tensor

    @classmethod
    def fit(cls, counts: Sparse, max_size: int, min_texts: int = 2) -> "Vocabulary":
        """Keep the commonest n-grams among those that occur in at least ``min_texts`` texts."""
        frequency = np.bincount(counts.indices, minlength=1)
        buckets = np.flatnonzero(frequency >= min_texts)
        buckets = buckets[np.argsort(-frequency[buckets], kind="stable")[:max_size]]
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + frequency[buckets]))
        return cls(torch.from_numpy(buckets).int(), torch.from_numpy(idf).float())

    @cached_property
    def _positions(self) -> np.ndarray:
        """Every bucket's position in the vocabulary, or −1."""
        positions = np.full(WORD_BUCKETS + CHARACTER_BUCKETS, -1, np.int32)
        positions[self.buckets.numpy()] = np.arange(len(self.buckets))
        return positions

    def tf_idf(self, counts: Sparse) -> Sparse:
        """``[texts, buckets]``. A text's word part has norm 1, and so has its character part."""
        from scipy import sparse

        entries, texts = counts.tocoo(), counts.shape[0]
        known = (positions := self._positions[entries.col]) >= 0
        rows, positions = entries.row[known], positions[known]
        weights = (1 + np.log(entries.data[known])) * self.idf.numpy()[positions]
        part = 2 * rows + (entries.col[known] >= WORD_BUCKETS)
        weights /= np.sqrt(np.bincount(part, weights.astype(np.float64) ** 2))[part]
        return sparse.csr_matrix((weights, (rows, positions)), (texts, len(self.buckets)))


def lsa_axes(tf_idf: Sparse, count: int, min_texts: int = 1) -> Tensor:
    """The leading singular vectors ``[n-grams, count]``. With few texts, the last ones are 0.

    There is at most one for every ``min_texts`` texts, as one for each would span them exactly.
    """
    from sklearn.utils.extmath import randomized_svd

    sample = tf_idf[:: 1 + tf_idf.shape[0] // LSA_TEXTS, :LSA_NGRAMS]
    axes = torch.zeros(sample.shape[1], count, dtype=torch.float16)
    if rank := min(count, sample.shape[0] // min_texts, sample.shape[1]):
        _, sizes, found = randomized_svd(sample.astype(np.float64), rank, n_iter=2, random_state=0)
        axes[:, :rank] = torch.from_numpy(found.T * (sizes > 1e-6 * sizes[0]))
    return axes


# What a blend gets


@dataclass
class Documents:
    """Each row's TF-IDF weights and embeddings, on the CPU, with all text columns side by side.

    Without a backbone, ``embeddings`` has no columns.
    """

    ngrams: Sparse
    embeddings: Tensor

    @classmethod
    def empty(cls, count: int) -> "Documents":
        from scipy import sparse

        return cls(sparse.csr_matrix((count, 0), dtype=np.float32), torch.empty(count, 0))

    def take(self, rows: np.ndarray) -> "Documents":
        return Documents(self.ngrams[rows], self.embeddings[rows])

    def batch(self, rows: Tensor) -> dict[str, Tensor]:
        """These documents and the table's ``rows`` as a dictionary of tensors, as batches are."""
        parts = {
            name: getattr(self.ngrams, name) for name in ("data", "indices", "indptr", "shape")
        }
        tensors = {name: torch.as_tensor(part) for name, part in parts.items()}
        return tensors | {"rows": rows, "embeddings": self.embeddings}

    @classmethod
    def from_batch(cls, batch: dict[str, Tensor]) -> "Documents":
        from scipy import sparse

        parts = tuple(batch[name].numpy() for name in ("data", "indices", "indptr"))
        return cls(sparse.csr_matrix(parts, tuple(batch["shape"].tolist())), batch["embeddings"])


@dataclass
class DocumentInputs(CodedInputs):
    """A blend's inputs for a table with text."""

    documents: Documents
    #: Whether the table has only text, so that ``values`` are just the texts' features.
    text_only: bool

    def fetch(self, index: Tensor, key: int | None = None) -> dict[str, Tensor]:  # type: ignore[override]
        return self.documents.take(index.cpu().numpy()).batch(super().fetch(index))

    def take(self, rows: np.ndarray) -> "DocumentInputs":
        return replace(self, values=self.values[rows], documents=self.documents.take(rows))

    def to(self, device: torch.device) -> "DocumentInputs":
        return replace(self, values=self.values.to(device))


# The features stage


@dataclass
class _TextColumn:
    """What is fitted to one column of texts."""

    vocabulary: Vocabulary | None = None
    #: The LSA axes. Without them, the features are the backbone's embeddings.
    axes: Tensor | None = None
    #: ``[2, features]``: each feature's mean, and one scale for all, which preserves their
    #: geometry.
    standardiser: Tensor | None = None

    def fit_standardiser(self, tf_idf: Sparse, embeddings: Tensor) -> None:
        values = self._raw_features(tf_idf, embeddings)
        centre = values.double().mean(0)
        variance = float((values - centre).square().sum(1).mean())
        factor = (TEXT_VARIANCE / variance) ** 0.5 if variance > 1e-10 else 0.0
        self.standardiser = torch.stack([centre, torch.full_like(centre, factor)]).float()

    def features(self, tf_idf: Sparse, embeddings: Tensor) -> Tensor:
        assert self.standardiser is not None
        centre, factor = self.standardiser
        return (self._raw_features(tf_idf, embeddings) - centre) * factor

    def _raw_features(self, tf_idf: Sparse, embeddings: Tensor) -> Tensor:
        if self.axes is None:
            return embeddings
        return torch.from_numpy(tf_idf[:, : len(self.axes)] @ self.axes.float().numpy())

    def state(self) -> dict[str, Any]:
        vocabulary = self.vocabulary and [self.vocabulary.buckets, self.vocabulary.idf]
        return {"vocabulary": vocabulary, "axes": self.axes, "standardiser": self.standardiser}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "_TextColumn":
        vocabulary = state["vocabulary"] and Vocabulary(*state["vocabulary"])
        return cls(vocabulary, state["axes"], state["standardiser"])


def width_with_text(task: Task, backbone: Backbone | None) -> int:
    """The number of inputs that :class:`TextFeatures` gives a head other than a blend."""
    return task.input_shape[0] + task.texts * (COMPONENTS if backbone is None else backbone.width)


class TextFeatures(nn.Module):
    """The features stage. It is fitted to the training texts alone, without their targets.

    A head that ``reads_ngrams`` gets :class:`Documents` as well as its rows of ``width`` features.
    Training calls :meth:`counts`, :meth:`fit` and :meth:`features` on whole splits, with embeddings
    from its cache. Their lists have an entry for each column of text.
    """

    def __init__(self, task: Task, backbone: Backbone | None, reads_ngrams: bool) -> None:
        super().__init__()
        self.task, self.backbone, self.reads_ngrams = task, backbone, reads_ngrams
        #: Whether the table has no columns but its texts.
        self.is_alone = not task.input_shape[0]
        self.fitted: list[_TextColumn] = []
        if reads_ngrams and not self.is_alone:
            self._components = FEW_COMPONENTS
            self.width = task.input_shape[0] + task.texts * FEW_COMPONENTS
        else:
            self._components = COMPONENTS if backbone is None else 0
            self.width = width_with_text(task, backbone)
        self._needs_ngrams = bool(self._components) or reads_ngrams

    def forward(self, columns: Tensor, texts: Tensor) -> Tensor | dict[str, Tensor]:
        cells = unpack(texts, self.task.texts)
        embeddings = [torch.empty(len(cells), 0)] * self.task.texts
        if self.backbone is not None:
            embeddings = [self.backbone(pack(column)).cpu() for column in cells.T]
        rows, documents = self.features(columns, self.counts(cells), embeddings)
        return rows if documents is None else documents.batch(rows)

    def _truncated(self, text: str) -> str:
        """The text's first ``dataset.max_tokens`` words."""
        limit = self.task.max_tokens
        return text if limit is None else " ".join(text.split(maxsplit=limit)[:limit])

    def check_size(self, texts: np.ndarray) -> None:
        """Refuse texts whose n-grams would take too much memory."""
        if not self._needs_ngrams:
            return
        size = sum(len(self._truncated(text)) for text in texts.ravel())
        if size > MAX_CHARACTERS:
            raise TooLarge(
                f"The texts have {size:,} characters, and the limit for n-grams is "
                f"{MAX_CHARACTERS:,}. Use fewer rows, or cut them, as by dataset.max_tokens=200."
            )

    def counts(self, texts: np.ndarray) -> list[Sparse]:
        """The n-gram counts of ``texts[rows, columns]``, or Nones if no n-grams are needed."""
        if not self._needs_ngrams:
            return [None] * self.task.texts
        return [count_ngrams([*map(self._truncated, column)]) for column in texts.T]

    def fit(self, counts: list[Sparse], embeddings: list[Tensor]) -> None:
        max_size = min(MAX_NGRAMS, MAX_WEIGHTS // (self.task.score_width * self.task.texts))
        self.fitted, min_rows = [], self.task.min_rows
        for counted, embedded in zip(counts, embeddings, strict=True):
            column, tf_idf = _TextColumn(), None
            if counted is not None:
                column.vocabulary = Vocabulary.fit(counted, max_size, max(2, min_rows))
                tf_idf = column.vocabulary.tf_idf(counted)
            if self._components:
                column.axes = lsa_axes(tf_idf, self._components, min_rows)
            column.fit_standardiser(tf_idf, embedded)
            self.fitted.append(column)

    def features(
        self, columns: Tensor, counts: list[Sparse], embeddings: list[Tensor]
    ) -> tuple[Tensor, Documents | None]:
        """The head's rows, on the device of ``columns``, and the documents if it reads them."""
        from scipy import sparse

        parts, ngrams = [columns], []
        for column, counted, embedded in zip(self.fitted, counts, embeddings, strict=True):
            ngrams.append(column.vocabulary and column.vocabulary.tf_idf(counted))
            parts.append(column.features(ngrams[-1], embedded).to(columns.device))
        rows = torch.cat(parts, 1)
        if not self.reads_ngrams:
            return rows, None
        return rows, Documents(sparse.hstack(ngrams, "csr"), torch.cat(embeddings, 1))

    def get_extra_state(self) -> list[dict[str, Any]]:
        return [column.state() for column in self.fitted]

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        self.fitted = [_TextColumn.from_state(saved) for saved in state]
