"""Random streams derived from (seed, purpose, step), so that no generator state needs saving."""

import hashlib

import numpy as np
import torch
from torch import Tensor


def derive(*parts: object) -> int:
    """A 63-bit seed that depends only on ``parts``."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def generator(*parts: object) -> np.random.Generator:
    return np.random.default_rng(derive(*parts))


def keyed_uniform(key: int, index: Tensor, width: int) -> Tensor:
    """Uniform numbers of shape ``[len(index), width]``, each row fixed by ``key`` and its index.

    A row is thus the same in any batch, chunk or worker. The mixer is SplitMix64.
    """
    z = index[:, None] * width + torch.arange(width, device=index.device)
    z = z * (0x9E3779B97F4A7C15 - 2**64) + key
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ ((z >> shift) & (2 ** (64 - shift) - 1))) * (factor - 2**64)
    return ((z >> 40) & (2**24 - 1)).float() / 2**24
