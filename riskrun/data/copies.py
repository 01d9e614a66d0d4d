"""Finding examples that are copies of one another, so that no split may part them.

- **Exact copies.** Independent draws also repeat where examples are common, and there they also
  nearly repeat. So a repeat counts as a copy only if its values are rare, and no other example
  differs from it in just one column.
- **Near copies.** These differ by a little noise. See :mod:`riskrun.data.near_copies`.
- **Partial copies.** After a join, a customer's rows, one for each order, share that customer's
  income, age and target. A model can look the target up by those, although no two rows are equal.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from riskrun.data.examples import Examples
from riskrun.data.hashing import combine, count_in, has_repeats, hash_names, hash_rows, occur_in
from riskrun.data.near_copies import is_oversampled, near_pairs
from riskrun.data.randomness import generator
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError
from riskrun.progress import log

#: An example with more non-zero numbers than this, like any image, never repeats by chance.
WIDEST = 5000
#: Up to ``ALWAYS_FEW`` copies are always ignored. Within one class, it takes ``LEAST_IN_A_CLASS``
#: copies to matter.
ALWAYS_FEW, LEAST_IN_A_CLASS = 3, 5


OVERSAMPLED = (
    "the rows of a class lie too close to one another for independent draws, as SMOTE or "
    "oversampling with noise leaves them"
)


def are_many(count: float, rows: int) -> bool:
    """Whether ``count`` of the ``rows`` exceed √n or a tenth of them.

    √n examples move a CDF by at most 1/√n, which is less than a band's half-width.
    """
    return count > max(ALWAYS_FEW, min(math.sqrt(rows), rows / 10))


def _are_many(marked: np.ndarray, split: Examples) -> bool:
    """Whether the ``marked`` examples :func:`are_many`, or are a quarter of a class.

    A rare class may hold all the errors that there are, and it is the one that gets oversampled.
    """
    if are_many(marked.sum(), len(split)):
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


def identifying_columns(split: Examples) -> float:
    """About how many of an example's numbers would each be enough to tell it from the others."""
    if sum(part.numel() for part in _parts(split, np.arange(1))[:-1]) > WIDEST:
        return math.inf
    distinct = np.unique(split.hashes(), return_index=True)[1]
    values = np.sort(np.nan_to_num(_values_of(split, distinct[:500])))
    counts = 1 + (values[:, 1:] != values[:, :-1]).sum(1)
    variety = np.log(counts[counts > np.clip(values.shape[1] / 2, 3, 12)]).sum()
    return float(variety / math.log(max(len(distinct), 30)))


def rare_hashes(split: Examples, others: Examples) -> np.ndarray:
    """The hashes of those of all these examples that are too rare to repeat by chance."""
    hashes = np.concatenate([split.hashes(), others.hashes()])
    if _never_repeats(split):
        return hashes
    first = np.sort(np.unique(hashes, return_index=True)[1])
    rows = [(split, first[first < len(split)]), (others, first[first >= len(split)] - len(split))]
    values = np.concatenate([_values_of(part, own) for part, own in rows if len(own)], axis=1)
    return hashes[first[_is_too_rare_to_repeat(values)]]


def chance_of_a_repeat(hashes: np.ndarray, split: Examples, used: Examples | None) -> float:
    """The chance that a new example like ``split``'s has one of the training ``hashes``.

    Good and Turing's estimate is the share of those that repeat. Copies do not count, as far as
    the training examples, ``used``, show them.
    """
    if _never_repeats(split) or not (repeats := count_in(hashes, hashes) > 1).any():
        return 0
    if used is not None:
        repeats &= ~occur_in(hashes, rare_hashes(split, used))
    return float(repeats.mean())


def has_many_copies(split: Examples, repeated: np.ndarray, others: Examples) -> bool:
    """Whether too many of the ``repeated`` examples are copies.

    ``others`` are further examples, which show what values are common.
    """
    return _are_many(repeated, split) and _are_many(
        repeated & occur_in(split.hashes(), rare_hashes(split, others)), split
    )


