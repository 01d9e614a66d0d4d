"""What was decided about a file, apart from the code that applies it."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from riskrun.data.columns.numbers import GAPS, NUMERIC_GAPS
from riskrun.data.rules import CURRENT, Rules
from riskrun.keys.data import ReadKeys

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "bars"}
_SPACING = re.compile(r"[\s_-]+")


def name_key(name: str) -> str:
    """What a column's name is matched by: neither case nor spacing counts."""
    return _SPACING.sub(" ", name).strip().casefold()


@dataclass
class Dialect:
    """``keys`` overrule the decisions, which the reader fills in as it makes them.

    ``asked`` holds the columns that the user named, as :func:`name_key` spells them. They settle
    what the file leaves open, such as the sheet.
    """

    keys: ReadKeys = field(default_factory=ReadKeys)
    rules: Rules = CURRENT
    asked: frozenset[str] = frozenset()
    #: The packing, the format, the sheet and the encoding, as far as they apply.
    form: list[str] = field(default_factory=list)
    delimiter: str = ","
    #: Whether the first cell is in quotes, as R writes it.
    quoted: bool = False
    has_header: bool = True
    #: Where the header is, in a format that does not name its columns itself.
    header_line: int | None = None
    #: The decimal mark to assume where the file itself leaves it open.
    usual_mark: str | None = None
    #: Where each group column was cut into ranges, by its :func:`name_key`. None if it was not.
    cuts: dict[str, list[float] | None] = field(default_factory=dict)

    def key(self, name: str) -> str:
        """A key as the user of this command types it."""
        return self.keys.prefix + name

    @cached_property
    def gaps(self) -> frozenset[str]:
        """The spellings of a missing value, in lower case."""
        missing = self.keys.missing
        return GAPS if missing is None else frozenset({"", *(x.strip().lower() for x in missing)})

    @property
    def numeric_gaps(self) -> frozenset[str]:
        return NUMERIC_GAPS if self.keys.missing is None else self.gaps

    def note_delimiter(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.form.append(_DELIMITERS.get(delimiter, f"delimiter {delimiter!r}"))

    def describe(self) -> str:
        if not self.has_header:
            return ", ".join([*self.form, f"no header unless {self.key('header')}=true"])
        header = [] if self.header_line is None else [f"header on line {self.header_line}"]
        return ", ".join([*self.form, *header])
