"""Splitting a large table's inputs without holding them twice."""

from dataclasses import replace

import numpy as np

from riskrun.data.inputs import TensorInputs

#: From this many numbers on, a second copy of the inputs would decide a load's peak memory.
LARGE = 50_000_000
_ROWS_AT_ONCE = 50_000


def take_in_place(inputs: TensorInputs, rows: dict[str, np.ndarray]) -> dict[str, TensorInputs]:
    """Each split's inputs. The training rows, which must rise, move up and overwrite ``inputs``."""
    taken = {name: inputs.take(chosen) for name, chosen in rows.items() if name != "train"}
    train, values = rows["train"], inputs.values
    for start in range(0, len(train), _ROWS_AT_ONCE):
        part = train[start : start + _ROWS_AT_ONCE]
        values[start : start + len(part)] = values[part]
    return taken | {"train": replace(inputs, values=values[: len(train)])}
