"""Finding leaks between splits: held-out examples that a model has in effect been trained on.

:func:`find_overlap` says why a split gets no certificate. It looks for five things:

- **Overlap.** Splits that the user gave separately share more examples than chance explains.
- **Copies.** Independent draws also repeat where examples are common, and there they also nearly
  repeat. So a repeat counts as a copy only if its values are rare, and no other example differs
  from it in just one column.
- **Near copies.** These differ by a little noise. See :mod:`riskrun.data.near_copies`.
- **Clusters and times.** A split that was given shares a cluster with training, or is not later.
- **Joins.** A customer's rows, one for each order, share that customer's income, age and target.
  A model can look the target up by those inputs, although no two rows are equal.
"""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from riskrun.data.examples import Examples
from riskrun.data.hashing import combine, hash_names, occur_in
from riskrun.data.near_copies import has_near_copies
from riskrun.data.randomness import generator
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import listing
from riskrun.progress import log

#: An example with more non-zero numbers than this, like any image, never repeats by chance.
WIDEST = 5000
#: Up to ``ALWAYS_FEW`` copies are always ignored. Within one class, it takes ``LEAST_IN_A_CLASS``
#: copies to matter.
ALWAYS_FEW, LEAST_IN_A_CLASS = 3, 5


def _are_many(marked: np.ndarray, split: Examples) -> bool:
    """Whether the ``marked`` examples exceed √n or a tenth of the split, or a quarter of a class.

    √n examples move a CDF by at most 1/√n, which is less than a band's half-width. A rare class
    may hold all the errors that there are, and it is the one that gets oversampled.
    """
    if marked.sum() > max(ALWAYS_FEW, min(math.sqrt(len(split)), len(split) / 10)):
        return True
    if split.targets.is_floating_point() or split.targets.ndim > 1:
        return False
    classes = np.unique(split.targets.cpu().numpy(), return_inverse=True)[1]
    counts = np.bincount(classes, marked)
    return bool((counts >= np.maximum(LEAST_IN_A_CLASS, np.bincount(classes) / 4)).any())


def _parts(split: Examples, rows: np.ndarray) -> list[torch.Tensor]:
    index = torch.from_numpy(rows).to(split.index_device)
    return [*split.inputs.numbers(index), split.targets[index]]


def _never_repeats(split: Examples) -> bool:
    """Whether the examples are images, or otherwise too wide ever to be equal by chance."""
    parts = _parts(split, np.arange(1))
    is_image = any(part.ndim > 3 for part in parts)
    return is_image or sum(int(part.count_nonzero()) for part in parts) > WIDEST


def _values_of(split: Examples, rows: np.ndarray) -> np.ndarray:
    """The inputs of these rows as ``[column, example]``, with the target as the last column."""
    parts = [part.reshape(len(rows), -1).cpu().float() for part in _parts(split, rows)]
    return torch.cat(parts, 1).T.numpy()


def _columns(values: np.ndarray) -> Iterator[np.ndarray]:
    """Each column's values, numbered from 0. The indicators of one category count as one column."""
    category = np.zeros(values.shape[1], np.int64)
    for number, column in enumerate(values, start=1):
        distinct, codes = np.unique(column, return_inverse=True)
        if len(distinct) != 2:
            yield codes
            continue
        if category[codes == 1].any():  # two indicators are set, so a new category starts
            yield category
            category = np.zeros_like(category)
        category[codes == 1] = number
    yield category


