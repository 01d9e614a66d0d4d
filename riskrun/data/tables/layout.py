"""Finding the table among a file's rows.

A file may have titles and comments above the table, a header or none, comments and repeats of the
header among the rows, and totals or notes below them. :class:`Layout` sets those aside, tells the
user what it did, and makes the remaining rows a rectangle with a name for each column.
"""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable
from itertools import count, pairwise
from pathlib import Path

from riskrun.data.tables.cells import Column, ParsedColumn
from riskrun.data.tables.dialect import NUMERIC_GAPS, Dialect, is_gap, name_key, tidy_name
from riskrun.data.tables.header import ColumnSample, HeaderVerdict, cell_type, judge_header
from riskrun.data.tables.numbers import is_number, to_number
from riskrun.data.tables.rows import SAMPLE, Block, RawRows, Row
from riskrun.data.tables.table import Table
from riskrun.data.tables.unpacking import check_size
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: The line that a database's client draws below the names.
_DASHES = re.compile(r"[-+=:| ]*(---|===)[-+=:| ]*")
#: The # that NumPy writes before the names. In "# of rooms", the # is part of a name.
_HASH_BEFORE_NAMES = re.compile(r"#\s+(?!of )")
#: The first word of a row of totals.
_SUMMARY = re.compile(
    r"((grand )?totals?|sum|count|average|mean|median|std|st\.? ?dev|min|max"
    r"|(avg|overall|summe|gesamt|mittelwert|moyenne)\.?)( ?:)?",
    re.IGNORECASE,
)
#: The statistic that such a word names, by how the word starts.
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "sum|gesamt": math.fsum,
    "av|mean|mittel|moy|overall": statistics.fmean,
    "median": statistics.median,
    "st": statistics.stdev,
    "min": min,
    "max": max,
    "count": len,
}


