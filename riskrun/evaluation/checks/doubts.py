"""A failed check, and what follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from riskrun.evaluation.loss_table import ModelLosses
from riskrun.progress import log


@dataclass(frozen=True)
class DataWarning:
    """Something in the input that speaks against the way in which it was read.

    ``finding`` is a clause that can follow "because". ``advice`` is a sentence or two with the key
    that settles it. A doubt that ``contradicts`` the reading voids its intervals and verdicts.
    """

    finding: str
    advice: str
    contradicts: bool = True

    def __str__(self) -> str:
        finding = self.finding
        return f"{'T' + finding[1:] if finding.startswith('the ') else finding}. {self.advice}"


def warn_of(doubts: Iterable[DataWarning | None]) -> str | None:
    """Warn of each doubt once. Returns why no interval is earned, if none is."""
    found = [doubt for doubt in dict.fromkeys(doubts) if doubt is not None]
    for doubt in found:
        log.warning("%s", doubt)
    return next((doubt.finding for doubt in found if doubt.contradicts), None)


def heed(doubts: Iterable[DataWarning | None], columns: Iterable[ModelLosses]) -> None:
    """Warn of each doubt, and certify none of the ``columns`` if one contradicts their reading."""
    reason = warn_of(doubts)
    for column in columns:
        column.uncertified_reason = column.uncertified_reason or reason
