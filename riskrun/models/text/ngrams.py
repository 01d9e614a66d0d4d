"""A column of texts as TF-IDF weights of its words and characters, and a few axes of those."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: A sparse matrix of scipy's, with a row for each text.
Sparse = Any

#: The n-grams of words are hashed to the first buckets, and those of characters to the others.
WORD_BUCKETS, CHARACTER_BUCKETS = 2**22, 2**20
#: The axes are those of so many of the commonest n-grams, in about so many texts.
AXES_NGRAMS, AXES_TEXTS = 20_000, 20_000
#: Phones and word processors curl the quotation marks that people type.
_STRAIGHT = str.maketrans("‘’“”", "''\"\"")


def cut(text: str, most_words: int | None) -> str:
    return text if most_words is None else " ".join(text.split(maxsplit=most_words)[:most_words])


def count_ngrams(texts: Sequence[str] | np.ndarray) -> Sparse:
    """The counts of 1 and 2 words, and of 2 to 5 characters within a word, whatever their case."""
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    texts = [unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT) for text in texts]
    plain = {"alternate_sign": False, "norm": None, "dtype": np.float32, "lowercase": False}
    of_words = HashingVectorizer(
        token_pattern=r"\w+", ngram_range=(1, 2), n_features=WORD_BUCKETS, **plain
    )
    of_characters = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), n_features=CHARACTER_BUCKETS, **plain
    )
    # Each different word is cut up once. The further text spares sklearn an empty vocabulary.
    splitter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    words = splitter.fit_transform([*texts, "-"])[:-1]
    characters = words @ of_characters.transform(splitter.get_feature_names_out())
    return sparse.hstack([of_words.transform(texts), characters], "csr")


@dataclass
class Vocabulary:
    """The ``buckets`` that are kept, the commonest first, each with its inverse frequency."""

    buckets: Tensor
    rarity: Tensor

    @classmethod
    def fit(cls, counts: Sparse, most: int) -> "Vocabulary":
        """An n-gram of a single text says nothing of another."""
        texts_with = np.bincount(counts.indices, minlength=1)
        buckets = np.flatnonzero(texts_with >= 2)
        buckets = buckets[np.argsort(-texts_with[buckets], kind="stable")[:most]]
        rarity = 1 + np.log((1 + counts.shape[0]) / (1 + texts_with[buckets]))
        return cls(torch.from_numpy(buckets).int(), torch.from_numpy(rarity).float())

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(WORD_BUCKETS + CHARACTER_BUCKETS, -1, np.int32)
        places[self.buckets.numpy()] = np.arange(len(self.buckets))
        return places

    def weigh(self, counts: Sparse) -> Sparse:
        """``[texts, buckets]``. A text's words have length 1, and so have its characters."""
        from scipy import sparse

        found, texts = counts.tocoo(), counts.shape[0]
        known = (places := self._places[found.col]) >= 0
        rows, places = found.row[known], places[known]
        weights = (1 + np.log(found.data[known])) * self.rarity.numpy()[places]
        part = 2 * rows + (found.col[known] >= WORD_BUCKETS)
        weights /= np.sqrt(np.bincount(part, weights.astype(np.float64) ** 2))[part]
        return sparse.csr_matrix((weights, (rows, places)), (texts, len(self.buckets)))


def main_axes(weights: Sparse, count: int) -> Tensor:
    """``[n-grams, count]``: latent semantic analysis. Few texts leave the last axes 0."""
    from sklearn.utils.extmath import randomized_svd

    sample = weights[:: 1 + weights.shape[0] // AXES_TEXTS, :AXES_NGRAMS]
    axes = torch.zeros(sample.shape[1], count, dtype=torch.float16)
    if rank := min(count, *sample.shape):
        _, sizes, found = randomized_svd(sample.astype(np.float64), rank, n_iter=2, random_state=0)
        axes[:, :rank] = torch.from_numpy(found.T * (sizes > 1e-6 * sizes[0]))
    return axes
