"""A monitor's arithmetic: cutting rows into blocks, and each group's bets, risk and history.

Nothing here grows with the stream, or depends on how the stream is cut into calls.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskrun.bounds.sequential import Gains, Wealth, gains_of
from riskrun.risks import Risk

#: The fewest rows in a block of time, unless ``block`` is set.
BLOCK = 50
#: The recent risk is that of this many losses.
WINDOW = 500
#: The most points in a group's plot.
MAX_POINTS = 256
#: Losses are pooled if they differ only in these last bits, which is by less than 0.05%.
_POOLED_BITS = 41


@dataclass
class Claim:
    """That ``risk`` is at most ``limit``. ``binary`` says that the loss can only be 0 or 1."""

    risk: Risk
    limit: float
    binary: bool = False

    @cached_property
    def gains(self) -> Gains:
        return gains_of(self.risk, self.limit, self.binary)


class Blocks(NamedTuple):
    """Some consecutive rows, in blocks. Block 0 is the one that earlier rows left open."""

    #: Each row's block.
    numbers: np.ndarray
    #: For each block that is complete, the row at which that became known.
    closed_at: np.ndarray
    #: Whether each row takes part in its block's bet.
    plays: np.ndarray
    #: For clusters, the rows in each complete one. Its bet is on a random row of all those.
    sizes: np.ndarray | None = None


@dataclass
class Cutter:
    """Cuts a stream into blocks. The last stays open, since the next call may go on with it."""

    #: The rows in the open block, whether they take part, and the last one's time and cluster.
    size: int = 0
    plays: bool = True
    time: float = math.nan
    cluster: int = 0
    #: How many rows have taken no part, because their cluster had had its bet.
    idle: int = 0

    def by_time(self, times: np.ndarray, clusters: np.ndarray | None, least: int) -> Blocks:
        """Blocks of at least ``least`` rows, which end where the time and any cluster change."""
        may_start = times != np.append(self.time, times[:-1])
        places = np.flatnonzero(may_start if clusters is None else may_start & self._new(clusters))
        starts, start = [], -self.size
        while (k := places.searchsorted(start + least)) < len(places):
            starts.append(start := int(places[k]))
        self.time = float(times[-1])
        return self._blocks(np.array(starts, int), np.ones(len(times), bool))._replace(sizes=None)

    def by_cluster(self, clusters: np.ndarray, is_known: np.ndarray) -> Blocks:
        """A block for each run of one cluster. It takes part unless its first row ``is_known``."""
        is_start = self._new(clusters)
        plays = np.append(self.plays, ~is_known[is_start])[is_start.cumsum()]
        self.plays, self.idle = bool(plays[-1]), self.idle + int((~plays).sum())
        return self._blocks(np.flatnonzero(is_start), plays)

    def _new(self, clusters: np.ndarray) -> np.ndarray:
        before, self.cluster = np.append(np.uint64(self.cluster), clusters[:-1]), int(clusters[-1])
        return clusters != before

    def _blocks(self, starts: np.ndarray, plays: np.ndarray) -> Blocks:
        sizes = np.diff([-self.size, *starts, len(plays)])
        self.size = int(sizes[-1])
        return Blocks(
            starts.searchsorted(np.arange(len(plays)), "right"), starts, plays, sizes[:-1]
        )


def single_rows(count: int) -> Blocks:
    """Independent rows, each of which is a complete block."""
    return Blocks(np.arange(count), np.arange(count), np.ones(count, bool))


@dataclass
class Track:
    """One group's state. A *moment* is a row's number in the stream, and its time or NaN."""

    wealth: Wealth
    #: The group's rows, and those of them whose losses count, as the answered ones do.
    examples: int = 0
    counted: int = 0
    #: The logarithm of the evidence.
    evidence: float = math.nan
    #: The open block's number of losses, and then their total gain in each cell.
    pending: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: ``[3, pools]``: the name, the number and the sum of the losses in each pool.
    pools: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))
    #: The last losses.
    recent: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: Rows of: the losses so far, a moment, the recent risk, and the logarithm of the evidence.
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))
    #: Empty, or the alarm's moment, a number of losses up to it, and their risk.
    alarm: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def starting(cls, delta: float) -> "Track":
        return cls(Wealth(-math.log(delta)), evidence=math.log(delta))

    @property
    def alarm_at(self) -> int | None:
        return int(self.alarm[0]) if len(self.alarm) else None

    def value(self, risk: Risk) -> float:
        """The risk of all the losses so far, with each at the mean of its pool."""
        _, counts, sums = self.pools
        return float(risk(sums / counts, counts)) if self.counted else math.nan

    def add(
        self,
        claim: Claim,
        rows: np.ndarray,
        losses: np.ndarray,
        blocks: Blocks,
        moments: np.ndarray,
    ) -> None:
        """Take the group's ``rows`` among some of the stream. A loss of NaN does not count."""
        self.examples += len(rows)
        rows = rows[~np.isnan(losses[rows])]
        playing = rows[blocks.plays[rows]]
        settled_at, evidence = self._bet(claim.gains(losses[playing]), playing, blocks)
        recent, before = np.append(self.recent, losses[rows]), len(self.recent)
        if not len(self.alarm) and (evidence >= 0).any():
            row = settled_at[(evidence >= 0).argmax()]
            stretch = _worst_stretch(claim, recent[: before + rows.searchsorted(row, "right")])
            self.alarm = np.array([*moments[row], *stretch])

        evidence = np.append(self.evidence, evidence)
        counts, self.counted = self.counted + 1 + np.arange(len(rows)), self.counted + len(rows)
        stride = 1 << (self.counted // MAX_POINTS).bit_length()
        points = [self.points[self.points[:, 0] % stride == 0]]
        for k in np.flatnonzero((counts % stride == 0) | (counts == self.counted)):
            risk = float(claim.risk(recent[: before + k + 1][-WINDOW:]))
            so_far = evidence[settled_at.searchsorted(rows[k], "right")]
            points.append(np.array([counts[k], *moments[rows[k]], risk, so_far]))
        self.evidence, self.recent = float(evidence[-1]), recent[-WINDOW:]
        if len(rows):
            self.points = np.vstack(points)
            self._pool(losses[rows])

    def _bet(self, gains: np.ndarray, rows: np.ndarray, blocks: Blocks) -> tuple[np.ndarray, ...]:
        """Bet on each complete block's mean gain. Returns each bet's row, and the evidence."""
        totals, numbers = np.column_stack([np.ones(len(rows)), gains]), blocks.numbers[rows]
        if len(self.pending):
            totals, numbers = np.vstack([self.pending, totals]), np.append(0, numbers)
        numbers, firsts = np.unique(numbers, return_index=True)
        totals, is_closed = np.add.reduceat(totals, firsts), numbers < len(blocks.closed_at)
        self.pending, totals, numbers = (
            totals[~is_closed].ravel(),
            totals[is_closed],
            numbers[is_closed],
        )
        sizes = totals[:, 0] if blocks.sizes is None else blocks.sizes[numbers]
        return blocks.closed_at[numbers], self.wealth.bet(totals[:, 1:] / sizes[:, None])

    def _pool(self, losses: np.ndarray) -> None:
        names = (losses + 0.0).view(np.int64) >> _POOLED_BITS
        names, counts, sums = np.hstack([self.pools, [names, np.ones(len(losses)), losses]])
        names, codes = np.unique(names, return_inverse=True)
        self.pools = np.array([names, np.bincount(codes, counts), np.bincount(codes, sums)])


def _worst_stretch(claim: Claim, losses: np.ndarray) -> tuple[int, float]:
    """The number of last losses whose risk exceeds the limit most clearly, and that risk."""
    sizes = {min(size, len(losses)) for size in (10, 20, 50, 100, 200, WINDOW)}
    stretches = [(size, float(claim.risk(losses[-size:]))) for size in sorted(sizes)]
    return max(stretches, key=lambda stretch: (stretch[1] - claim.limit) * math.sqrt(stretch[0]))
