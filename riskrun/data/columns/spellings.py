"""Categories: which spellings are the same one, and finding a new cell's among the known."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from riskrun.data.columns.cells import text_array
from riskrun.data.columns.coded import Coded
from riskrun.data.columns.numbers import BOOLEANS
from riskrun.data.rules import CURRENT, Rules
from riskrun.risks.base import shortest

#: Format 1, which has no word for it, matches loosely and takes 2.10 for 2.1.
Matching = Literal["loose", "exact"] | None

#: What editors and keyboards put for ', ", - and a full stop, and marks that cannot be seen.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’ʼ", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‐‒–—−", "-")
    | {"。": "."}
    | dict.fromkeys("\u00ad\u061c\u200e\u200f\u202a\u202b\u202c\u2060\ufe0e\ufe0f", "")
)
_WHOLE = re.compile(r"([-+]?\d{1,99})(\.0*)?")


def is_padded(cell: str) -> bool:
    """Whether it starts as a code such as 007 does."""
    return cell[:1] == "0" and cell[1:2].isdigit()


def label_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers as labels, so that 1 and 1.0 are the same one. NaN gives the empty string."""
    if values.dtype.kind in "iub":
        return text_array([str(x) for x in values.tolist()])
    if values.dtype != np.float64:  # the digits that were stored, not those of a wider float
        values = values.astype(str).astype(np.float64)
    return text_array(["" if x != x else shortest(x) for x in values.tolist()])


def _folded(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def spelling(label: str, rules: Rules = CURRENT) -> str:
    """A label without what does not count: case, spacing, a final full stop, and typography.

    >>> spelling("ＭＥＮ’Ｓ  Wear.")
    "men's wear"
    """
    folded = _folded(label)
    if rules.since_3 and not folded.isascii():
        folded = _folded(folded.translate(_TYPOGRAPHY))
    return folded.rstrip(". ") or label


def usual_spellings(labels: Coded, rules: Rules) -> dict[str, str]:
    """For each label that has a more frequent spelling, that spelling."""
    counts = labels.counter()
    usual: dict[str, str] = {}
    found = {
        label: usual.setdefault(spelling(label, rules), label) for label, _ in counts.most_common()
    }
    return {label: other for label, other in found.items() if label != other}


def _float(label: str) -> str | None:
    try:
        return repr(float(label))
    except ValueError:
        return None


class Matcher:
    """Finds labels among the ``known`` ones: as they are, or else by what they have in common."""

    def __init__(self, known: Sequence[str], matching: Matching) -> None:
        self.exact, self.matching = {label: k for k, label in enumerate(known)}, matching
        self._by_key: dict[Rules, dict[str | None, int]] = {}

    def _index(self, key: Callable[[str], str | None]) -> dict[str | None, int]:
        """A key that several known labels share finds none of them."""
        index: dict[str | None, int] = {}
        for found, k in zip(map(key, self.exact), self.exact.values(), strict=True):
            index[found] = -1 if found in index and self.matching else k
        return index

    @cached_property
    def _by_value(self) -> dict[str | None, int]:
        return self._index(_float)

    def _key(self, label: str, rules: Rules) -> str:
        if self.matching is None:
            return _float(label) or _folded(label).rstrip(".")
        if rules.since_3 and self.matching == "loose":
            label = unicodedata.normalize("NFKC", label)
        if whole := _WHOLE.fullmatch(label):
            return str(int(whole[1]))
        if label.lower() in BOOLEANS:
            return str(int(BOOLEANS[label.lower()]))
        label = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", label)
        return label if self.matching == "exact" else spelling(label, rules)

    def find(self, label: str, rules: Rules, was_number: bool = False) -> int:
        """The known label's position, or −1. One that ``was_number`` has lost its own digits."""
        if label in self.exact:
            return self.exact[label]
        if rules not in self._by_key:
            self._by_key[rules] = self._index(lambda known: self._key(known, rules))
        found = self._by_key[rules].get(self._key(label, rules), -1)
        if found < 0 and was_number and label:
            return self._by_value.get(_float(label), -1)
        return found
