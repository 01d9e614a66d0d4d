"""Telling a column that only names the rows from one that describes them."""

import re

import numpy as np

from riskrun.data.rules import Rules

_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid)|unnamed: ?[\d.]+|#|no\.?|nr\.?|row( ?(number|no|names?))?"
)
_POSITION = re.compile(
    r"(row|line|record|sample|example|item|doc|image|img|data|orig(inal)?|level|__index)[ _.-]index"
)
#: Words that happen to end in "id".
_NO_ID = re.compile(
    r".*(paid|acid|valid|grid|liquid|fluid|solid|humid|lipid|hybrid|rapid|covid|oid|mid)"
    r"|(.*[ _.-])?(bid|aid|said|kid|lid|rigid|vivid|gravid)"
)
#: What may rise by one from row to row, and still be a measurement.
_MEASURE = re.compile(r"(.*[ _.-])?(years?|yr|jahr|age|temp(erature)?)([ _.-].*)?")


def has_id_name(name: str, rules: Rules) -> bool:
    lower = name.lower()
    if rules.weighs_ids and re.fullmatch(r".+[ _.-]index", lower):
        return bool(_POSITION.fullmatch(lower))
    return bool(_ID_NAME.fullmatch(lower) or re.search(r"[a-z](Id|ID)$", name))


def is_text_id(name: str, cells: list[str], rules: Rules) -> bool:
    return len(set(cells)) > 0.9 * len(cells) and (len(cells) >= 20 or has_id_name(name, rules))


def counts_from_start(values: np.ndarray) -> bool:
    return bool(len(values) >= 5 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_counter(name: str, values: np.ndarray) -> bool:
    """Whether the values step by one, up or down and from any start, but for a few removed rows."""
    if len(values) < 10 or _MEASURE.fullmatch(name.lower()):
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool((steps >= 1).all() and (steps == 1).mean() >= 0.9)


def is_number_id(name: str, values: np.ndarray, cells: np.ndarray | None, rules: Rules) -> bool:
    """``cells`` tell apart whole numbers that are too long for floats."""
    if not (values == values.round()).all():
        return False
    if counts_from_start(values) or (rules.weighs_ids and is_counter(name, values)):
        return True
    named, lower = has_id_name(name, rules), name.lower()
    ends_so = lower.endswith("id") and not (rules.weighs_ids and _NO_ID.fullmatch(lower))
    if not (named or ends_so):
        return False
    distinct = len(set((values if cells is None else cells).tolist())) / len(values)
    return distinct > 0.5 if named else distinct == 1