def _fifth(count: int) -> list[np.ndarray]:
    """A random fifth of the positions, as a held-out split would have, and the rest."""
    return np.split(generator("copies").permutation(count), [count // 5 + 1])


def has_exact_copies(pool: Examples) -> bool:
    """Whether a fifth of the examples, held out at random, would have many copies in the rest."""
    hashes = pool.hashes()
    if not has_repeats(hashes):
        return False
    held, kept = _fifth(len(pool))
    return has_many_copies(pool.take(held), occur_in(hashes[held], hashes[kept]), pool)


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
    values = _values_of(split, np.argsort(split.ids, kind="stable")[:count])
    return np.nan_to_num(np.ascontiguousarray(values), copy=False)


def _follows(own: np.ndarray, same: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Whether a column's values are determined by a key column.

    ``own`` has some rows' values, ``same`` those of training rows with the same key, and ``near``
    those of rows with the next lower key. A column that only varies slowly with the key agrees
    with both, and does not count.
    """
    apart = (own != near).sum(-1)
    return (apart >= FEWEST_ROWS) & ((own != same).sum(-1) <= (1 - AGREEMENT) * apart)


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As ``np.unique`` with its first rows and counts, without its slow stable sort."""
    ranked = values[order := values.argsort()]
    starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    return ranked[starts], np.minimum.reduceat(order, starts), np.diff(starts, append=len(values))


def _joined_by(column: int, held: np.ndarray, train: np.ndarray) -> np.ndarray | None:
    """A mask of the columns that come with ``column``, if many ``held`` rows match in all of them.

    The target and one more input must be among those.
    """
    distinct, first, counts = _distinct(train[column])
    if len(distinct) < MANY_VALUES:
        return None
    order = held[column].argsort()  # a search in rising order is much faster
    at = distinct.searchsorted(keys := held[column, order]).clip(max=len(distinct) - 1)
    matches = (distinct[at] == keys) & (counts[at] <= train.shape[1] / MANY_VALUES)
    rows, same, near = order[matches], first[at[matches]], first[at[matches] - 1]
    if not _follows(held[-1, rows], train[-1, same], train[-1, near]):
        return None
    own = held[:, rows]
    follows, agrees = _follows(own, train[:, same], train[:, near]), own == train[:, same]
    if follows[:-1].sum() < 2:
        return None
    # Rows that are equal in every column are left to the test for copies.
    joined = agrees[follows].all(0) & ~agrees.all(0)
    return follows if joined.sum() > MANY_ROWS * held.shape[1] else None


def _without_texts(split: Examples) -> Examples:
    """Drop free text, whose words are so correlated that they would look like a join."""
    inputs = split.inputs
    return replace(split, inputs=inputs.columns) if isinstance(inputs, TextInputs) else split


def _joined_pairs(*splits: Examples) -> np.ndarray | None:
    """Pairs of rows that are equal except in some columns, if the first split has many."""
    parts = [*map(_without_texts, splits)]
    first, last = parts[0], parts[-1]
    is_table = first.inputs.resident and last.inputs.resident and first.targets.ndim == 1
    if not is_table or len(last) < MANY_VALUES or _never_repeats(first):
        return None
    share = min(CELLS / (len(_values_of(last, np.arange(1))) * len(last)), 1)
    held, *used = (_first_values(part, share) for part in parts)
    if not used:
        held, *used = (held.take(rows, axis=1) for rows in _fifth(held.shape[1]))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = pool.map(lambda column: _joined_by(column, held, used[0]), range(len(held) - 1))
        shared = max((mask for mask in found if mask is not None), key=np.sum, default=None)
    if shared is None:
        return None
    values = np.concatenate([_values_of(part, np.arange(len(part)))[shared].T for part in parts])
    return _equal_pairs(hash_rows(torch.from_numpy(values)))


def _equal_pairs(hashes: np.ndarray) -> np.ndarray:
    """Each position, paired with the first one that has its hash."""
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return np.c_[np.arange(len(hashes)), first[codes]]


def sets_of_copies(
    *splits: Examples, is_exact: bool = False, near: bool = True
) -> tuple[str, np.ndarray] | None:
    """The kind of copies, and a number for each row of the splits, which copies share.

    None unless the first split has many near or partial copies, in the second if there is one, or
    ``is_exact`` says that it has many exact ones.
    """
    kinds = {"near copies": near_pairs(*splits) if near else None}
    kinds["partial copies"] = _joined_pairs(*splits)
    found = {kind: pairs for kind, pairs in kinds.items() if pairs is not None}
    if not (found or is_exact):
        return None

    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    equal = _equal_pairs(np.concatenate([split.hashes() for split in splits]))
    pairs, count = np.concatenate([equal, *found.values()]), len(equal)
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    sets = connected_components(links, directed=False)[1]
    # A row whose repeats dwarf the sets is a common value, such as all zeros. New data has it too.
    sizes, repeats = np.bincount(sets), np.bincount(equal[:, 1])[equal[:, 1]]
    is_common = repeats > max(np.sqrt(count), 5 * np.median(sizes[sizes > 1]))
    return next(iter(found), "copies"), np.where(is_common, count + np.arange(count), sets)


def find_copies(
    pool: Examples, holds_test: bool, is_exact: bool | None = None
) -> np.ndarray | None:
    """:attr:`Examples.copies` for examples that are yet to be split. No seed plays a part.

    ``holds_test`` says whether a test split will be drawn from them. ``is_exact`` is
    :func:`has_exact_copies`, if that is known.
    """
    is_exact = has_exact_copies(pool) if is_exact is None else is_exact
    kind, sets = sets_of_copies(pool, is_exact=is_exact) or ("", None)
    if holds_test:
        refuse_oversampled(pool, sets)
    if sets is None:
        return None
    log.warning(
        "%s of %s rows are %s of one another, as oversampling or a join leaves them. Each set of "
        "copies stays in one split, and rows held out from them get no certificate. If the rows "
        "are independent, set dataset.infer=false.",
        f"{(np.bincount(sets)[sets] > 1).sum():,}",
        f"{len(pool):,}",
        kind,
    )
    return sets


def refuse_oversampled(examples: Examples, sets: np.ndarray | None = None) -> None:
    """Refuse to test on examples that have copies besides ``sets``, which cannot be traced."""
    distinct = None if sets is None else np.sort(np.unique(sets, return_index=True)[1])
    if is_oversampled(examples, distinct):
        raise InputError(
            f"T{OVERSAMPLED[1:]}, so a test on them would flatter the model. Give the original "
            "rows, or oversample only a separate training set. If the rows are independent, set "
            "dataset.infer=false (infer=False in Python)."
        )
