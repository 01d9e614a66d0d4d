"""Checks that the input was read correctly, which run before any model is judged.

A check is a plain function of what a reader decided, with three possible outcomes:

- It passes, and returns None.
- The reading cannot be right, and it raises ``InputError``.
- The reading is merely suspicious, and it returns a :class:`DataWarning`. The values are still
  reported, usually without intervals and verdicts.

Every message names the key that settles the question. ``pairing`` checks that paired rows are the
same examples, ``pooling`` that one model's rows are not those of several, and ``classifiers`` that
predictions and probabilities were assigned to the right classes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from riskrun.data.examples import ModelLosses
from riskrun.progress import log


@dataclass(frozen=True)
class DataWarning:
    """Evidence that the input was misread."""

    #: What was found, as a clause that can follow "because".
    finding: str
    #: A sentence or two, with the key that settles the question.
    advice: str
    #: Whether the affected models get no intervals and no verdicts.
    voids_intervals: bool = True

    def __str__(self) -> str:
        finding = self.finding  # which may start with a file's name, whose case must stay
        return f"{'T' + finding[1:] if finding.startswith('the ') else finding}. {self.advice}"


def log_warnings(warnings: Iterable[DataWarning | None]) -> str | None:
    """Log each distinct warning. Returns the finding of the first that withholds intervals."""
    distinct = [warning for warning in dict.fromkeys(warnings) if warning is not None]
    for warning in distinct:
        log.warning("%s", warning)
    return next((warning.finding for warning in distinct if warning.voids_intervals), None)


def apply_warnings(warnings: Iterable[DataWarning | None], models: Iterable[ModelLosses]) -> None:
    """Log the warnings, and mark the ``models`` as uncertified if one withholds the intervals."""
    reason = log_warnings(warnings)
    for model in models:
        model.uncertified_reason = model.uncertified_reason or reason
