"""What a table shows of how its rows must be split: a column of splits, a repeated id, or time.

:func:`infer_keys` gives the keys ``split``, ``cluster`` and ``time`` that the user would have set.
A run saves them, and from then on they count as the user's own.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.keys import ColumnKeys, TableKeys
from riskrun.data.tables.cells import TextColumn
from riskrun.data.tables.roles import ORDER, SPLIT_CELLS, is_order, split_numbers
from riskrun.data.tables.table import Table
from riskrun.errors import InputError
from riskrun.progress import log

_REASONS = {
    "split": "Column {!r} names each row's split",
    "cluster": "Column {!r} is an id that repeats, so its rows stay in one split",
    "time": "The rows stand in the order of {!r}, so the latest are held out, and get no "
    "certificate",
}
#: The keys that give a column a use, so that it is neither an id nor the split.
_NAME_INPUTS = ("keep", "categorical", "numeric", "text", "group")


def infer_keys(
    table: Table,
    keys: ColumnKeys,
    taken: Collection[str] = (),
    earlier: Mapping[str, str] | None = None,
    is_split: bool = False,
) -> dict[str, Any]:
    """The keys that the table calls for and ``keys`` leave open.

    The columns ``taken`` have another use. ``earlier`` has what was inferred for a trained model,
    which holds if this table has those columns. ``is_split`` says that folders give the splits.
    """
    if not keys.infer:
        return {}
    found = {k: x for k, x in (earlier or {}).items() if x == ORDER or table.match(x)}
    roles = {table.match(x) for x in (keys.target, keys.weight, keys.split, keys.cluster) if x}
    columns = [name for name in table.columns if name not in {*roles, *table.unusable}]
    named = [x for key in _NAME_INPUTS for x in np.atleast_1d(getattr(keys, key, "")) if x]
    inputs = {*taken, *(table.match(str(name)) for name in named)}
    free = [name for name in columns if name not in inputs]
    dates = columns if isinstance(keys, TableKeys) else []

    if keys.split is not None or is_split:
        found.pop("split", None)
    elif "split" not in found:
        dropped = table.named_in("drop")
        marks = (name for name in free if name not in dropped and _names_splits(table, name))
        if column := next(marks, None):
            found["split"] = column
    has_time = bool(getattr(keys, "time", None))
    if has_time or keys.cluster is not None:
        found = {role: name for role, name in found.items() if role == "split"}
    if not (has_time or found.keys() & {"cluster", "time"}):
        found |= _dependence(table, keys.cluster, free, dates)

    for role, name in found.items():
        reason = _REASONS[role].format("time" if name == ORDER else name)
        others = "If the rows are independent, set" if role != "split" else "To ignore it, set"
        log.info("%s, as with dataset.%s=%s. %s dataset.infer=false.", reason, role, name, others)
    return found


def _words(name: str) -> str:
    """A name in lower case, with single spaces between its words."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _dependence(
    table: Table, stated: str | None, ids: list[str], dates: list[str]
) -> dict[str, str]:
    """``cluster`` among the columns ``ids`` unless it is ``stated``, and ``time`` among ``dates``.

    With both, a cluster that goes on into the test period loses its earlier rows. If most would be
    lost, the order of the file decides: it lists either each cluster in turn, or each time.
    """
    cluster = table.find(stated, "dataset.cluster") if stated else repeated_id(table, ids)
    found = {"cluster": cluster} if cluster and not stated else {}
    if (ordered := _order_in_time(table, dates)) is None:
        return found
    time, times = ordered
    if cluster is None:
        return {"time": time}
    codes, is_late = _codes(table, cluster), times >= np.nanquantile(times, 0.8)
    if not is_late.all() and np.isin(codes[~is_late], codes[is_late & (codes >= 0)]).mean() < 0.5:
        return found | {"time": time}
    if stated or ((np.diff(codes) != 0).mean() < 0.5 and abs(_trend(times)) < _LEAST_TREND):
        return found
    log.info(
        "The ids in column %r recur over time, so the held-out rows are later rows of known ones. "
        "To judge new ones, set dataset.cluster=%s.",
        cluster,
        cluster,
    )
    return {"time": time}