def _is_too_rare_to_repeat(values: np.ndarray) -> np.ndarray:
    """For each of m distinct examples, whether it is too rare to repeat by chance.

    Its values are rare if, with the columns taken as independent, the chance of an equal example
    among m is below 1/√m. Correlated columns make that estimate too low, but they also give
    examples that differ in just one column, and such an example does not count as rare.
    """
    count = values.shape[1]
    columns = [codes.astype(np.int32) for codes in _columns(values)]
    surprise = np.zeros(count)
    for position, codes in enumerate(columns):
        if not (position and np.array_equal(codes, columns[position - 1])):  # one column, twice
            surprise += np.log(count / np.bincount(codes)[codes])
    is_rare = surprise > 1.5 * math.log(max(count, 30))

    def hashed(position: int) -> np.ndarray:
        return hash_names(
            combine(hash_names(np.array([position + 1])), hash_names(columns[position]))
        )

    whole = sum(map(hashed, range(len(columns))))
    for position in range(len(columns)):
        _, rest, alike = np.unique(
            whole - hashed(position), return_inverse=True, return_counts=True
        )
        is_rare &= alike[rest] == 1
    return is_rare


def _has_many_copies(split: Examples, repeated: np.ndarray, others: Examples) -> bool:
    """Whether too many of the ``repeated`` examples are copies.

    ``others`` are further examples, which show what values are common.
    """
    if not _are_many(repeated, split):
        return False
    if _never_repeats(split):
        return True
    hashes = np.concatenate([split.hashes(), others.hashes()])
    first = np.sort(np.unique(hashes, return_index=True)[1])
    rows = [(split, first[first < len(split)]), (others, first[first >= len(split)] - len(split))]
    values = np.concatenate([_values_of(part, own) for part, own in rows if len(own)], axis=1)
    copies = hashes[first[_is_too_rare_to_repeat(values)]]
    return _are_many(repeated & np.isin(split.hashes(), copies), split)


