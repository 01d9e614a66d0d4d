"""Leaks between splits: held-out examples that a model would in effect be trained on.

A held-out split leaks if it shares more examples with an earlier split than chance explains, if it
has :mod:`~riskrun.data.copies` of its examples, or if it shares a cluster with it.
:func:`find_overlap` removes those examples from the earlier split, or else reports the leak.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from riskrun.data.copies import (
    MANY_ROWS,
    has_many_copies,
    identifying_columns,
    rare_hashes,
    refuse_oversampled,
    sets_of_copies,
)
from riskrun.data.examples import Examples
from riskrun.data.hashing import has_repeats, occur_in, once_for_each
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: Why a split is not certified if it was drawn from examples that have ``copies``.
HAS_COPIES = "many rows are copies or near copies of others, so they are not independent draws"
#: The false alarm rate of the test for overlap.
LEVEL = 1e-3

#: The hashes of all training and all held-out examples, before any subsets were drawn.
Pools = tuple[np.ndarray, np.ndarray]


def _chance(train: np.ndarray, held: np.ndarray) -> float:
    """A bound on the chance that a random split puts this many examples on both sides.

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


def _is_excerpt(train: np.ndarray, held: np.ndarray) -> bool:
    """Whether one is a long contiguous part of the other.

    This works even if all examples repeat.
    """
    part, whole = sorted((train, held), key=len)
    return int(np.count_nonzero(np.diff(part))) >= 40 and part.tobytes() in whole.tobytes()


def is_copied(train: np.ndarray, held: np.ndarray, split: Examples) -> bool:
    """Whether two sets of hashes share more than independent draws like ``split`` would."""
    shared = int(occur_in(held, train).sum())
    if not shared:
        return False
    if len(held) >= 10 and np.array_equal(np.sort(train), np.sort(held)):
        return True
    if _is_excerpt(train, held):
        return True
    if not (has_repeats(train) or has_repeats(held)):  # nothing suggests that examples can repeat
        if shared >= max(len(held) / 4, min(3, len(held))):
            return True
        if shared >= len(held) / 100 and identifying_columns(split) > (1.8 if shared > 1 else 3.5):
            return True
    return _chance(train, held) < LEVEL


def _count_sentence(count: int, split: Examples, name: str, noun: str, where: str) -> str:
    return f"{count:,} of {len(split):,} {name} {noun} are {where}"


class Leak(NamedTuple):
    #: A sentence on the held-out split.
    reason: str
    #: A mask of the earlier split's examples that cause it.
    causes: np.ndarray
    #: A mask of the held-out examples that those stand for.
    copies: np.ndarray


def _shared_examples(
    name: str, split: Examples, other: str, used: Examples, noun: str, pools: Pools | None
) -> Leak | None:
    """Examples that ``split`` shares with ``used``. Only splits given separately have ``pools``."""
    held, hashes = split.hashes(), used.hashes()
    if not (shared := occur_in(held, hashes)).any():
        return None
    is_given_twice = pools is not None and is_copied(*pools, used)
    if not (is_given_twice or has_many_copies(split, shared, used)):
        return None
    copies = shared & occur_in(held, rare_hashes(split, used))
    causes = occur_in(hashes, held[copies])
    if is_given_twice:  # a common example also occurs by chance, so it goes only once for each
        causes |= once_for_each(hashes, held)
    place = "in training" if other == "train" else "in the val split"
    return Leak(_count_sentence(shared.sum(), split, name, noun, place), causes, copies)


def _shared_clusters(name: str, split: Examples, used: Examples, noun: str) -> Leak | None:
    if used.clusters is None or split.clusters is None:
        return None
    if not (
        shared := [x for x in np.intersect1d(used.clusters, split.clusters) if x[:5] != "(row "]
    ):
        return None
    where = f"of clusters that are in training ({listing(shared, 3)})"
    causes, copies = (np.isin(clusters, shared) for clusters in (used.clusters, split.clusters))
    return Leak(_count_sentence(copies.sum(), split, name, noun, where), causes, copies)


def _inexact_copies(
    name: str, split: Examples, used: Examples | None, noun: str, near: bool = True
) -> Leak | None:
    """Near or partial copies. Rows of one cluster, or of nearly one time, are expected to be."""
    splits = [split] if used is None else [split, used]
    if split.dependent or (found := sets_of_copies(*splits, near=near)) is None:
        return None
    kind, (own, others) = found[0], np.split(found[1], [len(split)])
    reason = f"many {name} {noun} are {kind} of others, as oversampling or a join leaves them"
    return Leak(reason, np.isin(others, own), np.isin(own, others))


def copies_in_new_rows(split: Examples, used: Examples | None) -> Leak | None:
    """Copies of any kind of the training rows ``used``, if those are known, or inexact ones of
    the split's own rows.
    """
    inexact = _inexact_copies("new", split, used, "rows")
    if inexact or used is None:
        return inexact
    return _shared_examples("new", split, "train", used, "rows", None)


