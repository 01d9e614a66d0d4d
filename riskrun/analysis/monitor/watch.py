"""A monitor's arithmetic: each group's bets, risk and history.

Nothing here grows with the stream, or depends on how the stream is cut into calls.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from riskrun.analysis.monitor.blocks import MEMORY, Blocks, Pace, has_spells, spell_length
from riskrun.bounds.sequential import Gains, Wealth, batch_size, gains_of, needs_batches
from riskrun.risks import Risk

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

    @property
    def needs_batches(self) -> bool:
        return needs_batches(self.risk, self.binary)


@dataclass
class Track:
    """One group's state. A *moment* is a row's number in the stream, and its time or NaN."""

    wealth: Wealth
    pace: Pace = field(default_factory=Pace)
    #: The group's rows, and those of them whose losses count, as the answered ones do.
    examples: int = 0
    counted: int = 0
    #: How many of those are in complete batches, if the risk needs batches.
    batched: int = 0
    #: The logarithm of the evidence.
    evidence: float = math.nan
    #: The open block's number of gains, and their sum and their largest in each cell.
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

    def has_spells(self, claim: Claim, coming: np.ndarray) -> bool:
        """Whether the last losses, with those that are ``coming``, depend on one another."""
        if not len(coming := coming[~np.isnan(coming)]):
            return False
        return has_spells(np.append(self.recent, coming)[-MEMORY:], claim.limit)

    def add(
        self,
        claim: Claim,
        rows: np.ndarray,
        losses: np.ndarray,
        moments: np.ndarray,
        blocks: Blocks | np.ndarray,
        block: int | None = None,
    ) -> None:
        """Take the group's ``rows`` among some of the stream. A loss of NaN does not count.

        ``blocks`` are the stream's, or else its periods, which the group joins into blocks of time.
        """
        self.examples += len(rows)
        rows = rows[~np.isnan(losses[rows])]
        recent, before = np.append(self.recent, losses[rows]), len(self.recent)
        counts, self.counted = self.counted + 1 + np.arange(len(rows)), self.counted + len(rows)
        if not isinstance(blocks, Blocks):
            measure = partial(spell_length, claim.risk, claim.limit)
            blocks = self.pace.cut(rows, blocks[rows], recent, self.counted, measure, block)
        if claim.needs_batches:
            gains, playing = self._batch_gains(claim, rows, recent)
        else:
            playing = rows if blocks.plays is None else rows[blocks.plays[rows]]
            gains = claim.gains(losses[playing, None])
        settled_at, evidence = self._bet(gains, playing, blocks)
        if not len(self.alarm) and (evidence >= 0).any():
            row = settled_at[(evidence >= 0).argmax()]
            stretch = _worst_stretch(claim, recent[: before + rows.searchsorted(row, "right")])
            self.alarm = np.array([*moments[row], *stretch])

        evidence = np.append(self.evidence, evidence)
        stride = 1 << (self.counted // MAX_POINTS).bit_length()
        points = [self.points[self.points[:, 0] % stride == 0]]
        for k in np.flatnonzero((counts % stride == 0) | (counts == self.counted)):
            risk = float(claim.risk(recent[: before + k + 1][-WINDOW:]))
            so_far = evidence[settled_at.searchsorted(rows[k], "right")]
            points.append(np.array([counts[k], *moments[rows[k]], risk, so_far]))
        self.evidence, self.recent = float(evidence[-1]), recent[-MEMORY:].copy()
        if len(rows):
            self.points = np.vstack(points)
            self._pool(losses[rows])

    def _batch_gains(
        self, claim: Claim, rows: np.ndarray, recent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gain of each batch that the new ``rows`` complete, and its last row."""
        gains, lasts = [np.zeros((0, 1))], []
        while (end := self.batched + (size := batch_size(self.batched))) <= self.counted:
            gains.append(claim.gains(recent[None, self.batched - self.counted :][:, :size]))
            lasts.append(rows[end - self.counted - 1])
            self.batched = end
        return np.vstack(gains), np.array(lasts, int)

    def _bet(self, gains: np.ndarray, rows: np.ndarray, blocks: Blocks) -> tuple[np.ndarray, ...]:
        """Bet on each complete block's mean gain. Returns each bet's row, and the evidence."""
        sums = tops = np.column_stack([np.ones(len(rows)), gains])
        numbers = blocks.ends.searchsorted(rows)
        if len(self.pending):
            sums, tops = (np.vstack([earlier, sums]) for earlier in self.pending)
            numbers = np.append(0, numbers)
        numbers, firsts = np.unique(numbers, return_index=True)
        if len(numbers) < len(sums):
            sums, tops = np.add.reduceat(sums, firsts), np.maximum.reduceat(tops, firsts)
        closed = numbers.searchsorted(len(blocks.ends))
        self.pending = np.vstack([sums[closed:], tops[closed:]])
        sums, tops, numbers = sums[:closed], tops[:closed], numbers[:closed]
        sizes = sums[:, :1] if blocks.sizes is None else blocks.sizes[numbers, None]
        means = sums[:, 1:] / sizes
        if blocks.caps is not None:  # a rare event's one large gain must still count
            means = np.minimum(means, blocks.caps[numbers, None] + tops[:, 1:] / sizes)
        return blocks.closed_at[numbers], self.wealth.bet(means)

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
