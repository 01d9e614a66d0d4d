"""Finding the table among a file's rows: its header, and what is not data."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from riskrun.data.columns.numbers import NUMERIC_GAPS, is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import check_size
from riskrun.data.reading.delimited import SAMPLE, Row
from riskrun.data.reading.footer import count_footer
from riskrun.data.reading.header import Verdict, judge, starts_with_decimals, type_of
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: The line that a database's client draws below the names.
_RULE = re.compile(r"[-+=:| ]*(---|===)[-+=:| ]*")


class Grid(NamedTuple):
    """A header, or None if the file has none, and rows of the same width."""

    header: list[str] | None
    rows: list[Row]


def _is_title(row: Row, below: Row, width: int, next_is_data: bool = False) -> bool:
    """Whether ``row`` stands above the table: it is much narrower, or a fuller header follows."""
    if width == 1:  # a phrase above a name; a damaged number must not pass for that name
        name = below.cells[0]
        is_name = re.fullmatch(r"[^\W\d][\w ./-]*", name) and not any(map(is_number, name.split()))
        is_name = is_name and name.lower() not in {*NUMERIC_GAPS, "inf", "infinity"}
        set_apart = " " in row.cells[0] or below.line > row.line + 1
        return set_apart and row.is_wordy and bool(is_name)
    has_index = len(row.cells) >= width and not row.cells[0] and row.filled == width - 1
    outdone = below.is_wordy and below.filled > row.filled
    # A title with a comma in it can be as wide as a narrow table.
    is_phrase = " " in "".join(row.cells) and " " not in "".join(below.cells)
    heads = (
        next_is_data
        and below.is_wordy
        and not any(map(is_gap, [below.cells[0] or "index", *below.cells[1:]]))
    )
    outdone = outdone or (heads and (is_phrase or below.line > row.line + 1))
    return not has_index and (row.filled <= width / 2 or outdone)


def _first_table_row(rows: list[Row], width: int) -> int:
    if width == 1:  # among words, nothing tells a title from a value
        numbers = (at for at, row in enumerate(rows[:10]) if is_number(row.cells[0]))
        header = next(numbers, 0) - 1
        titled = any(_is_title(row, rows[header], 1) for row in rows[: max(header, 0)])
        return header if titled else 0
    numeric = [any(map(is_number, row.cells)) for row in rows[2:SAMPLE]] + [False]
    triples = zip(rows, rows[1:SAMPLE], numeric, strict=False)
    titles = (_is_title(row, below, width, is_data) for row, below, is_data in triples)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _is_comment(row: Row, width: int, dialect: Dialect) -> bool:
    first = row.cells[0]
    if first.startswith("# ") and row.filled < max(width, 2):
        return not dialect.rules.weighs_rows or row.filled == 1 or len(row.cells) < width - 1
    if not (dialect.rules.weighs_rows and first.startswith("#")):
        return False
    return (dialect.delimiter == " " and first == "#") or len(row.cells) == 1 < width


def _names_in(row: Row, width: int) -> list[str] | None:
    """A name for each column. NumPy writes them as they were typed, whatever the delimiter."""
    cells = [cell for cell in [row.cells[0].lstrip("# "), *row.cells[1:]] if cell]
    text = " ".join(cells)
    splits = (re.split(r"\s*[,;\t]\s*", text), cells, text.split())
    return next((names for names in splits if len(names) == width and all(names)), None)


class _Layout:
    """Decides where the table is. ``width`` is the usual number of filled cells in a row."""

    def __init__(self, path: Path, rows: list[Row], dialect: Dialect) -> None:
        self.path, self.rows, self.dialect = path, rows, dialect
        self.weighs = dialect.rules.weighs_rows
        sample = rows[:SAMPLE]
        hashed = [row for row in sample if row.cells[0].startswith("#")]
        plain = [row for row in sample if not row.cells[0].startswith("#")] or sample
        full = [row for row in hashed if row.filled > 1 and len(row.cells) == len(plain[-1].cells)]
        #: Whether values start with #, as colours and tickets do.
        self.has_hashes = self.weighs and dialect.delimiter != " " and len(full) > 2
        if self.weighs and not self.has_hashes:
            sample = plain
        counts = Counter(row.filled for row in sample)
        self.width = max(counts, key=lambda filled: (counts[filled], filled))
        lengths = Counter(len(row.cells) for row in sample)
        #: The usual number of cells in a row, filled or not.
        self.length = lengths.most_common(1)[0][0] if self.weighs else self.width
        #: The header's cells as they stand in the file, by which its repeats are known.
        self.written: list[str] | None = None

    def _judge(self, at: int) -> Verdict:
        first = self.rows[at].cells
        if not self.weighs:
            return Verdict(not starts_with_decimals(first), True)
        below = [row.cells for row in self.rows[at + 1 : at + SAMPLE]]
        if self._lacks_row_name(first, below):
            return Verdict(True, True)
        return judge(first, below, self.dialect)

    def _lacks_row_name(self, first: list[str], below: list[list[str]]) -> bool:
        """Whether every row has a cell more than the first, which then cannot be one of them."""
        return bool(below) and all(len(row) == len(first) + 1 for row in below[:-3] or below)

    def _belongs(self, at: int) -> bool:
        """Whether a row that seemed a title is as long as the table's, and could be one of them."""
        row = self.rows[at]
        if len(row.cells) not in (self.length, self.length - 1) or self._is_comment(row):
            return False
        if row.filled > max(self.width / 2, 1) or self.length == 1:
            return True
        return len(row.cells) == self.length and not self._judge(at).is_sure_header

    def _is_comment(self, row: Row) -> bool:
        is_data = self.has_hashes and len(row.cells) == self.length
        return not is_data and _is_comment(row, self.length, self.dialect)

    def start(self) -> int:
        if self.dialect.keys.skip is not None:
            return 0
        if not self.weighs:
            return _first_table_row(self.rows, self.width)
        top = next((at for at, row in enumerate(self.rows) if not self._is_comment(row)), 0)
        start = top + _first_table_row(self.rows[top : top + SAMPLE + 2], self.width)
        if self.width == 1 and any(
            row.cells == self.rows[start].cells for row in self.rows[start + 1 : start + SAMPLE]
        ):
            return top  # what seemed the name below a title is one of the values
        while start > top and not self._judge(start).is_sure_header and self._belongs(start - 1):
            start -= 1
        return start

    def split(self) -> tuple[Row | None, list[Row]]:
        """The header, if there is one, and the rows below it."""
        start, rows, told = self.start(), self.rows, self.dialect.keys.header
        check_size(self.path, columns=len(rows[start].cells))
        verdict = self._judge(start) if told == "auto" else Verdict(told, True)
        first, body = rows[start], rows[start + verdict.is_header :]
        if self.weighs and told is not False and (found := self._names_above(start)):
            body, (start, names), verdict = rows[start:], found, Verdict(True, True)
            first = Row(rows[start].line, names)
        elif self.weighs and verdict.is_header and re.match(r"#\s+(?!of )", first.cells[0]):
            first = Row(first.line, [first.cells[0].lstrip("# "), *first.cells[1:]])
        self.written = rows[start].cells if verdict.is_header else None
        self._report(rows[:start], first, verdict)
        return first if verdict.is_header else None, body

    def _names_above(self, start: int) -> tuple[int, list[str]] | None:
        """The line above the table that has the names asked for, or else the last comment."""
        if not start or self._judge(start).is_sure_header:
            return None
        above = ((at, _names_in(self.rows[at], self.width)) for at in reversed(range(start)))
        fitting = [(at, names) for at, names in above if names]
        asked = [x for x in fitting if self.dialect.asked & set(map(name_key, x[1]))]
        last = [x for x in fitting if x[0] == start - 1 and self.rows[x[0]].cells[0][:1] == "#"]
        return next(iter(asked + last), None)

    def _report(self, above: list[Row], first: Row, verdict: Verdict) -> None:
        key = self.dialect.key
        if above:
            numeric = any(type_of(c, self.dialect) == "number" for row in above for c in row.cells)
            alike = not verdict.is_header and len(above[-1].cells) == self.length
            (log.warning if (numeric or alike) and self.weighs else log.info)(
                "%s: the table starts on line %d. %s=N says how many lines stand above it.",
                *(self.path, first.line, key("skip")),
            )
        if verdict.has_values or not verdict.sure:
            log.warning(
                "%s: line %d (%s) could be a header of names or a row of data. It is read as %s; "
                "%s=%s overrules this.",
                *(self.path, first.line, listing(first.cells, 4)[:60]),
                "the header" if verdict.is_header else "data",
                *(key("header"), "false" if verdict.is_header else "true"),
            )

    def data(self, rows: list[Row]) -> list[Row]:
        """Without comments, repeats of the header, and a closing total or note."""
        repeats = [row.line for row in rows if row.cells == self.written]
        if repeats and self.weighs and not self._has_word(self.written or [], rows):
            repeats = []
        comments = [row.line for row in rows if row.cells[0][:1] == "#" and self._is_comment(row)]
        ends = rows[:1] + rows[-1:] if self.weighs and self.width > 1 else []
        rules = [row.line for row in ends if _RULE.fullmatch(" ".join(row.cells))]
        dropped = {*repeats, *comments, *rules}
        rest = [row for row in rows if row.line not in dropped] if self.weighs else rows
        closing = count_footer(self.path, rest, self.width, self.dialect)
        dropped.update(row.line for row in rest[max(len(rest) - closing, 0) :])
        if not dropped:
            return rows
        guessed = closing and self.dialect.keys.footer is None
        log.warning(
            "%s: left out line %s, as not data.%s%s",
            *(self.path, listing(sorted(dropped), 5)),
            f" {self.dialect.key('footer')}=0 keeps the closing rows." if guessed else "",
            f" {self.dialect.key('header')}=false keeps rows like the first." if repeats else "",
        )
        return [row for row in rows if row.line not in dropped]

    def _has_word(self, names: list[str], rows: list[Row]) -> bool:
        """Whether a row like the header could not be data."""
        if all(type_of(cell, self.dialect) != "word" for cell in names):
            return not names[0] and len(names) > 1
        return judge(names, [row.cells for row in rows[:SAMPLE]], self.dialect).is_header


