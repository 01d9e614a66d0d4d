"""Cutting a column of amounts into ranges, at round numbers."""

import math
import re
from itertools import pairwise

import numpy as np

from riskrun.data.columns.table import Table
from riskrun.data.dialect import name_key
from riskrun.errors import InputError
from riskrun.keys.data import Cuts
from riskrun.progress import log

RANGES = 5
#: A column with no more values than this has a group for each.
FEW_VALUES = 20
#: Whole numbers under other names may as well number classes, sites or subjects.
_AMOUNT = re.compile(
    r"(.* )?(age|years?|yr|income|salary|price|cost|amount|hours?|days|duration|length|len|tokens"
    r"|words|count|size|area|height|weight|distance|score)( (?!id|code|no|number).*)?"
)


def roundest(low: float, high: float) -> float:
    """The number above ``low``, and at most ``high``, that has the fewest digits.

    >>> roundest(43, 47), roundest(0.1234, 0.131), roundest(-3, 8), roundest(1180, 1290)
    (45.0, 0.13, 0.0, 1200.0)
    """
    if low < 0 <= high:
        return 0.0
    first = math.ceil(math.log10(max(abs(low), abs(high))))
    for power in range(first, max(first - 17, -300), -1):
        for step in (10.0**power, 10.0**power / 2):
            found = float(f"{round((low + high) / 2 / step) * step:.15g}")
            for candidate in (found, float(f"{found + step:.15g}")):
                if low < candidate <= high:
                    return candidate
    return float(high)


def round_quantiles(ranked: np.ndarray, parts: int, slack: float) -> list[float]:
    """Round numbers near those that cut sorted values into equal ``parts``.

    Each lies within the share ``slack`` of a part from its quantile, and is above the least value.
    """
    found, last = [], len(ranked) - 1
    for part in range(1, parts):
        low, high = (float(ranked[round((part + s) / parts * last)]) for s in (-slack, slack))
        found.append(roundest(low, high) if low < high else high)
    return sorted({cut for cut in found if cut > ranked[0]})


def as_text(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def _is_amount(table: Table, name: str, values: np.ndarray, most: int) -> bool:
    """Releases had a group for each of up to ``most`` values, and their runs keep those."""
    if len(values) > most:
        return True
    if len(values) <= FEW_VALUES or not table.dialect.rules.since_3:
        return False
    return bool((values % 1).any() or _AMOUNT.fullmatch(name_key(name)))


def _choose(table: Table, name: str, key: str, cuts: Cuts, most: int) -> list[float] | None:
    if cuts is False or table.is_exact(name) or table.kind(name) != "number":
        return None
    numbers = table.numbers(name).values
    ranked = np.sort(numbers[~np.isnan(numbers)])
    values = np.unique(ranked)
    if isinstance(cuts, list):  # among several group columns, a 0/1 flag keeps its values
        return sorted(set(cuts)) if len(values) > 2 else None
    if not (len(values) > RANGES if cuts is True else _is_amount(table, name, values, most)):
        return None
    edges = round_quantiles(ranked, RANGES, 0.1) or [roundest(values[0], values[1])]
    told = "Column %r is cut into ranges, as by '%s=[%s]'. %s=false keeps each value apart."
    log.info(told, name, key, ",".join(map(as_text, edges)), key)
    return edges


def as_ranges(table: Table, name: str, key: str, cuts: Cuts, most: int) -> np.ndarray | None:
    """Each row's range, as in ``30 <= age < 45``, if the column is to be cut. A gap is empty.

    ``key`` is what the user types for ``cuts``. The table's dialect keeps the decision, so that
    further tables can be cut alike.
    """
    if cuts == []:
        raise InputError(f"{key} needs at least one number.")
    decided = table.dialect.cuts
    if isinstance(cuts, list) or cuts is False or name_key(name) not in decided:
        decided[name_key(name)] = _choose(table, name, key, cuts, most)
    if (edges := decided[name_key(name)]) is None:
        return None
    values, texts = table.strict_numbers(name), [*map(as_text, edges)]
    between = [f"{low} <= {name} < {high}" for low, high in pairwise(texts)]
    labels = np.array([f"{name} < {texts[0]}", *between, f"{name} >= {texts[-1]}", ""], object)
    return labels[np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right"))]
