"""Held-out examples that were trained on, told apart from examples that repeat by chance."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from riskrun.data.copies import has_many_copies
from riskrun.data.examples import Examples
from riskrun.data.hashing import occur_in
from riskrun.data.joins import is_joined
from riskrun.errors import listing
from riskrun.progress import log

#: At most this share of honest splits is taken for an overlap by :func:`_chance`.
LEVEL = 1e-3

_COPIED = (
    "Their values are too rare to repeat by chance, so they were taken for copies, as oversampling "
    "or a join leaves them. For an interval, remove the copies, or oversample after splitting."
)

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


def _measurements(split: Examples) -> float:
    """About how many of an example's numbers would each be enough to tell it from the others."""
    distinct = np.unique(split.hashes(), return_index=True)[1]
    index = torch.from_numpy(distinct[:500]).to(split.index_device)
    if sum(part[0].numel() for part in split.inputs.numbers(index[:1])) > 5000:
        return math.inf
    variety = 0.0
    for part in (*split.inputs.numbers(index), split.targets[index]):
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


def is_copied(train: np.ndarray, held: np.ndarray, split: Examples) -> bool:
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


def _told(count: int, split: Examples, name: str, noun: str, where: str) -> str:
    return f"{count:,} of {len(split):,} {name} {noun} are {where}"


def _shared_with(
    name: str, split: Examples, other: str, used: Examples, noun: str, pools: Pools | None
) -> str | None:
    """Why ``split`` is not apart from ``used``. It has ``pools`` if the two were given apart."""
    shared = occur_in(split.hashes(), used.hashes())
    if not shared.any():
        return None
    place = "in training" if other == "train" else "in the val split"
    count = _told(shared.sum(), split, name, noun, place)
    if pools is not None and is_copied(*pools, used):
        log.warning("%s, so their risks say little about new data.", count)
        return count
    if has_many_copies(split, shared, used):
        log.warning("%s, so their risks say little about new data. %s", count, _COPIED)
        return count
    if pools is not None and shared.sum() <= len(split) / 10 and not _repeats(used.hashes()):
        log.warning("%s, which is few enough to be chance.", count)
    return None


def _copied_within(name: str, split: Examples, train: Examples, noun: str) -> str | None:
    """Copies of one another are not independent, even if none was trained on."""
    again = np.ones(len(split), bool)
    again[np.unique(split.hashes(), return_index=True)[1]] = False
    if not has_many_copies(split, again, train):
        return None
    count = _told(again.sum(), split, name, noun, "repeats of others among them")
    log.warning("%s, so they are no independent draws. %s", count, _COPIED)
    return count


def _joined(name: str, split: Examples, train: Examples, noun: str) -> str | None:
    """Declared clusters or times already decide what is held out, and how it is resampled."""
    if split.clusters is not None or split.times is not None or not is_joined(split, train):
        return None
    reason = f"many {name} {noun} share their target and several rare inputs with training's"
    log.warning(
        "%s, as when a join gives a customer a row for each order. Their risks say little about "
        "new customers. Set dataset.cluster to a column that tells those apart.",
        reason.capitalize(),
    )
    return reason


def repeats_itself(name: str, split: Examples) -> str | None:
    """The same for examples that come without any others."""
    return _copied_within(name, split, split, "examples")


def find_overlap(
    splits: Mapping[str, Examples],
    noun: str = "examples",
    given: Mapping[str, Pools | None] | None = None,
) -> dict[str, str]:
    """Why held-out splits cannot be certified, for those that repeat training, val or themselves.

    ``given`` names the splits that the user supplied apart, with the pools that subsets were drawn
    from, if any were. The others were drawn at random, so only copies in the data can spoil them.
    """
    found: dict[str, str] = {}
    given = given or {}
    # A model is chosen on val, so test must be apart from that too.
    for name, other in (("val", "train"), ("test", "train"), ("test", "val")):
        if name in found or name not in splits or other not in splits:
            continue
        split, used, pools = splits[name], splits[other], None
        if name in given or (other == "val" and other in given):
            pools = given.get(name) or (used.hashes(), split.hashes())
        if reason := _shared_with(name, split, other, used, noun, pools):
            found[name] = reason
    for name in ("val", "test"):
        for check in (_copied_within, _joined):
            is_open = name in splits and "train" in splits and name not in found
            if is_open and (reason := check(name, splits[name], splits["train"], noun)):
                found[name] = reason
    return found


def check_apart(train: Examples, held: Examples, name: object) -> None:
    """The user's own split is kept even if it breaks the rules. ``name`` is that of ``held``."""
    if train.times is not None and held.times is not None:
        early = (held.times <= train.times.max()).sum()
        if early:
            log.warning("%s: %d row(s) are no later than the training rows.", name, early)
    if train.clusters is not None and held.clusters is not None:
        shared = np.intersect1d(train.clusters, held.clusters)
        if named := [cluster for cluster in shared if not cluster.startswith("(row ")]:
            log.warning("%s shares clusters with training: %s.", name, listing(named, 5))
