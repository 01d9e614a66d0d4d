"""The range of each number in training, and a warning of new rows that lie far outside it."""

import numpy as np

from riskrun.data.columns.table import Table
from riskrun.data.encoding.encoder import Encoder
from riskrun.data.encoding.features import Numeric
from riskrun.errors import listing
from riskrun.progress import log

#: A value is far outside if it passes an end by more than this share of the range.
FAR = 0.5

#: The least and the greatest value, by column.
Ranges = dict[str, list[float]]


def training_ranges(table: Table, encoder: Encoder, rows: np.ndarray, earlier: Ranges) -> Ranges:
    """Of the numbers that vary in ``rows``, or did in the ``earlier`` training of the model."""
    ranges = {}
    for feature in encoder.features:
        if isinstance(feature, Numeric) and feature.std:
            own = table.numbers(table.find(feature.name, "the training table")).values[rows]
            ends = [end.reduce(own, initial=np.nan) for end in (np.fmin, np.fmax)]
            known = [*ends, *earlier.get(feature.name, [])]
            if known := [float(value) for value in known if not np.isnan(value)]:
                ranges[feature.name] = [min(known), max(known)]
    return ranges


def warn_of_far_values(table: Table, ranges: Ranges) -> None:
    examples, is_far = [], np.zeros(len(table), bool)
    for name, (least, most) in ranges.items():
        values = table.numbers(table.find(name, "the training table")).values
        margin = FAR * (most - least)
        if (outside := (values < least - margin) | (values > most + margin)).any():
            is_far |= outside
            value = values[outside.argmax()]
            examples.append(f"{name!r} is {value:g} where training had {least:g} to {most:g}")
    if examples:
        log.warning(
            "%s: %d row(s) lie far outside the training data, so their predictions may be far "
            "off: row %s. For example, %s.",
            table.path,
            is_far.sum(),
            listing(np.flatnonzero(is_far) + 1, 5),
            listing(examples, 3),
        )