# A column of splits

_SPLIT_NAME = re.compile(r"(.* )?(split|partition|subset|set|fold)|usage|train( or)? test")
_SPLIT_FLAG = re.compile(r"(is|in) (train|training|test)( set| img| image)?")


def _names_splits(table: Table, name: str) -> bool:
    """Whether a column has only the words for splits, or else some of them and a name to match."""
    words = _words(name)
    is_named, is_flag = bool(_SPLIT_NAME.fullmatch(words)), bool(_SPLIT_FLAG.fullmatch(words))
    first = str(table.column(name).head(1)[0]).lower()
    if not (is_named or is_flag or (first.isalpha() and first in SPLIT_CELLS)):
        return False
    labels = table.coded_text(name).values
    if not 1 < len(labels) <= 10:
        return False
    numbers = {*split_numbers(table, name).tolist()}
    if not table.numbers(name).mostly_numeric:
        return 0 in numbers and (is_named or (-1 not in numbers and len(numbers) > 1))
    if words in ("split", "partition") and numbers == {0, 1, 2}:
        return True
    if len(labels) == 2 and (is_flag or (words == "split" and 0 in numbers)):
        raise InputError(
            f"{table.path}: column {name!r} seems to mark the held-out rows. Write train and test "
            "in it, or set dataset.infer=false if it is an ordinary column."
        )
    return False


# A repeated id

#: Those who are measured again and again.
_WHO = (
    "patient|subject|subj|participant|respondent|person|individual|donor|user|customer|cust|client"
    "|member|student|employee|worker|speaker|author|player|driver|session|e ?mail|mrn"
)
#: The same if an id follows the word. Alone, it may name a kind or a size.
_WHAT = "account|household|family|animal|device|machine"
_ID, _NUMBER = "id|uuid|guid", "no|nr|nbr|num|number|code|key|ref|hash|idx|index|#"
_WHO_ID = re.compile(rf"(.* )?({_WHO}|{_WHAT}) ?({_ID})")
_WHO_NAMED = re.compile(rf"({_WHO}) ?(name|address)?|(.* )?({_WHO}|{_WHAT}) ?({_NUMBER})")
_ANY_ID = re.compile(rf"(.* )?({_ID})|(p|u|q|hh|case|usubj|order|group|site)id")
#: What many unrelated rows have in common, even where a database gives it an id.
_CATEGORY = re.compile(
    r"(.* )?((sub)?category|cat|type|kind|class|label|status|level|grade|size|colou?r|brand|genre"
    r"|language|currency|method|channel|source|plan|job|title|role|occupation|industry|sector"
    r"|department|dept|diagnosis|country|state|province|region|county|district|city|town|area|zone"
    r"|zip|postcode|postal|year|month|week|day|date|time|hour)( .*)?"
)
#: Values that are ids under any name: e-mail addresses, UUIDs and hashes, and such as P-0042.
_ID_VALUE = re.compile(r"\S+@\S+\.\w+|(?=.*[a-f])[\da-f-]{16,}|([a-z]{1,4})[-_]?\d{3,}", re.I)


def _codes(table: Table, name: str) -> np.ndarray:
    """Each row's value as a number from 0, or −1 for a gap."""
    numbers = table.numbers(name)
    if not numbers.words.any() and np.abs(numbers.known).max(initial=0) < 2**53:
        return pd.factorize(numbers.values)[0]
    text = table.coded_text(name)
    return np.where(text.lengths[text.codes] > 0, text.codes, -1)


def _fewest_ids(table: Table, name: str) -> int | None:
    """How many values a column needs to be an id and not a category. None if it cannot be one."""
    words, head = _words(name), [str(cell) for cell in table.column(name).head(20) if cell]
    if _WHO_ID.fullmatch(words):
        return 5
    if _WHO_NAMED.fullmatch(words):
        if all(any(map(str.isdigit, cell)) for cell in head):
            return 10
        return None if words == "subject" else 30  # such as maths and history
    if re.fullmatch(_WHAT, words) and all(re.fullmatch(r"\S*\d\S*", cell) for cell in head):
        return 30
    if _ANY_ID.fullmatch(words):
        return None if _CATEGORY.fullmatch(" ".join(words.split()[-2:])) else 20
    forms = {(match := _ID_VALUE.fullmatch(cell)) and (match[1] or "") for cell in head}
    is_category = _CATEGORY.fullmatch(words) or words.endswith("code")
    return 30 if len(forms) == 1 and None not in forms and not is_category else None


