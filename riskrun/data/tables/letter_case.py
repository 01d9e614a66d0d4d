"""Whether upper and lower case tell a column's categories apart, as in the genotypes AA and Aa."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from riskrun.data.tables.cells import Factorized
from riskrun.errors import InputError, listing

if TYPE_CHECKING:
    from riskrun.data.tables.table import Table

#: A spelling in fewer rows than this is taken for a slip.
_LEAST_ROWS = 5
#: How many categories, other columns and rows are looked at.
_CATEGORIES, _COLUMNS, _ROWS = 20, 50, 5000
#: The chance of keeping apart a column's spellings although nothing depends on them.
_LEVEL = 1e-3
#: What stays the same word in lower case, in capitals, or with a capital first.
_WORD = re.compile(r"\W*([^\W\d]{3,}|no|ok|[yntfm]\b).*")


def meaningful_case(
    table: "Table", name: str, text: Factorized, merges: dict[str, str]
) -> set[str]:
    """The usual spellings, among the values of ``merges``, whose other spellings must stay apart.

    Those of an input stay apart if the target depends on them, and those of any other column if
    some further column does. Wrong classes spoil every figure, so a doubtful target is refused.
    """
    by_case: defaultdict[str, list[str]] = defaultdict(list)
    for label, count in text.counter().most_common():
        if count >= _LEAST_ROWS:
            by_case[label.casefold()].append(label)
    twins = [labels for labels in by_case.values() if len(labels) > 1][:_CATEGORIES]
    if not twins:
        return set()
    target = table.match(getattr(table.dialect.keys, "target", None) or "")
    others = [x for x in table.columns if x != name] if target in (None, name) else [target]
    others = [x for x in others if x not in table.named_in("drop")][:_COLUMNS]
    level = _LEVEL / len(twins)
    apart = [x for x in twins if _p_value(table, text, x, others) < level]
    if name == target:
        words = [labels for labels in twins if all(map(_is_word, labels))]
        if len(words) == len(twins) > 1:  # two styles, as in Yes and No beside yes and no
            return set()
        if doubtful := [x for x in twins if (x in words) == (x in apart)]:
            raise InputError(
                f"{table.path}: {listing(map(repr, doubtful[0]))} in column {name!r} could be one "
                f"class or several. If they are one, write them alike. "
                f"'{table.dialect.key('categorical')}=[{name}]' keeps them apart."
            )
    return {merges.get(labels[0], labels[0]) for labels in apart}


def _is_word(label: str) -> bool:
    is_plain = all(x in (x.lower(), x.upper(), x.capitalize()) for x in re.split(r"[\W_]", label))
    return is_plain and bool(_WORD.fullmatch(label.lower()))


def _p_value(table: "Table", text: Factorized, labels: list[str], others: list[str]) -> float:
    """For the claim that no other column differs between the rows with these ``labels``."""
    from scipy import stats

    rows = np.flatnonzero(np.isin(text.values, labels)[text.codes])
    rows = rows[:: 1 + len(rows) // _ROWS]
    spelling, found = text.codes[rows], [1.0]
    for other in others:
        numbers = table.numbers(other)
        if numbers.mostly_numeric:
            columns = [np.nan_to_num(numbers.values[rows], nan=-np.inf)]
        else:
            codes = table.column(other).text.take(rows).map(str.casefold).codes
            counts = np.bincount(codes)
            columns = [codes == k for k in np.argsort(-counts)[:10] if counts[k] >= _LEAST_ROWS]
        for column in columns:
            samples = [column[spelling == k].astype(float) for k in np.unique(spelling)]
            if len(samples) > 1 and (column != column[0]).any():
                found.append(stats.kruskal(*samples).pvalue * len(columns))
    return min(found) * max(len(others), 1)
