"""Which of a file's rows are the table's header, which are its data, and which are neither."""

import re
from collections import Counter
from pathlib import Path

from riskrun.data.columns.numbers import NUMERIC_GAPS, is_gap, is_number
from riskrun.data.dialect import Dialect, name_key
from riskrun.data.limits import check_size
from riskrun.data.reading.footer import count_footer
from riskrun.data.reading.header import Verdict, judge
from riskrun.data.reading.profile import type_of
from riskrun.data.reading.rows import SAMPLE, Body, Row
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: The line that a database's client draws below the names.
_RULE = re.compile(r"[-+=:| ]*(---|===)[-+=:| ]*")
#: NumPy's mark before the names. In "# of rooms" it is part of one.
_HASH_BEFORE_NAMES = re.compile(r"#\s+(?!of )")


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


def first_table_row(rows: list[Row], width: int) -> int:
    if width == 1:  # among words, nothing tells a title from a value
        numbers = (at for at, row in enumerate(rows[:10]) if is_number(row.cells[0]))
        header = next(numbers, 0) - 1
        titled = any(_is_title(row, rows[header], 1) for row in rows[: max(header, 0)])
        return header if titled else 0
    numeric = [any(map(is_number, row.cells)) for row in rows[2:SAMPLE]] + [False]
    triples = zip(rows, rows[1:SAMPLE], numeric, strict=False)
    titles = (_is_title(row, below, width, is_data) for row, below, is_data in triples)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _names_in(row: Row, width: int) -> list[str] | None:
    """A name for each column. NumPy writes them as they were typed, whatever the delimiter."""
    cells = [cell for cell in [row.cells[0].lstrip("# "), *row.cells[1:]] if cell]
    text = " ".join(cells)
    splits = (re.split(r"\s*[,;\t]\s*", text), cells, text.split())
    return next((names for names in splits if len(names) == width and all(names)), None)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(row.filled for row in rows)
    return max(counts, key=lambda filled: (counts[filled], filled))


