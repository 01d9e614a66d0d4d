"""What the reader decided about a file: its format, delimiter, header and missing values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from riskrun.data.keys import ReadKeys

#: The usual spellings of a missing value, in lower case. A cell that holds one is called a gap.
GAPS = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "\\n"})
#: The spellings of a missing value in a numeric column. In a text column, the extra ones may be
#: categories.
NUMERIC_GAPS = GAPS | {"none", "-", "--", "–", "—", ".", "missing", "nil"}

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "bars"}
_SPACING = re.compile(r"[\s_-]+")


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def tidy_name(name: object) -> str:
    """A column's name as text, with single spaces."""
    return " ".join(str(name).split())


def name_key(name: str) -> str:
    """The form in which column names are compared: neither case nor spacing counts."""
    return _SPACING.sub(" ", name).strip().casefold()


@dataclass
class Dialect:
    """The reader fills in its decisions as it makes them. The user's ``keys`` override them."""

    keys: ReadKeys = field(default_factory=ReadKeys)
    #: The :func:`name_key` of each column that the user named. These resolve ambiguities, such as
    #: which sheet to read.
    asked: frozenset[str] = frozenset()
    #: Phrases for the log: the compression, format, sheet and encoding, as far as they apply.
    notes: list[str] = field(default_factory=list)
    delimiter: str = ","
    #: Whether the first cell is in quotes, as R writes it.
    quoted: bool = False
    has_header: bool = True
    #: The header's line, unless the format stores the column names apart from the rows.
    header_line: int | None = None
    #: The decimal mark to assume if the file is ambiguous: that of the training table.
    usual_mark: str | None = None
    #: The cut points of each group column, by its :func:`name_key`. None if it was not binned.
    cuts: dict[str, list[float] | None] = field(default_factory=dict)

    def key(self, name: str) -> str:
        """A key as the user of this command types it: ``skip`` or ``dataset.skip``."""
        return self.keys.prefix + name

    @cached_property
    def gaps(self) -> frozenset[str]:
        """This file's spellings of a missing value, in lower case."""
        missing = self.keys.missing
        return GAPS if missing is None else frozenset({"", *(x.strip().lower() for x in missing)})

    @property
    def numeric_gaps(self) -> frozenset[str]:
        """This file's spellings of a missing value in a numeric column."""
        return NUMERIC_GAPS if self.keys.missing is None else self.gaps

    def asks_for_any(self, names: Iterable[str]) -> bool:
        """Whether the user named a column by one of these names."""
        return not self.asked.isdisjoint(map(name_key, names))

    def note_delimiter(self) -> None:
        self.notes.append(_DELIMITERS.get(self.delimiter, f"delimiter {self.delimiter!r}"))

    def describe(self) -> str:
        """The decisions as a phrase, such as ``gzip, semicolons, header on line 2``."""
        if not self.has_header:
            return ", ".join([*self.notes, f"no header unless {self.key('header')}=true"])
        header = [] if self.header_line is None else [f"header on line {self.header_line}"]
        return ", ".join([*self.notes, *header])