def loses_a_class(split: Examples, left_out: np.ndarray) -> bool:
    has_classes = split.targets.ndim == 1 and not split.targets.is_floating_point()
    return has_classes and not torch.isin(split.targets, split.targets[~left_out]).all()


def _leave_out(splits: dict[str, Examples], name: str, leaks: list[Leak]) -> None:
    """Remove the causes of the leaks from the split ``name``, unless too little would be left."""
    used, causes = splits[name], np.any([leak.causes for leak in leaks], axis=0)
    if not causes.any():
        return
    reason = leaks[0].reason[0].upper() + leaks[0].reason[1:]
    count = f"{causes.sum():,} of the {len(used):,} {name} examples"
    overrule = "dataset.infer=false (infer=False in Python) keeps the splits as they are."
    loses_class = loses_a_class(used, causes)
    if name == "train" and (causes.mean() > 0.5 or loses_class):
        raise InputError(
            f"{reason}. To judge the model on new data, {count} would have to be left out"
            f"{', and with them a whole class' if loses_class else ''}. Remove the overlap, or "
            f"leave out any split of your own. {overrule}"
        )
    log.warning("%s, so %s are left out. %s", reason, count, overrule)
    if causes.all():
        del splits[name]
    else:
        splits[name] = used.take(np.flatnonzero(~causes))


def _warn(reason: str | None) -> str | None:
    if reason:
        log.warning("%s%s, so they certify nothing.", reason[0].upper(), reason[1:])
    return reason


def repeats_itself(
    name: str, split: Examples, others: Examples | None = None, noun: str = "examples"
) -> str | None:
    """Why the split is not independent, if many of its examples are copies of one another."""
    if not has_repeats(split.hashes()):
        return None
    _, first, codes = np.unique(split.hashes(), return_index=True, return_inverse=True)
    units = np.arange(len(split)) if split.clusters is None else split.clusters
    again = units != units[first[codes]]  # the rows of one cluster may well be equal
    if not has_many_copies(split, again, others or split):
        return None
    return _warn(_count_sentence(again.sum(), split, name, noun, "repeats of others among them"))


def not_apart(name: str, held: Examples, used: Examples, noun: str = "rows") -> str | None:
    """Why ``held`` says nothing of new clusters or of later times, given the examples ``used``."""
    if leak := _shared_clusters(name, held, used, noun):
        return _warn(leak.reason)
    if used.times is None or held.times is None:
        return None
    early = held.times <= (last := used.times.max())
    if (held.times < last).any() or early.mean() > MANY_ROWS:  # a split may cut through a day
        return _warn(_count_sentence(early.sum(), held, name, noun, "no later than training's"))
    return None


def find_overlap(
    splits: dict[str, Examples],
    noun: str = "examples",
    given: Mapping[str, Pools | None] | None = None,
    leaves_out: bool = False,
) -> dict[str, str]:
    """Why held-out splits cannot be certified, for those that repeat training, val or themselves.

    With ``leaves_out``, examples that leak are first removed from the earlier of two ``splits``.
    The held-out split stays whole, since dropping its rows would change what it measures.

    ``given`` names the splits that the user gave separately, with the pools that subsets were drawn
    from, if any were. The others were drawn at random, after :func:`find_copies` if ``leaves_out``.
    """
    found: dict[str, str | None] = {}
    given = given or {}
    # A model is chosen on val, so test must not overlap val either.
    for name, other in (("test", "train"), ("test", "val"), ("val", "train")):
        if name not in splits or other not in splits or (found.get(name) and not leaves_out):
            continue
        split, used, pools = splits[name], splits[other], None
        if name in given or (other == "val" and other in given):
            pools = given.get(name) or (used.hashes(), split.hashes())
        if split.copies is not None and pools is None:  # they were kept apart when it was drawn
            found[name] = found.get(name) or HAS_COPIES
            continue
        inexact = None
        if other == "train" and (pools or not leaves_out):
            inexact = _inexact_copies(name, split, used, noun, near=leaves_out)
            if leaves_out and name == "test" and not (inexact or split.dependent):
                refuse_oversampled(split)
        shared = _shared_examples(name, split, other, used, noun, pools)
        clusters = _shared_clusters(name, split, used, noun) if pools else None
        leaks = [leak for leak in (shared, clusters, inexact) if leak]
        if leaks and leaves_out:
            _leave_out(splits, other, leaks)
            leaks = [inexact] if inexact else []  # some of those may not have been found
        reason = _warn(leaks[0].reason) if leaks else None
        if pools and not reason and other in splits:
            reason = not_apart(name, split, splits[other], noun)
        if other == "train" and not reason:
            reason = repeats_itself(name, split, used, noun)
        found[name] = found.get(name) or reason
    return {name: reason for name, reason in found.items() if reason}