class Layout:
    """Decides where the table is, by a file's first rows and its last ones."""

    def __init__(self, path: Path, rows: list[Row], dialect: Dialect) -> None:
        self.path, self.rows, self.dialect = path, rows, dialect
        sample = rows[:SAMPLE]
        hashed = [row for row in sample if row.cells[0].startswith("#")]
        plain = [row for row in sample if not row.cells[0].startswith("#")] or sample
        full = [row for row in hashed if row.filled > 1 and len(row.cells) == len(plain[-1].cells)]
        #: Whether values start with #, as colours and tickets do.
        self.has_hashes = dialect.delimiter != " " and len(full) > 2
        sample = sample if self.has_hashes else plain
        #: The usual number of filled cells in a row.
        self.width = usual_width(sample)
        #: The usual number of cells in a row, filled or not.
        self.length = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
        #: The header's cells as they stand in the file, by which its repeats are known.
        self.written: list[str] | None = None

    def _judge(self, at: int) -> Verdict:
        first = self.rows[at].cells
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
        first, length = row.cells[0], len(row.cells)
        if not first.startswith("#") or (self.has_hashes and length == self.length):
            return False
        if first.startswith("# ") and row.filled < max(self.length, 2):
            return row.filled == 1 or length < self.length - 1
        return (self.dialect.delimiter == " " and first == "#") or length == 1 < self.length

    def _start(self) -> int:
        """The first row that is neither a comment nor a title."""
        top = next((at for at, row in enumerate(self.rows) if not self._is_comment(row)), 0)
        start = top + first_table_row(self.rows[top : top + SAMPLE + 2], self.width)
        if self.width == 1 and any(
            row.cells == self.rows[start].cells for row in self.rows[start + 1 : start + SAMPLE]
        ):
            return top  # what seemed the name below a title is one of the values
        while start > top and not self._judge(start).is_sure_header and self._belongs(start - 1):
            start -= 1
        return start

    def split(self) -> tuple[Row | None, list[Row]]:
        """The header, if there is one, and the rows below it."""
        rows, told = self.rows, self.dialect.keys.header
        start = self._start() if self.dialect.keys.skip is None else 0
        check_size(self.path, columns=len(rows[start].cells))
        if told is not False and (found := self._names_above(start)):
            at, names = found
            return self._settle(at, names, Verdict(True, True)), rows[start:]
        verdict = self._judge(start) if told == "auto" else Verdict(told, True)
        if not verdict.is_header:
            self._report(rows[:start], rows[start], verdict)
            return None, rows[start:]
        return self._settle(start, self._names(rows[start]), verdict), rows[start + 1 :]

    def _names(self, header: Row) -> list[str]:
        first, *others = header.cells
        return [first.lstrip("# ") if _HASH_BEFORE_NAMES.match(first) else first, *others]

    def _settle(self, at: int, names: list[str], verdict: Verdict) -> Row:
        """Take the row at this place for the header."""
        header, self.written = Row(self.rows[at].line, names), self.rows[at].cells
        self._report(self.rows[:at], header, verdict)
        return header

    def _names_above(self, start: int) -> tuple[int, list[str]] | None:
        """The line above the table that has the names asked for, or else the last comment."""
        if not start or self._judge(start).is_sure_header:
            return None
        for at in reversed(range(start)):
            names = _names_in(self.rows[at], self.width)
            if names and self.dialect.asked & set(map(name_key, names)):
                return at, names
        last = self.rows[start - 1]
        if last.cells[0].startswith("#") and (names := _names_in(last, self.width)):
            return start - 1, names
        return None

    def _could_be_rows(self, above: list[Row], verdict: Verdict) -> bool:
        """Whether what stands above the table is worth a warning."""
        types = {type_of(cell, self.dialect) for row in above for cell in row.cells}
        return "number" in types or (not verdict.is_header and len(above[-1].cells) == self.length)

    def _report(self, above: list[Row], first: Row, verdict: Verdict) -> None:
        key = self.dialect.key
        if above:
            say = log.warning if self._could_be_rows(above, verdict) else log.info
            say(
                "%s: the table starts on line %d. %s=N says how many lines stand above it.",
                self.path,
                first.line,
                key("skip"),
            )
        if verdict.has_values or not verdict.sure:
            log.warning(
                "%s: line %d (%s) could be a header of names or a row of data. It is read as %s; "
                "%s=%s overrules this.",
                self.path,
                first.line,
                listing(first.cells, 4)[:60],
                "the header" if verdict.is_header else "data",
                key("header"),
                "false" if verdict.is_header else "true",
            )

    def _cannot_be_data(self, names: list[str], rows: list[Row]) -> bool:
        """Whether a row like the header must be a repeat of it."""
        if all(type_of(cell, self.dialect) != "word" for cell in names):
            return not names[0] and len(names) > 1
        return judge(names, [row.cells for row in rows[:SAMPLE]], self.dialect).is_header

    def _repeats(self, body: Body) -> set[int]:
        """The lines that repeat the header."""
        if (names := self.written) is None:
            return set()
        in_rows = any(row.cells == names for row in body.rows)
        if not (in_rows or any(block.may_hold(names) for block in body.blocks)):
            return set()
        if not self._cannot_be_data(names, body.rows):
            return set()
        body.unpack(lambda block: block.may_hold(names))
        return {row.line for row in body.rows if row.cells == names}

    def _rules(self, rows: list[Row]) -> set[int]:
        """The lines of dashes that open or close the rows."""
        ends = rows[:1] + rows[-1:] if self.width > 1 else []
        return {row.line for row in ends if _RULE.fullmatch(" ".join(row.cells))}

    def _footer(self, body: Body, dropped: set[int]) -> list[Row]:
        rest = [row for row in body.rows if row.line not in dropped]
        if (count := self.dialect.keys.footer) is None:
            count = count_footer(self.path, Body(rest, body.blocks), self.width, self.dialect)
        return rest[max(len(rest) - count, 0) :]

    def data(self, body: Body) -> Body:
        """Without comments, repeats of the header, and a closing total or note."""
        repeats, key = self._repeats(body), self.dialect.key
        comments = {row.line for row in body.rows if self._is_comment(row)}
        dropped = repeats | comments | self._rules(body.rows)
        footer = self._footer(body, dropped)
        if not (dropped := dropped | {row.line for row in footer}):
            return body
        is_guess = footer and self.dialect.keys.footer is None
        log.warning(
            "%s: left out line %s, as not data.%s%s",
            self.path,
            listing(sorted(dropped), 5),
            f" {key('footer')}=0 keeps the closing rows." if is_guess else "",
            f" {key('header')}=false keeps rows like the first." if repeats else "",
        )
        return Body([row for row in body.rows if row.line not in dropped], body.blocks)

    def fitted(self, header: list[str], body: Body) -> list[str]:
        """Between spaces, more names than cells would put each over another's column."""
        if self.dialect.delimiter != " ":
            return header
        width = max([len(row.cells) for row in body.rows] + [block.width for block in body.blocks])
        if len(header) == width + 1 and not any(map(str.isalnum, header[0])):  # a comment's mark
            return header[1:]
        if len(header) > width:
            raise InputError(
                f"{self.path} has {len(header)} names in its header, and at most {width} cells in "
                "a row. Put quotes around names that contain spaces, and write NA for a missing "
                "value."
            )
        return header

    def numbered(self, filled: list[int]) -> list[int]:
        """The places of the columns that get a number, if there is no header.

        An empty column keeps its number, so that the others do too.
        """
        return list(range(filled[-1] + 1))