def repeated_id(table: Table, columns: Collection[str]) -> str | None:
    """The one of ``columns`` that says whose each row is, if over √n of the n rows repeat an id.

    Of several, a person or the like comes first, and then the finest. But if each of its values
    lies within one of another person's, as a session does in a user's, that one is taken.
    """
    found = []
    for name in columns:
        with suppress(InputError):  # a column that cannot be read is reported if it is used
            if (fewest := _fewest_ids(table, name)) is None or table.is_date(name):
                continue
            if _are_distinct(table, name):
                continue
            codes = _codes(table, name)
            count, filled = np.count_nonzero(np.bincount(codes[codes >= 0])), (codes >= 0).sum()
            is_whole = not (table.numbers(name).known % 1).any()
            if count >= fewest and filled - count > np.sqrt(len(table)) and is_whole:
                is_who = any(form.fullmatch(_words(name)) for form in (_WHO_ID, _WHO_NAMED))
                found.append((is_who, count, name, codes))
    if not found:
        return None
    (_, count, chosen, codes), *others = sorted(found, key=lambda x: x[:2], reverse=True)
    for is_who, own_count, name, own in others:
        pairs = len(pd.unique((codes.astype(np.int64) * (len(table) + 1) + own)[codes >= 0]))
        if is_who and pairs == count > own_count:
            count, chosen, codes = own_count, name, own
    return chosen


def _are_distinct(table: Table, name: str) -> bool:
    """A quick test for text, which spares parsing a long column of distinct ids as numbers."""
    column = table.column(name)
    return isinstance(column, TextColumn) and len(column.text.values) == len(column)


# An order in time

#: Numbers under these names are times.
_TIME_NAME = re.compile(r"year|yr|month|week|day|date|time|time ?stamp|period")
#: The rank correlation with the row number from which rows are in order, but for some late ones.
_LEAST_TREND = 0.95
#: The share of a date's changes that may go back, as at the start of each shop's own series.
_MOST_RESTARTS = 0.02
#: The fewest rows away from the median time that show an order.
_FEWEST_ROWS = 10
#: Fewer different times than this cannot give splits of the sizes that were asked for.
_FEWEST_TIMES = 10


def _trend(times: np.ndarray) -> float:
    """The rank correlation of times with their positions."""
    ranks = pd.Series(times[:: len(times) // 2000 + 1]).dropna().rank().to_numpy()
    return float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) if np.ptp(ranks) else 0.0


def _order_in_time(table: Table, columns: list[str]) -> tuple[str, np.ndarray] | None:
    """The value of ``time`` for rows that are in the order of a column, and each row's time."""
    found = []
    for name in columns:
        with suppress(InputError):
            if is_date := table.is_date(name):
                times = table.dates(name).dates.utc
            elif _TIME_NAME.fullmatch(_words(name)):
                times = table.numbers(name).values
            else:
                continue
            known = times[~np.isnan(times)]
            if len(known) <= len(times) / 2:
                continue
            steps = np.diff(known)
            back, on = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
            is_in_order = back <= is_date * _MOST_RESTARTS * on or abs(_trend(known)) > _LEAST_TREND
            if is_in_order and np.count_nonzero(known != np.median(known)) >= _FEWEST_ROWS:
                is_rough = on < _FEWEST_TIMES or len(known) < len(times)
                by_order = is_rough and known[0] < known[-1] and is_order(table, ORDER)
                found.append((back / on, not is_date, -on, ORDER if by_order else name, times))
    if not found:
        return None
    *_, name, times = min(found, key=lambda x: x[:3])
    return name, np.arange(len(table), dtype=float) if name == ORDER else times
