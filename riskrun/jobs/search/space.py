"""The ranges that are searched, and configurations with values from them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from riskrun.keys.search import full_key
from riskrun.runs.configuration import merged

Values = dict[str, float]
#: A value is rounded to about this share of its range, so that it can be read and typed.
RESOLUTION = 1e-3


class Interval(NamedTuple):
    """Hydra's ``interval(low, high)``. Both ends belong to it."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    @property
    def _ends(self) -> tuple[float, float]:
        """On the scale that is searched evenly. A whole number stands for all that round to it."""
        margin = 0.5 if self.integer else 0
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def unrounded(self, position: float) -> float:
        start, end = self._ends
        value = start + position * (end - start)
        return math.exp(value) if self.log else value

    def at(self, position: float) -> float:
        """The value at this share of the way from ``low`` to ``high``."""
        (start, end), value = self._ends, self.unrounded(position)
        step = RESOLUTION * (end - start) * (value if self.log else 1)
        value = round(value) if self.integer else round(value, -math.floor(math.log10(step)))
        return min(max(value, self.low), self.high)

    def position(self, value: float) -> float:
        start, end = self._ends
        return ((math.log(value) if self.log else value) - start) / (end - start)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


Space = dict[str, Interval]


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    changed = dict(config)
    for key, value in values.items():
        nested: Any = value
        for name in reversed(full_key(key).split(".")):
            nested = {name: nested}
        changed = merged(changed, nested)
    return changed


def shown(values: Mapping[str, float]) -> str:
    return ", ".join(f"{key}={value:.10g}" for key, value in values.items())
