"""64-bit hashes of single examples, for finding the same ones again."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

#: Bytes hashed at a time, so that the work stays in the processor's cache.
_BLOCK = 2**19


def _mix(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def combine(*hashes: np.ndarray) -> np.ndarray:
    """Combine several arrays of hashes into one, row by row. Their order matters."""
    total = hashes[0]
    for other in hashes[1:]:
        total = _mix(total) + other
    return total


def hash_names(names: np.ndarray) -> np.ndarray:
    """A hash of each whole number or text."""
    if names.dtype.kind in "iu":
        return _mix(names.astype(np.uint64))
    digests = (hashlib.blake2b(ascii(str(name)).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def has_repeats(hashes: np.ndarray) -> bool:
    return not np.diff(np.sort(hashes)).all()


def count_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How often each of the ``hashes`` is among the ``others``."""
    order, counts = hashes.argsort(), np.empty(len(hashes), int)
    ranked, others = hashes[order], np.sort(others)  # a search in rising order is much faster
    counts[order] = others.searchsorted(ranked, "right") - others.searchsorted(ranked)
    return counts


def occur_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As ``np.isin``, which is ten times slower when there are many distinct values."""
    return count_in(hashes, others) > 0


def once_for_each(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the first of the ``hashes`` that equal the ``others``, one for each of those."""
    order, mask = hashes.argsort(kind="stable"), np.empty(len(hashes), bool)
    ranked = hashes[order]
    mask[order] = np.arange(len(ranked)) - ranked.searchsorted(ranked) < count_in(ranked, others)
    return mask


@lru_cache(8)
def _factors(count: int) -> np.ndarray:
    return _mix(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def hash_rows(values: Tensor) -> np.ndarray:
    """A hash of each row. Floats count as float32, since a copy may have lost its last digits."""
    rows = values.detach().cpu().reshape(len(values), -1)
    size = rows.shape[1] * (4 if rows.is_floating_point() else rows.element_size())
    factors = _factors(-(-size // 8))
    found = np.empty(len(rows), np.uint64)
    step = max(1, _BLOCK // max(size, 1))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        words = np.zeros((len(block), len(factors)), "<u8")
        if block.is_floating_point():  # −0 is 0
            np.add(block.float().numpy(), 0, out=words.view(np.float32)[:, : block.shape[1]])
        else:
            raw = block.flatten().contiguous().view(torch.uint8).numpy()
            words.view(np.uint8)[:, :size] = raw.reshape(len(block), size)
        words ^= words >> np.uint64(32)
        found[start : start + step] = np.einsum("ij,j", words, factors)
    return _mix(found)
