"""Columns of free text, which reach a model as they are."""

import unicodedata
from dataclasses import dataclass

import numpy as np

from riskrun.data.columns.table import Table

#: Cells with at least so many words, or characters outside ASCII, are prose and no ids.
PROSE_WORDS, PROSE_CHARACTERS = 3, 10
#: How many different cells are looked at.
_SAMPLE = 200


@dataclass
class Text:
    """It takes no place among the encoded numbers. ``NA`` is a text like any other."""

    name: str
    text: bool = True
    width = 0

    def read(self, table: Table) -> np.ndarray:
        """Each row's text, with one spelling for accents and for line ends."""
        written = table.column(table.find(self.name, "the training table")).text
        cells = (str(cell).replace("\r\n", "\n").strip() for cell in written.values)
        texts = [unicodedata.normalize("NFC", cell) for cell in cells]
        return np.array(texts, object)[written.codes]

    def write(self, table: Table, column: str, out: np.ndarray) -> None:
        pass


def _is_prose(cell: str) -> bool:
    has_words = sum(any(map(str.isalpha, word)) for word in cell.split()) >= PROSE_WORDS
    return has_words or sum(c.isalpha() and not c.isascii() for c in cell) >= PROSE_CHARACTERS


def is_free_text(table: Table, name: str) -> bool:
    """Whether most of a column's cells are phrases that stand in no other row."""
    if table.kind(name) != "category":
        return False
    text = table.coded_text(name)
    filled = text.lengths > 0
    if filled.sum() < max(text.counts()[filled].sum() / 2, 10):
        return False
    sample = text.values[filled][:: 1 + filled.sum() // _SAMPLE]
    return sum(map(_is_prose, sample)) > len(sample) / 2