class Layout:
    """Decides where the table is, by a file's first rows and its last ones."""

    #: Whether a space-delimited line with too few cells is an error.
    refuses_short_lines = True

    def __init__(self, path: Path, raw: RawRows, dialect: Dialect) -> None:
        self.path, self.blocks, self.dialect = path, raw.blocks, dialect
        self.empty, skip = raw.empty, dialect.keys.skip or 0
        self.rows = [row for row in raw.rows if row.line > skip]
        if not self.rows:
            raise InputError(f"{path} is empty{' below the skipped lines' if skip else ''}.")
        sample = self.rows[:SAMPLE]
        hashed = [row for row in sample if row.cells[0].startswith("#")]
        plain = [row for row in sample if not row.cells[0].startswith("#")] or sample
        full = [row for row in hashed if row.filled > 1 and len(row.cells) == len(plain[-1].cells)]
        #: Whether values start with #, as colours and tickets do, so that # does not mark a
        #: comment.
        self.values_have_hashes = dialect.delimiter != " " and len(full) > 2
        sample = sample if self.values_have_hashes else plain
        #: The usual number of filled cells in a row.
        self.filled = usually_filled(sample)
        #: The usual number of cells in a row, filled or not.
        self.width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]

    def table(self, typed: bool) -> Table:
        """``typed`` says whether some cells were stored as numbers."""
        path, dialect = self.path, self.dialect
        header_row, names, start = self._find_header()
        written = None if header_row is None else header_row.cells
        data = self._without_other_rows(RawRows(self.rows[start:], self.blocks), written)
        if dialect.keys.keeps_rows:
            data = self._with_empty_rows(data, (header_row or self.rows[start]).line)
        if not data.rows:
            raise InputError(f"{path} has a header but no rows.")
        dialect.has_header = header_row is not None
        dialect.header_line = None if header_row is None else header_row.line
        blanks = data.rows[-1].line - data.rows[0].line + 1 - len(data)
        if self.width == 1 and blanks and not dialect.keys.keeps_rows:
            log.warning(
                "%s: %d line(s) among the values are blank or skipped, and not read as missing "
                "values.",
                path,
                blanks,
            )
        if names is not None:
            if self._has_row_names(names, data):
                dialect.notes.append("row names first")
                names = ["", *names]
            names = self.align_names(names, data)
        lines, columns = data.as_columns(self._make_rectangle(names, data))
        table = Table(path, lines=lines, dialect=dialect, typed=typed)
        self._add_columns(table, names, columns)
        return table

    # Above the data

    def _find_header(self) -> tuple[Row | None, list[str] | None, int]:
        """The header and the names in it, if there is one, and the index of the first data row."""
        rows, stated = self.rows, self.dialect.keys.header
        start = self.first_row() if self.dialect.keys.skip is None else 0
        if self.dialect.keys.keeps_rows and stated is not False:  # no row below them is a title
            start = next((at for at in range(start) if self._has_asked_names(rows[at])), start)
        check_size(self.path, columns=len(rows[start].cells))
        if stated is not False and (found := self.names_above(start)):
            at, names = found
            self._report_start(at, names, HeaderVerdict(True, True))
            return rows[at], names, start
        verdict = self.judge(start) if stated == "auto" else HeaderVerdict(stated, True)
        if not verdict.is_header:
            self._report_start(start, rows[start].cells, verdict)
            return None, None, start
        names = self.names_in(rows[start])
        self._report_start(start, names, verdict)
        return rows[start], names, start + 1

    def _has_asked_names(self, row: Row) -> bool:
        asked = self.dialect.asked
        return bool(asked) and asked <= set(map(name_key, row.cells))

    def first_row(self) -> int:
        """The index of the first row that is neither a comment nor a title."""
        rows = self.rows
        top = next((at for at, row in enumerate(rows) if not self.is_comment(row)), 0)
        start = top + count_titles(rows[top : top + SAMPLE + 2], self.filled)
        below = rows[start + 1 : start + SAMPLE]
        if self.filled == 1 and any(row.cells == rows[start].cells for row in below):
            return top  # the supposed column name below a title is really a value
        while start > top and not self.judge(start).is_sure_header and self._belongs(start - 1):
            start -= 1
        return start

    def is_comment(self, row: Row) -> bool:
        first, width = row.cells[0], len(row.cells)
        if not first.startswith("#") or (self.values_have_hashes and width == self.width):
            return False
        if first.startswith("# ") and row.filled < max(self.width, 2):
            return row.filled == 1 or width < self.width - 1
        return (self.dialect.delimiter == " " and first == "#") or width == 1 < self.width

    def _belongs(self, at: int) -> bool:
        """Whether a supposed title is as wide as the table's rows, and could be one of them."""
        row = self.rows[at]
        if len(row.cells) not in (self.width, self.width - 1) or self.is_comment(row):
            return False
        if row.filled > max(self.filled / 2, 1) or self.width == 1:
            return True
        return len(row.cells) == self.width and not self.judge(at).is_sure_header

    def judge(self, at: int) -> HeaderVerdict:
        """Whether the row at this index is a header."""
        first = self.rows[at].cells
        below = [row.cells for row in self.rows[at + 1 : at + SAMPLE]]
        if below and all(len(row) == len(first) + 1 for row in below[:-3] or below):
            return HeaderVerdict(True, True)  # it has no cell for R's row names
        return judge_header(first, below, self.dialect)

    def names_in(self, header: Row) -> list[str]:
        first, *others = header.cells
        return [first.lstrip("# ") if _HASH_BEFORE_NAMES.match(first) else first, *others]

    def names_above(self, start: int) -> tuple[int, list[str]] | None:
        """The index and names of a header among the titles and comments, if the table has none.

        That is the nearest line with a name that the user asked for, or else the last comment.
        """
        if not start or self.judge(start).is_sure_header:
            return None
        for at in reversed(range(start)):
            names = _split_names(self.rows[at], self.filled)
            if names and self.dialect.asks_for_any(names):
                return at, names
        last = self.rows[start - 1]
        if last.cells[0].startswith("#") and (names := _split_names(last, self.filled)):
            return start - 1, names
        return None

    def _report_start(self, at: int, cells: list[str], verdict: HeaderVerdict) -> None:
        """Say that the table starts at this index, and warn if either decision could be wrong."""
        line, key = self.rows[at].line, self.dialect.key
        if above := self.rows[:at]:
            types = {cell_type(cell, self.dialect) for row in above for cell in row.cells}
            could_be_header = not verdict.is_header and len(above[-1].cells) == self.width
            say = log.warning if "number" in types or could_be_header else log.info
            say(
                "%s: the table starts on line %d. %s=N says how many lines come before it.",
                self.path,
                line,
                key("skip"),
            )
        if verdict.has_values or not verdict.sure:
            log.warning(
                "%s: line %d (%s) could be a header of names or a row of data. It is read as %s; "
                "%s=%s overrules this.",
                self.path,
                line,
                listing(cells, 4)[:60],
                "the header" if verdict.is_header else "data",
                key("header"),
                "false" if verdict.is_header else "true",
            )

    # Among and below the data

    def _without_other_rows(self, raw: RawRows, header: list[str] | None) -> RawRows:
        """The rows without comments, repeats of the header, lines of dashes and the footer."""
        repeats, key = self._repeats(raw, header), self.dialect.key
        comments = self._comments(raw.rows)
        dropped = repeats | comments | self.dashed_lines(raw.rows)
        footer = self.footer(raw, dropped)
        if not (dropped := dropped | {row.line for row in footer}):
            return raw
        is_guess = footer and self.dialect.keys.footer is None
        log.warning(
            "%s: left out line %s, as not data.%s%s",
            self.path,
            listing(sorted(dropped), 5),
            f" {key('footer')}=0 keeps the closing rows." if is_guess else "",
            f" {key('header')}=false keeps rows like the first." if repeats else "",
        )
        return RawRows([row for row in raw.rows if row.line not in dropped], raw.blocks)

    def _comments(self, rows: list[Row]) -> set[int]:
        """The lines of comments. In a column of texts, a text may start with # as well."""
        found = [row for row in rows if self.is_comment(row)]
        if found and (self.width == 1 or self.dialect.keys.keeps_rows):
            plain = [row.cells for row in rows[:SAMPLE] if not self.is_comment(row)]
            has_words = ColumnSample.of(plain, 0, self.dialect).type in ("word", "gap")
            if has_words and self.dialect.delimiter != " ":
                return {row.line for row in found if len(row.cells) != self.width}
        return {row.line for row in found}

    def _with_empty_rows(self, data: RawRows, top: int) -> RawRows:
        """``data`` and the empty rows below the line ``top``.

        A blank line is such a row only among the values of a single column, unless the file has
        one after every line.
        """
        last = data.rows[-1].line if data.rows else top
        end = next((row.line for row in self.rows if row.line > last), math.inf)  # the footer
        empty = [row for row in self.empty if top < row.line < end]
        blank = [row for row in empty if not row.cells and row.line < last]
        is_spaced = len(blank) > 1 and all(b.line > a.line + 1 for a, b in pairwise(self.rows))
        if self.width == 1:
            empty = [row for row in empty if row.cells] + ([] if is_spaced else blank)
        else:
            empty = [row for row in empty if len(row.cells) > 1 and self.dialect.delimiter != " "]
        rows = data.rows + [Row(row.line, [""] * self.width) for row in empty]
        return RawRows(sorted(rows), data.blocks)

    def _repeats(self, raw: RawRows, header: list[str] | None) -> set[int]:
        """The lines that repeat the header, as they do where files were concatenated."""
        if header is None:
            return set()
        in_rows = any(row.cells == header for row in raw.rows)
        if not (in_rows or any(block.may_hold(header) for block in raw.blocks)):
            return set()
        if not self.cannot_be_data(header, raw.rows):
            return set()
        raw.unpack(lambda block: block.may_hold(header))
        return {row.line for row in raw.rows if row.cells == header}

    def cannot_be_data(self, header: list[str], rows: list[Row]) -> bool:
        """Whether a row with the header's cells must be a repeat of it."""
        if all(cell_type(cell, self.dialect) != "word" for cell in header):
            return not header[0] and len(header) > 1
        return judge_header(header, [row.cells for row in rows[:SAMPLE]], self.dialect).is_header

    def dashed_lines(self, rows: list[Row]) -> set[int]:
        """The lines of dashes that open or close the rows."""
        ends = rows[:1] + rows[-1:] if self.filled > 1 else []
        return {row.line for row in ends if _DASHES.fullmatch(" ".join(row.cells))}

    def footer(self, raw: RawRows, dropped: set[int]) -> list[Row]:
        """The last rows that are not data. The lines in ``dropped`` are left out already."""
        rows = [row for row in raw.rows if row.line not in dropped]
        if (count := self.dialect.keys.footer) is not None:
            return rows[max(len(rows) - count, 0) :]
        closing = closing_rows(RawRows(rows, raw.blocks), self.filled, _SUMMARY)
        # The first closing row that cannot be data ends the table. All rows after it are dropped
        # too.
        for at, row in enumerate(closing):
            count, is_note = len(closing) - at, _is_note(row, self.filled)
            if not self._could_be_data(row, RawRows(rows[:-count], raw.blocks), is_note):
                return rows[-count:]
            if not is_note and self.filled > 1:
                log.warning(
                    "%s: line %d (%s) could be a summary, and is kept as data. %s=%d leaves it "
                    "out.",
                    self.path,
                    row.line,
                    next(filter(None, row.cells)),
                    self.dialect.key("footer"),
                    count,
                )
        return []

    def _could_be_data(self, row: Row, above: RawRows, is_note: bool) -> bool:
        """Whether a closing row's first word may be a value, as Max may be among names."""
        at, word = next((at, cell) for at, cell in enumerate(row.cells) if cell)
        sample = [other.cells for other in above.rows[-SAMPLE:]]
        column = ColumnSample.of(sample, at, self.dialect)
        is_set_apart = row.line > above.rows[-1].line + 1
        is_whole = len(row.cells) >= len(sample[0])
        if self.dialect.keys.keeps_rows and is_whole and column.type in ("word", "gap"):
            return True
        if column.type != "word" or not is_whole or is_set_apart:
            return False
        if is_note:
            is_short = len(word.split()) <= max(len(cell.split()) for cell in column.cells or [""])
            return word in column.cells or (is_short and ":" not in word)
        if "total" in word.lower() or word[-1] == ":" or column.fit(word, self.dialect) == "name":
            return False
        blank = (k for k, cell in enumerate(row.cells) if not cell)
        lacks_a_value = any(all(k < len(cells) and cells[k] for cells in sample) for k in blank)
        return not (lacks_a_value or _summarises(row, word, above))

    # From rows to named columns

    def _has_row_names(self, names: list[str], data: RawRows) -> bool:
        """Whether each row starts with a cell that has no name, as R writes its row names."""
        if min(data.widths()) <= len(names):
            return False
        last_cells = (block.text(block.width - 1).values for block in data.blocks)
        if not (any(row.cells[-1] for row in data.rows) or any(map(any, last_cells))):
            return False
        first = data.cells(0)
        if first == [str(k) for k in range(1, len(first) + 1)]:
            return True
        # With commas, each row could as well have an unquoted comma in one of its cells.
        is_clear = self.dialect.delimiter != "," or self.dialect.quoted
        return is_clear and len(set(first)) == len(first)

    def align_names(self, names: list[str], data: RawRows) -> list[str]:
        """The names, aligned with space-delimited cells. Extra names would shift the columns."""
        if self.dialect.delimiter != " ":
            return names
        width = max(data.widths())
        if len(names) == width + 1 and not any(map(str.isalnum, names[0])):  # a comment's mark
            return names[1:]
        if len(names) > width:
            raise InputError(
                f"{self.path} has {len(names)} names in its header, and at most {width} cells in "
                "a row. Put quotes around names that contain spaces, and write NA for a missing "
                "value."
            )
        return names

    def _make_rectangle(self, names: list[str] | None, data: RawRows) -> int:
        """Make all rows as wide as the header, or else as the first row. Returns that width."""
        width, short, delimiter = len(names or data.rows[0].cells), [], self.dialect.delimiter

        def ends_early(cells: int) -> bool:
            return cells < width and (names is None or any(names[cells:]))

        def does_not_fit(block: Block) -> bool:
            beyond = (block.text(at).values for at in range(width, block.width))
            return ends_early(block.width) or any(map(any, beyond))

        data.unpack(does_not_fit)
        for row in data.rows:
            if len(row.cells) == width:
                continue
            if any(row.cells[width:]):
                raise InputError(
                    f"{self.path}, line {row.line}: {len(row.cells)} cells, but the table has "
                    f"{width} columns. Put quotes around any cell that contains {delimiter!r}, and "
                    f"double any quote in it or set {self.dialect.key('quotes')}=backslash."
                )
            short += [row.line] if ends_early(len(row.cells)) else []
            row.cells[:] = (row.cells + [""] * width)[:width]
        if short and delimiter == " " and self.refuses_short_lines:
            raise InputError(
                f"{self.path}: line {listing(short, 5)} has fewer than {width} cells, and spaces "
                "do not show which are missing. Write NA for each missing value, or set "
                f"{self.dialect.key('delimiter')} if spaces do not separate the cells."
            )
        if short:
            message = "%s: line %s ends early; the rest counts as missing."
            log.warning(message, self.path, listing(short, 5))
        return width

    def numbered_columns(self, filled: list[int]) -> list[int]:
        """The positions that get a number if there is no header, given those that hold values.

        An empty column keeps its number, so that the later ones do too.
        """
        return list(range(filled[-1] + 1))

    def _add_columns(self, table: Table, header: list[str] | None, columns: list[Column]) -> None:
        """Add the columns that have a name or a value. A repeated name is an error only if used."""
        kept = [at for at, x in enumerate(columns) if (header and header[at]) or _is_filled(x)]
        if not kept:
            raise InputError(f"{self.path} is empty.")
        if header is None:
            kept = self.numbered_columns(kept)
            names = [f"column_{number}" for number in range(1, len(kept) + 1)]
        else:
            names = _column_names([header[at] for at in kept])
        times, seen = Counter(names), Counter[str]()
        for name, at in zip(names, kept, strict=True):
            seen[name] += 1
            unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
            table.columns[unique] = columns[at]
            if times[name] > 1:
                reason = f"has more than one column named {name}. Rename or drop them."
                table.unusable[unique] = reason
        if repeated := [name for name in times if times[name] > 1]:
            problem = f"{self.path} has more than one column named {listing(repeated)}."
            if not self.dialect.asked:  # so all of them would be used
                raise InputError(
                    f"{problem} Give each column a name of its own, or set "
                    f"{self.dialect.key('header')}=false if that row is data."
                )
            log.warning("%s", problem)


