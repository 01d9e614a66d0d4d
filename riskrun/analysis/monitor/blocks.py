"""Cutting a stream into the blocks that are bet on, and finding how long they must be.

Losses that come in spells would raise false alarms row by row. A block's length is chosen before it
starts, from earlier losses alone, so it does not depend on how the stream is cut into calls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from riskrun.risks import Risk

#: Spells are looked for among this many of a group's last losses.
MEMORY = 2**15
#: A block is this many times as long as the longest stretches that resemble their neighbours.
SAFETY = 8
#: Stretches lengthen the blocks only up to this length, and if their risk swings by this share of
#: the limit. Otherwise a slow and harmless drift would delay every later alarm.
LONGEST, SWING = 64, 0.2
#: The z-scores from which neighbours are alike: to lengthen blocks, and to start betting on blocks.
LIKELY, SURE = 2, 4
#: A block's mean gain counts up to this, and one loss's share more. So an alarm takes about ten
#: blocks, and one short spell cannot raise it, however bad it is.
MAX_BLOCK_GAIN = 1.5
#: One spell that is over shows dependence if it is short and dense: if its alike stretches are no
#: longer than this, and the correlation of neighbouring losses is above this.
SHORT, DENSE = 32, 0.5
#: Clusters keep coming back once their rows outnumber those of new ones by this many.
RETURNS = 100


def _scores(losses: np.ndarray, limit: float) -> np.ndarray:
    """The losses on a log scale, so that a few huge ones do not hide the others."""
    return np.log1p(losses.clip(max=1e100 * limit) / limit)


def _without_change(scores: np.ndarray, peak: int | None = None) -> np.ndarray:
    """The scores less their best rising fit, which falls after any ``peak``.

    So a lasting rise does not look like dependence.
    """
    peak = peak or len(scores)
    rise, fall = isotonic_regression(scores[:peak]), isotonic_regression(-scores[peak:])
    return (scores - np.append(rise.x, -fall.x)).round(12)


def _alike(totals: np.ndarray, z: float) -> dict[int, float]:
    """The lengths at which stretches of a centred series resemble their neighbours.

    Each comes with the standard deviation of the level that neighbours share.
    """
    length, found = 1, {}
    while len(totals) >= 8:
        products = totals[1:] * totals[:-1]
        if products.sum() > z * math.sqrt(products @ products):
            found[length] = math.sqrt(products.mean()) / length
        totals, length = totals[len(totals) % 2 :].reshape(-1, 2).sum(1), 2 * length
    return found


def has_spells(losses: np.ndarray, limit: float) -> bool:
    """Whether high losses surely come together. One long rise and fall is a change instead."""
    rest = _without_change(scores := _scores(losses, limit))
    is_dense = rest[1:] @ rest[:-1] > max(DENSE, 5 / math.sqrt(len(rest))) * (rest @ rest)
    if is_dense and max(_alike(rest, LIKELY), default=0) <= SHORT:
        return True
    if not _alike(rest, SURE):
        return False
    excess = np.append(0, scores - scores.mean()).cumsum()
    end = int((excess - np.minimum.accumulate(excess)).argmax())
    start = int(excess[: end + 1].argmin())  # of the worst spell
    middle = start + int((excess[start:] >= (excess[start] + excess[end]) / 2).argmax())
    return all(_alike(_without_change(scores, peak), SURE) for peak in (middle, 1))


def spell_length(risk: Risk, limit: float, losses: np.ndarray) -> int:
    """The length of the longest stretches that resemble their neighbours enough to matter."""
    scores = _scores(losses, limit)
    # What the scores' level would be at the limit. A quantile may be 0 even in spells.
    at_limit = (scores.mean() - scores.min()) / max(float(risk(losses)) / limit, 0.25)
    swings = _alike(_without_change(scores), LIKELY)
    return max((k for k in swings if k <= LONGEST and swings[k] > SWING * at_limit), default=0)


def _cautious_size(count: int) -> int:
    """The fewest rows in a block after ``count``, which allows for spells that are still to come.

    It starts low, since a stream seldom starts in a spell, and falls as calm rows mount up.
    """
    return max(16, min(max(32, count // 3), 100, 400_000 // (count + 1)))


class Blocks(NamedTuple):
    """The blocks that some consecutive rows complete. Earlier rows may have begun the first."""

    #: Each one's last row, and the row at which it was known to be complete.
    ends: np.ndarray
    closed_at: np.ndarray
    #: For clusters, each one's number of rows, since its bet is on a random one of them. And
    #: whether each row takes part.
    sizes: np.ndarray | None = None
    plays: np.ndarray | None = None
    #: For blocks of a chosen length, the most that each one's mean gain counts.
    caps: np.ndarray | None = None


def single_rows(count: int) -> Blocks:
    """Independent rows, each of which is a complete block."""
    return Blocks(np.arange(count), np.arange(count))


@dataclass
class Cutter:
    """Finds where the whole stream's times and clusters change."""

    #: The last row's time and cluster, and the number of its period.
    time: float = math.nan
    cluster: int = 0
    period: int = 0
    #: The rows in the open cluster, and whether they take part.
    size: int = 0
    plays: bool = True
    #: How many rows have taken no part, because their cluster had had its bet.
    idle: int = 0
    #: By how many rows the clusters that came back have lately outnumbered the others.
    returns: int = 0

    def periods(self, times: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
        """A number for each row, which rises where the time and any cluster both change."""
        is_new = times != np.append(self.time, times[:-1])
        if clusters is not None:
            is_new &= self._new(clusters)
        periods = self.period + is_new.cumsum()
        self.time, self.period = float(times[-1]), int(periods[-1])
        return periods

    def by_cluster(self, clusters: np.ndarray, is_known: np.ndarray) -> Blocks:
        """A block for each run of one cluster. It takes part unless its first row ``is_known``."""
        starts = np.flatnonzero(is_start := self._new(clusters))
        plays = np.append(self.plays, ~is_known[starts])[is_start.cumsum()]
        sizes = np.diff([-self.size, *starts, len(plays)])
        self.size, self.plays = int(sizes[-1]), bool(plays[-1])
        self.idle += int((~plays).sum())
        return Blocks(starts - 1, starts, sizes[:-1], plays)

    def keep_returning(self, clusters: np.ndarray, is_known: np.ndarray, mask: np.ndarray) -> bool:
        """Whether most rows now take no part, counting the coming ones that are in ``mask``."""
        plays = replace(self).by_cluster(clusters, is_known).plays
        idle = int(mask.sum() - mask[plays].sum())
        self.returns = max(self.returns + 2 * idle - len(clusters), 0)
        return self.returns >= RETURNS

    def _new(self, clusters: np.ndarray) -> np.ndarray:
        before, self.cluster = np.append(np.uint64(self.cluster), clusters[:-1]), int(clusters[-1])
        return clusters != before


@dataclass
class Pace:
    """Cuts one group's losses into blocks of time. The last stays open, for the next call."""

    #: The open block's first loss, as a count of those before it, and its least size.
    start: int = 0
    least: int = 0
    #: The last loss's period.
    period: int = -1
    #: The last :func:`spell_length`, and the count of losses at which it is next measured.
    alike: int = 0
    due: int = 64

    def cut(
        self,
        rows: np.ndarray,
        periods: np.ndarray,
        losses: np.ndarray,
        count: int,
        measure: Callable[[np.ndarray], int],
        block: int | None,
    ) -> Blocks:
        """The group has had ``count`` losses, of which the last are ``losses``.

        The very last are the new ``rows``, in these ``periods``. ``block`` fixes the least size.
        Otherwise ``measure`` gives the length of some losses' spells.
        """
        first, starts, caps = count - len(rows), [], []
        places = first + np.flatnonzero(np.diff(periods, prepend=self.period))
        while (k := places.searchsorted(self.start + self.least)) < len(places):
            start = int(places[k])
            starts.append(rows[start - first])
            caps.append(MAX_BLOCK_GAIN * (start - self.start) / max(self.least, 1))
            if not block and start >= self.due:
                past = losses[: len(losses) - (count - start)][-MEMORY:]
                self.alike, self.due = measure(past), start + len(past) // 8
            self.start, self.least = start, block or max(SAFETY * self.alike, _cautious_size(start))
        self.period = int(periods[-1]) if len(rows) else self.period
        closed_at = np.array(starts, int)
        return Blocks(closed_at - 1, closed_at, caps=None if block else np.array(caps))