def find_grid(path: Path, rows: list[Row], dialect: Dialect) -> Grid:
    """The table among a file's rows, which are stripped and not blank."""
    rows = [row for row in rows if row.line > dialect.keys.skip] if dialect.keys.skip else rows
    if not rows:
        raise InputError(
            f"{path} is empty{' below the skipped lines' if dialect.keys.skip else ''}."
        )
    layout = _Layout(path, rows, dialect)
    header, rows = layout.split()
    if not (rows := layout.data(rows)):
        raise InputError(f"{path} has a header but no rows.")
    dialect.has_header, dialect.header_line = header is not None, header and header.line
    if layout.length == 1 and (blanks := rows[-1].line - rows[0].line + 1 - len(rows)):
        log.warning(
            "%s: %d line(s) among the values are blank or skipped, and not read as missing values.",
            *(path, blanks),
        )
    return _rectangle(path, header and header.cells, rows, dialect)


def _has_row_names(header: list[str], rows: list[Row], dialect: Dialect) -> bool:
    """R leaves the column of row names without a name."""
    width = len(header)
    if not all(len(row.cells) > width for row in rows) or not any(row.cells[-1] for row in rows):
        return False
    if all(row.cells[0] == str(k) for k, row in enumerate(rows, 1)):
        return True
    names = {row.cells[0] for row in rows}
    # With commas, each row could as well have an unquoted comma in one of its cells.
    return len(names) == len(rows) and (dialect.delimiter != "," or dialect.quoted)


