"""Categories: which spellings are the same one, and finding a new cell's among the known."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from riskrun.data.columns.cells import text_array
from riskrun.data.columns.numbers import BOOLEANS
from riskrun.risks.base import shortest

#: Format 1, which has no word for it, matches loosely and takes 2.10 for 2.1.
Matching = Literal["loose", "exact"] | None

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


def spelling(label: str) -> str:
    """A label without what does not count: case, spacing and a final full stop."""
    return _folded(label).rstrip(". ") or label


def usual_spellings(labels: np.ndarray) -> dict[str, str]:
    """For each label that has a more frequent spelling, that spelling."""
    usual: dict[str, str] = {}
    counts = Counter(labels.tolist()).most_common()
    found = {label: usual.setdefault(spelling(label), label) for label, _ in counts}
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
        self._loose: dict[str, int] = {}
        self._by_value: dict[str | None, int] = {}
        for label, k in self.exact.items():
            for index, key in ((self._loose, self._key(label)), (self._by_value, _float(label))):
                index[key] = -1 if key in index and matching else k  # type: ignore[index]

    def _key(self, label: str) -> str:
        if self.matching is None:
            return _float(label) or _folded(label).rstrip(".")
        if whole := _WHOLE.fullmatch(label):
            return str(int(whole[1]))
        if label.lower() in BOOLEANS:
            return str(int(BOOLEANS[label.lower()]))
        label = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", label)
        return label if self.matching == "exact" else spelling(label)

    def find(self, label: str, was_number: bool = False) -> int:
        """The known label's position, or −1. One that ``was_number`` has lost its own digits."""
        found = self.exact.get(label, self._loose.get(self._key(label), -1))
        if found < 0 and was_number and label:
            return self._by_value.get(_float(label), -1)
        return found
