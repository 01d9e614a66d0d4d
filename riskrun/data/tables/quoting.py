"""What the quotation marks in delimited text mean.

The parsers know one convention: quotes enclose a cell, and a quote inside it is doubled. Spark
puts a backslash before it instead, and many tab-separated files do not quote at all.
:func:`with_doubled_quotes` rewrites those. The rest finds rows that a stray quote has swallowed.
"""

import csv
import io
import re
from collections.abc import Sequence

from riskrun.data.tables.dialect import Dialect
from riskrun.data.tables.header import ColumnSample, cell_type
from riskrun.data.tables.rows import split_lines

#: The inside of a quoted cell, by each convention.
_DOUBLED, _BACKSLASH = rb'(?:[^"]++|"")*+', rb'(?:[^"\\]++|\\[\s\S])*+'
#: A quote that opens a tab-separated cell, and does not close at the end of that cell.
_STRAY = re.compile(rb'"(?<![^\t\n]")(?!(?:[^"\t\n]++|"")*+" *(?![^\t\n]))')


def with_doubled_quotes(text: bytes, dialect: Dialect) -> bytes:
    """``text`` with the same cells, in the convention that the parsers know."""
    quotes, edge = dialect.keys.quotes, re.escape(dialect.delimiter).encode() + rb"\n"
    if quotes == "auto":
        if _has_backslash_escapes(text, edge):
            quotes = "backslash"
        elif dialect.delimiter == "\t" and is_unquoted_tsv(text):
            quotes = "none"
        if quotes != "auto":
            dialect.notes.append(f"as by {dialect.key('quotes')}={quotes}")
    if quotes == "backslash":
        return re.sub(_quoted_cell(_BACKSLASH, edge), _unescaped, text)
    if quotes == "none":
        with_quote = rb'(?<![^%b])[^%b"]*+"[^%b]*+' % (edge, edge, edge)
        return re.sub(with_quote, lambda cell: b'"%b"' % cell[0].replace(b'"', b'""'), text)
    return text


def _quoted_cell(inside: bytes, edge: bytes) -> bytes:
    return rb'"(?<![^ %b]")%b"(?= *(?![^%b]))' % (edge, inside, edge)


def _unescaped(cell: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\(["\\])', lambda x: b'""' if x[1] == b'"' else x[1], cell[0])


def _has_backslash_escapes(text: bytes, edge: bytes) -> bool:
    """Whether the quotes pair up only if a backslash escapes them."""

    def pair_up(inside: bytes) -> bool:
        return bool(re.fullmatch(rb'(?:[^"]++|%b)*+' % _quoted_cell(inside, edge), text))

    return b"\\" in text and b'\\"' in text and pair_up(_BACKSLASH) and not pair_up(_DOUBLED)


def is_unquoted_tsv(text: bytes) -> bool:
    """Whether a quote would run past the end of its cell, although each line is a whole row."""
    if text.startswith(b'"') or b'"' not in text or not (stray := _STRAY.search(text)):
        return False
    above = text[: text.rfind(b"\n", 0, stray.start()) + 1].rstrip(b"\n")
    start = above.rfind(b"\n") + 1
    tabs, lines = above.count(b"\t", start), io.BytesIO(text)
    lines.seek(start)
    return tabs > 0 and all(line.count(b"\t") == tabs for line in lines if line != b"\n")


def is_closed(lines: Sequence[str], delimiter: str) -> bool:
    """Whether each quote that opens a cell in these lines closes at the end of a cell."""
    try:
        list(split_lines(lines, delimiter, strict=True))
    except csv.Error:
        return False
    return True


def could_be_rows(lines: Sequence[str], columns: Sequence[ColumnSample], dialect: Dialect) -> bool:
    """Whether the ``lines`` of one row, without their quotes, are several rows of this table.

    Most must have a cell for each column, and they must hold more of the table's numbers and
    categories, each in its own column, than one row does.
    """

    def known(cells: list[str]) -> int:
        return sum(_fits(x.strip(), own, dialect) for x, own in zip(cells, columns, strict=False))

    split = (line.replace('"', "").split(dialect.delimiter) for line in lines if line.strip())
    rows = [cells for cells in split if len(cells) == len(columns)]
    as_one = max(
        known(next(split_lines(lines, dialect.delimiter))), max(map(known, rows), default=0)
    )
    return len(rows) > len(lines) / 2 and sum(map(known, rows)) > 1.5 * as_one


def _fits(cell: str, column: ColumnSample, dialect: Dialect) -> bool:
    if len(set(column.cells)) <= len(column.cells) / 2:
        return cell in column.cells
    return cell_type(cell, dialect) == column.type != "word"