def has_exact_copies(pool: Examples) -> bool:
    """Whether a fifth of the examples, held out at random, would have many copies in the rest."""
    hashes = pool.hashes()
    if np.diff(np.sort(hashes)).all():
        return False
    held, kept = np.split(generator("copies").permutation(len(pool)), [len(pool) // 5 + 1])
    return _has_many_copies(pool.take(held), occur_in(hashes[held], hashes[kept]), pool)


#: Why a split is not certified if it was drawn from examples that have ``copies``.
HAS_COPIES = "many rows are copies or near copies of others, so they are not independent draws"

#: The fewest distinct values in a column that could identify a joined entity, such as a customer.
MANY_VALUES = 30
#: A column depends on a key column if matching rows by the key removes this share of their
#: disagreements.
AGREEMENT = 0.8
#: Joined rows matter above this share of a split. Fewer than ``FEWEST_ROWS`` are not evidence.
MANY_ROWS, FEWEST_ROWS = 0.1, 10
#: The most cells of the training rows that are searched for a join.
CELLS = 1_000_000


def _first_values(split: Examples, share: float) -> np.ndarray:
    """``[column, example]`` for the first rows, since a join's related rows are adjacent."""
    count = max(int(share * len(split)), 1)
    return np.ascontiguousarray(_values_of(split, np.argsort(split.ids, kind="stable")[:count]))


def _follows(own: np.ndarray, same: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Whether a column's values are determined by a key column.

    ``own`` has some rows' values, ``same`` those of training rows with the same key, and ``near``
    those of rows with the next lower key. A column that only varies slowly with the key agrees
    with both, and does not count.
    """
    apart = (own != near).sum(-1)
    return (apart >= FEWEST_ROWS) & ((own != same).sum(-1) <= (1 - AGREEMENT) * apart)


def _first_rows(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """As ``np.unique``'s ``return_index``, without its slow stable sort."""
    return np.minimum.reduceat(values.argsort(), counts.cumsum() - counts)


def _places(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """As ``among.searchsorted(values)``, but faster, because it sorts ``values`` first."""
    order, places = values.argsort(), np.empty(len(values), int)
    places[order] = among.searchsorted(values[order])
    return places


def _joined_by(column: int, held: np.ndarray, train: np.ndarray) -> float:
    """The share of ``held`` rows that match a training row's target, ``column`` and one more."""
    distinct, counts = np.unique(train[column], return_counts=True)
    if len(distinct) < MANY_VALUES:
        return 0
    first = _first_rows(train[column], counts)
    at = _places(held[column], distinct).clip(max=len(distinct) - 1)
    rows = (distinct[at] == held[column]) & (counts[at] <= train.shape[1] / MANY_VALUES)
    same, near = first[at[rows]], first[at[rows] - 1]
    if not _follows(held[-1, rows], train[-1, same], train[-1, near]):
        return 0
    own = held[:, rows]
    follows, agrees = _follows(own, train[:, same], train[:, near]), own == train[:, same]
    if follows[:-1].sum() < 2:
        return 0
    # Rows that are equal in every column are left to the test for copies.
    return float((agrees[follows].all(0) & ~agrees.all(0)).sum() / len(rows))


def _without_texts(split: Examples) -> Examples:
    """Drop free text, whose words are so correlated that they would look like a join."""
    inputs = split.inputs
    return replace(split, inputs=inputs.columns) if isinstance(inputs, TextInputs) else split


def _is_joined(split: Examples, train: Examples) -> bool:
    """Whether many of the split's rows equal training rows except in some columns."""
    split, train = _without_texts(split), _without_texts(train)
    is_table = split.inputs.resident and train.inputs.resident and split.targets.ndim == 1
    if not is_table or len(train) < MANY_VALUES or _never_repeats(split):
        return False
    share = min(CELLS / (len(_values_of(train, np.arange(1))) * len(train)), 1)
    held, used = _first_values(split, share), _first_values(train, share)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        shares = pool.map(lambda column: _joined_by(column, held, used), range(len(held) - 1))
        return any(joined > MANY_ROWS for joined in shares)


#: The false alarm rate of the test for overlap.
LEVEL = 1e-3

_COPIED = (
    "Their values are too rare to repeat by chance, so they were taken for copies, as oversampling "
    "or a join leaves them. For an interval, remove the copies, or oversample after splitting."
)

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


def _identifying_columns(split: Examples) -> float:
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
    """Whether one is a long contiguous part of the other.

    This works even if all examples repeat.
    """
    part, whole = sorted((train, held), key=len)
    return int(np.count_nonzero(np.diff(part))) >= 40 and part.tobytes() in whole.tobytes()


def is_copied(train: np.ndarray, held: np.ndarray, split: Examples) -> bool:
    """Whether two sets of hashes share more than independent draws like ``split`` would."""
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
        if shared >= len(held) / 100 and _identifying_columns(split) > (1.8 if shared > 1 else 3.5):
            return True
    return _chance(train, held) < LEVEL


def _count_sentence(count: int, split: Examples, name: str, noun: str, where: str) -> str:
    return f"{count:,} of {len(split):,} {name} {noun} are {where}"


def _shared_with(
    name: str, split: Examples, other: str, used: Examples, noun: str, pools: Pools | None
) -> str | None:
    """Why ``split`` overlaps ``used``, if it does. Only splits given separately have ``pools``."""
    shared = occur_in(split.hashes(), used.hashes())
    if not shared.any():
        return None
    place = "in training" if other == "train" else "in the val split"
    count = _count_sentence(shared.sum(), split, name, noun, place)
    if pools is not None and is_copied(*pools, used):
        log.warning("%s, so their risks say little about new data.", count)
        return count
    if _has_many_copies(split, shared, used):
        log.warning("%s, so their risks say little about new data. %s", count, _COPIED)
        return count
    return None


def _copied_within(name: str, split: Examples, train: Examples, noun: str) -> str | None:
    """Why the split is not independent, if many of its examples are copies of one another."""
    _, first, codes = np.unique(split.hashes(), return_index=True, return_inverse=True)
    units = np.arange(len(split)) if split.clusters is None else split.clusters
    again = units != units[first[codes]]  # the rows of one cluster may well be equal
    if not _has_many_copies(split, again, train):
        return None
    count = _count_sentence(again.sum(), split, name, noun, "repeats of others among them")
    log.warning("%s, so they are not independent draws. %s", count, _COPIED)
    return count


def _joined(name: str, split: Examples, train: Examples, noun: str) -> str | None:
    """Why the split looks joined, if it does. Declared clusters or times already allow for that."""
    if split.clusters is not None or split.times is not None or not _is_joined(split, train):
        return None
    reason = f"many {name} {noun} share their target and several rare inputs with training's"
    log.warning(
        "%s, as when a join gives a customer a row for each order. Their risks say little about "
        "new customers. Set dataset.cluster to a column that tells those apart.",
        reason.capitalize(),
    )
    return reason


def nearly_copied(name: str, split: Examples, *used: Examples, noun: str = "rows") -> str | None:
    """Why the split is not independent, if it has near copies of its own rows or of those ``used``.

    Rows of one cluster, or of nearly one time, are expected to be alike.
    """
    if split.dependent or not has_near_copies(split, *used):
        return None
    reason = f"many {name} {noun} are near copies of others"
    log.warning(
        "%s, as oversampling with noise leaves them, so their risks say little about new data. "
        "Oversample after splitting. For a table, name the column that copies share in "
        "dataset.cluster, or set dataset.infer=false if its rows are independent.",
        reason.capitalize(),
    )
    return reason


def not_apart(name: str, held: Examples, used: Examples, noun: str = "rows") -> str | None:
    """Why ``held`` says nothing of new clusters or of later times, given the examples ``used``."""
    reason, such_as = None, ""
    if used.times is not None and held.times is not None:
        early = held.times <= (last := used.times.max())
        if (held.times < last).any() or early.mean() > MANY_ROWS:  # a split may cut through a day
            reason = _count_sentence(early.sum(), held, name, noun, "no later than training's")
    if used.clusters is not None and held.clusters is not None:
        shared = [x for x in np.intersect1d(used.clusters, held.clusters) if x[:5] != "(row "]
        if shared:
            where, such_as = "of clusters that are in training", f" ({listing(shared, 3)})"
            reason = _count_sentence(np.isin(held.clusters, shared).sum(), held, name, noun, where)
    if reason:
        log.warning("%s%s, so they certify nothing. Leave those %s out.", reason, such_as, noun)
    return reason


def repeats_itself(name: str, split: Examples) -> str | None:
    """Why new examples are not independent, if many are copies of one another."""
    return _copied_within(name, split, split, "examples")


def find_overlap(
    splits: Mapping[str, Examples],
    noun: str = "examples",
    given: Mapping[str, Pools | None] | None = None,
    near: bool = True,
) -> dict[str, str]:
    """Why held-out splits cannot be certified, for those that repeat training, val or themselves.

    ``given`` names the splits that the user gave separately, with the pools that subsets were drawn
    from, if any were. The others were drawn at random, so only copies in the data can make them
    overlap.
    ``near`` says whether to look for near copies too.
    """
    found: dict[str, str] = {}
    given = given or {}
    # A model is chosen on val, so test must not overlap val either.
    for name, other in (("val", "train"), ("test", "train"), ("test", "val")):
        if name in found or name not in splits or other not in splits:
            continue
        split, used, pools = splits[name], splits[other], None
        if name in given or (other == "val" and other in given):
            pools = given.get(name) or (used.hashes(), split.hashes())
        reason = _shared_with(name, split, other, used, noun, pools)
        if reason := reason or (pools and not_apart(name, split, used, noun)):
            found[name] = reason
    for name in ("val", "test"):
        if name in found or name not in splits or "train" not in splits:
            continue
        split, train = splits[name], splits["train"]
        if split.copies is not None and name not in given:
            found[name] = _joined(name, split, train, noun) or HAS_COPIES
            continue
        reason = _copied_within(name, split, train, noun) or _joined(name, split, train, noun)
        if near and not reason:
            reason = nearly_copied(name, split, train, noun=noun)
        if reason:
            found[name] = reason
    return found