def usually_filled(rows: list[Row]) -> int:
    """The most frequent number of filled cells in a row. Ties go to the largest."""
    counts = Counter(row.filled for row in rows)
    return max(counts, key=lambda filled: (counts[filled], filled))


def count_titles(rows: list[Row], filled: int) -> int:
    """How many rows come before a table whose rows usually have ``filled`` cells."""
    if filled == 1:  # in a single column of words, a title looks like a value
        numbers = (at for at, row in enumerate(rows[:10]) if is_number(row.cells[0]))
        header = next(numbers, 0) - 1
        has_title = any(_is_title_of_name(row, rows[header]) for row in rows[: max(header, 0)])
        return header if has_title else 0
    has_numbers = [any(map(is_number, row.cells)) for row in rows[2:SAMPLE]] + [False]
    triples = zip(rows, rows[1:SAMPLE], has_numbers, strict=False)
    titles = (_is_title(row, below, filled, then_data) for row, below, then_data in triples)
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _is_title_of_name(row: Row, below: Row) -> bool:
    """Whether ``row`` is a phrase above one column's name. A damaged number is not a name."""
    name = below.cells[0]
    is_name = re.fullmatch(r"[^\W\d][\w ./-]*", name) and not any(map(is_number, name.split()))
    is_name = is_name and name.lower() not in {*NUMERIC_GAPS, "inf", "infinity"}
    is_set_apart = " " in row.cells[0] or below.line > row.line + 1
    return is_set_apart and row.has_only_words and bool(is_name)