def _spaced_names(path: Path, header: list[str], width: int) -> list[str]:
    """More names than cells would put each over another's column."""
    if len(header) == width + 1 and not any(map(str.isalnum, header[0])):  # a comment's mark
        return header[1:]
    if len(header) > width:
        raise InputError(
            f"{path} has {len(header)} names in its header, and at most {width} cells in a row. "
            "Put quotes around names that contain spaces, and write NA for a missing value."
        )
    return header


def _rectangle(path: Path, header: list[str] | None, rows: list[Row], dialect: Dialect) -> Grid:
    width = len(header or rows[0].cells)
    if header and _has_row_names(header, rows, dialect):
        header, width = ["", *header], width + 1
        dialect.form.append("row names first")
    if header and dialect.delimiter == " " and dialect.rules.weighs_rows:
        header = _spaced_names(path, header, max(len(row.cells) for row in rows))
        width = len(header)
    short = []
    for row in rows:
        if len(row.cells) == width:
            continue
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, but the table has {width} "
                f"columns. Put quotes around any cell that contains {dialect.delimiter!r}."
            )
        if len(row.cells) < width and (header is None or any(header[len(row.cells) :])):
            short.append(row.line)
        row.cells[:] = (row.cells + [""] * width)[:width]
    if short:
        advice = (
            " If an earlier cell is missing, write NA there." if dialect.delimiter == " " else ""
        )
        log.warning(
            "%s: line %s ends early; the rest counts as missing.%s", path, listing(short, 5), advice
        )
    return Grid(header, rows)
