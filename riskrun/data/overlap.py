"""Held-out examples that were trained on, told apart from examples that repeat by chance."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from riskrun.data.split import Split, named_parts
from riskrun.progress import log

#: At most this share of honest splits is taken for an overlap by :func:`_chance`.
LEVEL = 1e-3

#: The hashes of all that the training examples, and the held-out ones, were drawn from.
Pools = tuple[np.ndarray, np.ndarray]


def _chance(train: np.ndarray, held: np.ndarray) -> float:
    """A bound on the chance that a random split puts so many examples on both of its sides.

    An example with c copies is on both sides with probability 1 − fᶜ − (1 − f)ᶜ, where f is the
    held-out share. The bound is Chernoff's, for the sum of these events.
    """
    _, copies = np.unique(np.concatenate([train, held]), return_counts=True)
    copies, examples = np.unique(copies[copies > 1], return_counts=True)
    share = len(held) / (len(train) + len(held))
    both = 1 - share**copies - (1 - share) ** copies
    tilts = np.geomspace(0.01, 20, 60)
    logs = np.log1p(both * np.expm1(tilts)[:, None]) @ examples
    return math.exp(min(0, (logs - tilts * len(np.intersect1d(train, held))).min()))


def _measurements(split: Split) -> float:
    """About how many of an example's numbers would each be enough to tell it from the others."""
    distinct = np.unique(split.hashes(), return_index=True)[1]
    index = torch.from_numpy(distinct[:500]).to(split.index_device)
    if sum(part[0].numel() for part in named_parts(split.inputs.fetch(index[:1])).values()) > 5000:
        return math.inf
    variety = 0.0
    for part in (*named_parts(split.inputs.fetch(index)).values(), split.targets[index]):
        values = part.reshape(len(index), -1).cpu().double().nan_to_num().sort(0).values
        counts = 1 + (values[1:] != values[:-1]).sum(0)
        variety += float(counts[counts > min(12, max(len(index) / 2, 3))].log().sum())
    return variety / math.log(max(len(distinct), 30))


def _repeats(hashes: np.ndarray) -> bool:
    return len(np.unique(hashes)) < len(hashes)


def _is_excerpt(train: np.ndarray, held: np.ndarray) -> bool:
    """Whether one is a long stretch of the other, which shows even where all examples repeat."""
    part, whole = sorted((train, held), key=len)
    return int(np.count_nonzero(np.diff(part))) >= 40 and part.tobytes() in whole.tobytes()


def is_copied(train: np.ndarray, held: np.ndarray, split: Split) -> bool:
    """Whether two sets that came apart share more examples than independent draws would."""
    shared = int(np.isin(held, train).sum())
    if not shared:
        return False
    if len(held) >= 10 and np.array_equal(np.sort(train), np.sort(held)):
        return True
    if _is_excerpt(train, held):
        return True
    if not (_repeats(train) or _repeats(held)):  # so nothing suggests that examples can repeat
        if shared >= max(len(held) / 4, min(3, len(held))):
            return True
        if shared >= len(held) / 100 and _measurements(split) > (1.8 if shared > 1 else 3.5):
            return True
    return _chance(train, held) < LEVEL


def _was_duplicated(hashes: np.ndarray) -> bool:
    """Whether so many examples have exactly k copies that the data itself was copied.

    If Nₖ examples occur k times in independent draws, Nₖ² is at most about (1 + 1/k)·Nₖ₋₁·Nₖ₊₁.
    """
    counts = np.bincount(np.unique(hashes, return_counts=True)[1], minlength=12).astype(float)
    return any(
        counts[k] ** 2 > 10 * (counts[k - 1] + 3) * (counts[k + 1] + 3) for k in range(2, 11)
    )


def find_overlap(
    splits: Mapping[str, Split],
    noun: str = "examples",
    given: Mapping[str, Pools | None] | None = None,
) -> dict[str, str]:
    """Why held-out splits cannot be certified, for those that overlap with training or val.

    ``given`` names the splits that the user supplied apart, with the pools that subsets were drawn
    from, if any were. The others were drawn at random, so only duplicated data can spoil them.
    """
    found: dict[str, str] = {}
    given = given or {}
    # A model is chosen on val, so test must be apart from that too.
    for name, other in (("val", "train"), ("test", "train"), ("test", "val")):
        if name in found or name not in splits or other not in splits:
            continue
        split, used = splits[name], splits[other]
        if not (shared := int(np.isin(split.hashes(), used.hashes()).sum())):
            continue
        place = "training" if other == "train" else "the val split"
        count = f"{shared:,} of {len(split):,} {name} {noun} are in {place}"
        pair, apart = (
            (used.hashes(), split.hashes()),
            name in given or (other == "val" and other in given),
        )
        copied = apart and is_copied(*(given.get(name) or pair), used)
        if copied or (_was_duplicated(np.concatenate(pair)) and _measurements(used) > 1.8):
            log.warning("%s, so their risks say little about new data.", count)
            found[name] = count
        elif apart and shared <= len(split) / 10 and not _repeats(used.hashes()):
            log.warning("%s, which is few enough to be chance.", count)
    return found