def _is_title(row: Row, below: Row, filled: int, then_data: bool) -> bool:
    """Whether ``row`` is much narrower than the table, or the row ``below`` is a better header.

    ``then_data`` says whether a row with numbers follows that one.
    """
    if len(row.cells) >= filled and not row.cells[0] and row.filled == filled - 1:
        return False  # a header above pandas' unnamed index
    if row.filled <= filled / 2 or (below.has_only_words and below.filled > row.filled):
        return True
    # A title with a comma in it can be as wide as a narrow table.
    is_phrase = " " in "".join(row.cells) and " " not in "".join(below.cells)
    has_all_names = not any(map(is_gap, [below.cells[0] or "index", *below.cells[1:]]))
    header_follows = then_data and below.has_only_words and has_all_names
    return header_follows and (is_phrase or below.line > row.line + 1)


def _split_names(row: Row, count: int) -> list[str] | None:
    """``count`` names from a comment. NumPy writes them as they were typed, with any delimiter."""
    cells = [cell for cell in [row.cells[0].lstrip("# "), *row.cells[1:]] if cell]
    text = " ".join(cells)
    splits = (re.split(r"\s*[,;\t]\s*", text), cells, text.split())
    return next((names for names in splits if len(names) == count and all(names)), None)


def _is_note(row: Row, filled: int) -> bool:
    """Whether a row of a table with several columns is just a phrase."""
    return filled > 1 and row.filled == 1 and " " in row.cells[0] and row.has_only_words


