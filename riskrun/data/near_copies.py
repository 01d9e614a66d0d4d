"""Finding rows that are copies of one another but for a little noise.

Around an independent draw, the distances to the nearest other rows grow steadily, at a pace that
shows the data's dimension there. Around a near copy they jump: a few rows are very close, and the
next one is at least twice as far. Each class is searched on its own, since oversampling copies only
the rare ones. Distances use the columns that have many values, and a copy agrees in all others.

Louder noise, and rows that SMOTE interpolated, leave no jump. :func:`is_oversampled` finds those.
"""

from collections.abc import Callable, Iterator

import numpy as np

from riskrun.data.examples import Examples
from riskrun.data.hashing import count_in
from riskrun.data.inputs import TensorInputs
from riskrun.data.randomness import generator

#: The most rows that are searched at once, the most of them that are judged, and the most columns.
_SEARCHED, _JUDGED, _COLUMNS = 1000, 100, 300
#: The fewest rows that show a pace, and the fewest values of a column that gives distances.
_FEWEST_ROWS, FEWEST_VALUES = 30, 20
#: With more classes than this, all are searched together.
_MOST_CLASSES = 20
#: A jump this large has about this chance among independent draws.
_JUMP, _CHANCE = 2.0, 0.01
#: Copies lie within this share of the median distance, where a natural cluster is wider.
_REACH = 0.2
#: Near copies matter from this number, if they are this share of a class's judged rows.
_FEWEST_COPIES, _SHARE = 8, 0.25
#: A row is paired with at most this many of its near copies, which is enough to connect a set.
_PAIRED = 10
#: The most rows that are judged for oversampling, and the fewest of a class for its neighbours.
_COUNTED, _FEWEST_MEMBERS = 2000, 100
#: The most rows that show the values of a column, and the fewest repeated ones that make a grid.
_GRID_ROWS, _FEWEST_LEVELS = 20_000, 4


class _Rows:
    """The rows of a held-out split and then those of other splits, without copying them all."""

    def __init__(self, splits: tuple[Examples, ...]) -> None:
        tensors = [part.inputs.values for part in splits if isinstance(part.inputs, TensorInputs)]
        self.is_table = len(tensors) == len(splits) and tensors[0].ndim == 2
        self.is_table &= splits[0].targets.ndim == 1
        self._inputs = [tensor.float().numpy(force=True) for tensor in tensors if self.is_table]
        self._starts = np.cumsum([0, *map(len, splits)])
        self.held = len(splits[0])
        self.targets = np.concatenate([split.targets.numpy(force=True) for split in splits])

    def values(self, rows: np.ndarray, columns: slice = slice(_COLUMNS)) -> np.ndarray:
        """The inputs of some rows, which must be in rising order."""
        parts = np.split(rows, rows.searchsorted(self._starts[1:-1]))
        triples = zip(self._inputs, parts, self._starts[:-1], strict=True)
        return np.concatenate([x[:, columns][own - start] for x, own, start in triples])

    def with_targets(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.c_[self.values(rows).astype(float), self.targets[rows]])


def near_pairs(*splits: Examples) -> np.ndarray | None:
    """Positions ``[pair, 2]`` in the splits that connect each set of near copies.

    Only the classes in which the first split has many are searched.
    """
    if not (rows := _Rows(splits)).is_table:
        return None
    classes = [] if rows.targets.dtype.kind == "f" else np.unique(rows.targets).tolist()
    masks = (rows.targets == label for label in classes)
    searched = masks if 0 < len(classes) <= _MOST_CLASSES else [np.ones(len(rows.targets), bool)]
    found = (_pairs_in_class(rows, is_member) for is_member in searched)
    pairs = [own for own in found if own is not None and len(own)]
    return np.concatenate(pairs) if pairs else None


def _sample(rows: np.ndarray, size: int = _SEARCHED) -> np.ndarray:
    if len(rows) <= size:
        return rows
    return np.sort(generator("near copies").choice(rows, size, replace=False))


