"""What was read, held against its sources before any verdict.

A check is a plain function of what a reader has decided. It passes by returning None. Where the
reading cannot be right, it raises ``InputError``. Where the input only speaks against the reading,
it returns a :class:`DataWarning`, and :func:`heed` then warns and withholds the intervals.
Either way,
the message names the key that settles the matter.
"""

from riskrun.evaluation.checks.doubts import DataWarning, heed, warn_of
from riskrun.evaluation.checks.pairing import (
    Rows,
    better_id,
    same_examples,
    same_indexes,
    same_order,
    same_table,
)

__all__ = [
    "DataWarning",
    "Rows",
    "better_id",
    "heed",
    "same_examples",
    "same_indexes",
    "same_order",
    "same_table",
    "warn_of",
]
