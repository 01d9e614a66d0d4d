"""Which repeated examples are copies, and whether they are too many for a certificate.

Independent draws repeat where examples are common, and there they also come close to repeating. So
a repeat is a copy if its values are rare, and no other example differs from it in just one column.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from riskrun.data.examples import Examples
from riskrun.data.hashing import combine, hash_names

#: An example with more numbers than this that are not 0, like any image, never repeats by chance.
WIDEST = 5000
#: So many copies are always few, and so many of one class are needed to judge that class.
ALWAYS_FEW, LEAST_IN_A_CLASS = 3, 5


def _are_many(marked: np.ndarray, split: Examples) -> bool:
    """Whether they are over √n or a tenth of the split, or a quarter of one of its classes.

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


def never_repeats(split: Examples) -> bool:
    parts = _parts(split, np.arange(1))
    is_image = any(part.ndim > 3 for part in parts)
    return is_image or sum(int(part.count_nonzero()) for part in parts) > WIDEST


def values_of(split: Examples, rows: np.ndarray) -> np.ndarray:
    """``[column, example]``, with the target last."""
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
        if category[codes == 1].any():  # an example has one indicator set, so this is the next
            yield category
            category = np.zeros_like(category)
        category[codes == 1] = number
    yield category


def _cannot_recur(values: np.ndarray) -> np.ndarray:
    """For each of m distinct examples, whether an equal one would be no accident.

    Its values are rare if, with the columns taken as independent, the chance of an equal example
    among m is below 1/√m. Columns that go together make that too low, but leave near repeats.
    """
    count = values.shape[1]
    columns = [codes.astype(np.int32) for codes in _columns(values)]
    surprise = np.zeros(count)
    for codes in columns:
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


def has_many_copies(split: Examples, repeated: np.ndarray, others: Examples) -> bool:
    """Whether too many of the ``repeated`` examples are copies.

    ``others`` are further examples, which show what values are common.
    """
    if not _are_many(repeated, split):
        return False
    if never_repeats(split):
        return True
    hashes = np.concatenate([split.hashes(), others.hashes()])
    first = np.sort(np.unique(hashes, return_index=True)[1])
    rows = [(split, first[first < len(split)]), (others, first[first >= len(split)] - len(split))]
    values = np.concatenate([values_of(part, own) for part, own in rows if len(own)], axis=1)
    copies = hashes[first[_cannot_recur(values)]]
    return _are_many(repeated & np.isin(split.hashes(), copies), split)