def _fine_columns(rows: _Rows, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the columns that give distances, and a sample of each of them in rising order."""
    ranked = np.sort(rows.with_targets(_sample(members)), axis=0)
    is_fine = np.count_nonzero(np.diff(ranked, axis=0), axis=0) >= FEWEST_VALUES
    return is_fine, ranked[:, is_fine]


def _pairs_in_class(rows: _Rows, is_member: np.ndarray) -> np.ndarray | None:
    """The pairs in one class, if many of its held-out members are near copies."""
    members = np.flatnonzero(is_member)
    if len(members) < _FEWEST_ROWS:
        return None
    is_fine, ranked = _fine_columns(rows, members)
    if is_fine.sum() < 2:
        return None
    tail = len(ranked) // 20
    centre, scale = ranked[len(ranked) // 2], ranked[-1 - tail] - ranked[tail]
    scale = np.where(scale > 0, scale, np.ptp(ranked, axis=0))
    strangers = rows.with_targets(_sample(np.flatnonzero(~is_member)))[:, is_fine]
    for view in _views(rows, members, np.flatnonzero(is_fine[:-1])):
        values = rows.with_targets(view)
        points = (values[:, is_fine] - centre) / scale
        first = np.sort(np.unique(points @ np.sqrt(range(2, 2 + len(scale))), return_index=True)[1])
        judged = np.flatnonzero(view[first] < rows.held)  # exact copies count once
        judged = judged[:: len(judged) // _JUDGED + 1]
        if len(first) < _FEWEST_ROWS or len(judged) < _FEWEST_COPIES:
            continue
        radii = _radii(
            points[first], values[first][:, ~is_fine], judged, (strangers - centre) / scale
        )
        if len(radii) >= max(_FEWEST_COPIES, _SHARE * len(judged)):
            return _pairs_within(float(np.median(radii)), rows, members, is_fine, scale)
    return None


def _pairs_within(
    radius: float, rows: _Rows, members: np.ndarray, is_fine: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Pairs of ``members`` that are near in the fine columns, and equal in the others."""
    from scipy.spatial import KDTree  # slow to import

    values, first = np.unique(rows.with_targets(members), axis=0, return_index=True)
    levels = np.unique(values[:, ~is_fine], axis=0, return_inverse=True)[1].ravel()
    points = np.c_[values[:, is_fine] / scale, 2 * radius * levels]
    nearest = KDTree(points).query(points, _PAIRED + 1, distance_upper_bound=radius)[1]
    own, rank = np.nonzero(nearest[:, 1:] < len(points))
    return members[first[np.c_[own, nearest[own, rank + 1]]]]


def _views(rows: _Rows, members: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    """Subsets that are small enough to search.

    A random one holds some of each large set of copies. A box holds whole sets, however small.
    """
    yield _sample(members)
    if len(members) > _SEARCHED:
        yield _box(rows, members, columns, _SEARCHED, len)


def _box(
    rows: _Rows, members: np.ndarray, columns: np.ndarray, size: int, worth: Callable[..., int]
) -> np.ndarray:
    """At most ``size`` members that lie together. Each cut keeps the half of the most ``worth``."""
    for column in np.resize(columns, 30):
        if len(members) <= size:
            break
        values = rows.values(members, slice(column, column + 1))[:, 0]
        middle = np.median(np.nan_to_num(values[:: len(values) // size]))
        half = max(
            (members.compress(side) for side in (values < middle, values > middle)), key=worth
        )
        members = half if len(half) >= len(members) / 4 else members
    return _sample(members, size)


def is_oversampled(examples: Examples, members: np.ndarray | None = None) -> bool:
    """Whether some class among the ``members`` has rows that were made from its other rows."""
    rows, members = _Rows((examples,)), np.arange(len(examples)) if members is None else members
    if not rows.is_table or rows.targets.dtype.kind == "f":
        return False
    return _leaves_the_grid(rows, _sample(members, _GRID_ROWS)) or _keeps_to_itself(rows, members)


def _leaves_the_grid(rows: _Rows, members: np.ndarray) -> bool:
    """Whether many rows of a class have values between those that the table's columns take.

    Real columns are counted or rounded, so their values repeat. Noise or interpolation puts a value
    that occurs only once between two neighbouring ones that repeat, which happens to few real
    rows. A class that was merely measured more finely has no originals, which are on the grid.
    """
    values, labels = rows.values(members).T, rows.targets[members]
    judged = _sample(np.arange(len(members)), _COUNTED)
    is_lone, is_off, is_on = np.zeros((3, len(values), len(judged)), bool)
    for position, column in enumerate(values):
        is_lone[position] = count_in(column[judged], column) == 1
    # The class that repeats the most values shows the grid, as several may be oversampled.
    is_reference = labels == np.bincount(labels[judged], (~is_lone).sum(0)).argmax()
    for position, column in enumerate(values):
        grid, counts = np.unique(column[is_reference], return_counts=True)
        if (repeats := np.r_[False, counts > 1, False]).sum() >= _FEWEST_LEVELS:
            above = grid.searchsorted(column[judged])
            is_on[position] = grid.take(above, mode="clip") == column[judged]
            is_off[position] = is_lone[position] & repeats[above] & repeats[above + 1]
    for label in np.flatnonzero(np.bincount(labels[judged]) >= _FEWEST_ROWS):
        own = labels[judged] == label
        columns = is_off[:, own].sum(1) >= max(_FEWEST_ROWS, _SHARE * own.sum())
        if columns.sum() >= 2 and is_on[columns][:, own].all(0).sum() >= _FEWEST_COPIES:
            return True
    return False


def _keeps_to_itself(rows: _Rows, members: np.ndarray) -> bool:
    """Whether the rows of some class are too seldom nearest to an outsider.

    Among independent draws, about as many rows of a class are nearest to an outsider as outsiders
    are nearest to the class. Made rows lie beside their originals, so the first count falls. A
    class that is merely compact is told apart by its farther neighbours, which show the same.
    """
    if len(columns := np.flatnonzero(_fine_columns(rows, members)[0][:-1])) < 2:
        return False
    view = _box(
        rows,
        members,
        columns,
        _COUNTED,
        lambda x: len(x) - np.bincount(rows.targets[x], None, 1).max(),
    )
    points, first = np.unique(rows.with_targets(view)[:, columns], axis=0, return_index=True)
    points = ((points - points.mean(0)) / points.std(0).clip(1e-30)).astype(np.float32)
    distances = (points**2).sum(1) - 2 * points @ points.T  # but for a constant in each row
    np.fill_diagonal(distances, np.inf)
    labels, nearest = rows.targets[view[first]], distances.argmin(1)
    for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_MEMBERS):
        is_member = labels == label
        out, into = (np.sum(x & ~x[nearest]) for x in (is_member, ~is_member))
        if _is_far_below(out, into):
            rank = is_member.sum() // 10
            farther = distances.argpartition(rank, axis=1)[:, :rank]
            far_out, far_into = (np.sum(x[:, None] & ~x[farther]) for x in (is_member, ~is_member))
            if _is_far_below(out, into * min(far_out / far_into, 1)):
                return True
    return False


def _is_far_below(count: float, expected: float) -> bool:
    """Whether a count is under half of another, and by more than chance would have it."""
    return count < expected / 2 and expected - count > 3.3 * np.sqrt(expected + count)


def _log_distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    squares = (these**2).sum(1)[:, None] + (those**2).sum(1) - 2 * these @ those.T
    return np.log(squares.clip(1e-24)) / 2


def _radii(
    points: np.ndarray, levels: np.ndarray, judged: np.ndarray, strangers: np.ndarray
) -> np.ndarray:
    """For each near copy among the ``judged`` of the distinct ``points``, a radius for its set.

    ``levels`` has the points' other columns, and ``strangers`` are points of other classes.
    """

    def to_others(rows: np.ndarray) -> np.ndarray:
        found = _log_distances(points[rows], points)
        found[np.arange(len(rows)), rows] = np.inf
        return found

    logs = to_others(judged)
    nearest, logs = logs.argmin(1), np.sort(logs, axis=1)
    # Within a ball that holds k + 1 draws in d dimensions, k lie in its inner 1/r with chance r⁻ᵏᵈ.
    sizes = np.arange(1, len(points) // 5)
    beyond = np.minimum(8 * (sizes + 2), len(points) - 1)
    inner, outer = logs[:, sizes - 1], logs[:, sizes]
    pace = (logs[:, beyond - 1] - outer).clip(1e-9)
    dimension = np.minimum(np.log(beyond / (sizes + 1)) / pace, points.shape[1])
    is_jump = outer - inner > np.maximum(np.log(_JUMP), -np.log(_CHANCE) / (sizes * dimension))
    reach = np.log(_REACH) + logs[:, len(points) // 2]
    reach = np.minimum(reach, _log_distances(points[judged], strangers).min(1, initial=np.inf))
    is_jump &= inner < reach[:, None]
    widest = np.arange(len(judged)), np.where(is_jump, outer - inner, 0).argmax(1)
    radii = np.exp(np.minimum((inner + outer) / 2, inner + np.log(4))[widest])
    return radii[
        is_jump.any(1)
        & (logs[:, 0] < np.log(3) + to_others(nearest).min(1))  # not just beside a set of copies
        & ((points[judged] != points[nearest]).sum(1) > 1)  # nor a step away on a grid
        & (levels[judged] == levels[nearest]).all(1)
    ]