def closing_rows(raw: RawRows, filled: int, summary: re.Pattern[str]) -> list[Row]:
    """The last rows, up to nine, that are notes or start with a ``summary`` word that is new."""
    rows, start = raw.rows, len(raw.rows)
    for at in range(len(rows) - 1, max(len(rows) - 10, 0), -1):
        word = next(filter(None, rows[at].cells), "")
        is_total = summary.fullmatch(word) and not RawRows(rows[:at], raw.blocks).has_word(word)
        if not (is_total or _is_note(rows[at], filled)):
            break
        start = at
    return rows[start:]


def _summarises(row: Row, word: str, above: RawRows) -> bool:
    """Whether most of the row's numbers are the statistic that ``word`` names, of their columns."""
    statistic = next(f for starts, f in _STATISTICS.items() if re.match(starts, word.lower()))
    agree = []
    for at in [at for at, cell in enumerate(row.cells) if is_number(cell)][:5]:
        cells = above.cells(at)
        mark = "," if any("," in cell and "." not in cell for cell in cells[:SAMPLE]) else "."
        values = [x for cell in cells if math.isfinite(x := to_number(cell, mark))]
        stated = to_number(row.cells[at], mark)
        rounding = 0.5 * 10.0 ** -len(row.cells[at].partition(mark)[2])
        found = statistic(values) if len(values) > 1 else math.nan
        agree.append(math.isclose(found, stated, rel_tol=1e-6, abs_tol=rounding))
    return sum(agree) > len(agree) / 2


def _is_filled(column: Column) -> bool:
    return isinstance(column, ParsedColumn) or any(column.head(20)) or any(column.text.values)


def _column_names(header: list[str]) -> list[str]:
    """The names with single spaces. An empty one becomes ``Unnamed: 0``, as in pandas."""
    names = list(map(tidy_name, header))
    taken = set(names)
    spare = (name for n in count() if (name := f"Unnamed: {n}") not in taken)
    return [name or next(spare) for name in names]
