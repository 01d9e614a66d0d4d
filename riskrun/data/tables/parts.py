"""Cutting a long file into short ones, each of which the reader then takes as any other."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import numpy as np

from riskrun.data.keys import ReadKeys
from riskrun.data.tables import formats
from riskrun.data.tables.dialect import Dialect
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.unpacking import peek, unpacked
from riskrun.errors import InputError, first_line
from riskrun.progress import log, silenced

#: The lines or rows in a part. The last has up to twice as many, so that it is never short.
ROWS = 2**16
#: The lines that show where a text's rows start, and the most by which a quoted cell may overrun.
_SAMPLE = 1000


class Part(NamedTuple):
    """A temporary file with some of the rows of ``source``, which lasts until the next is made."""

    path: Path
    source: Path
    #: How many lines or rows come before its own.
    start: int
    #: The reading keys that it needs, besides the user's.
    keys: dict[str, Any]

    @contextmanager
    def in_messages(self) -> Iterator[None]:
        """Name the source in the log. A later part gives only its warnings."""

        def rename(record: logging.LogRecord) -> bool:
            name = f"{self.source}, in its part after {self.start:,} rows"
            text = record.getMessage().replace(str(self.path), name if self.start else first)
            record.msg, record.args = text, ()
            return not self.start or record.levelno >= logging.WARNING

        first = f"{self.source}, in its first part"
        log.addFilter(rename)
        try:
            yield
        finally:
            log.removeFilter(rename)


def parts_of(path: Path, keys: ReadKeys) -> Iterator[Part]:
    """A long text, Parquet or ``.npy`` file in parts. Any other file has none.

    An ``InputError`` from here, or from reading a part, may be due to the cutting alone.
    """
    with TemporaryDirectory(prefix="riskrun-") as folder, unpacked(path, Dialect()) as file:
        head, part = peek(file), Part(Path(folder, path.name), path, 0, {})
        try:
            if path.suffix.lower() == ".npy":
                yield from _of_array(part)
            elif formats.is_parquet(path, head):
                yield from _of_parquet(part, file)
            elif b"\0" not in head:  # as in a workbook, or UTF-16
                yield from _of_text(part, file, keys)
        except (ValueError, ImportError) as error:
            raise InputError(first_line(error)) from None


def _of_text(part: Part, file: IO[bytes], keys: ReadKeys) -> Iterator[Part]:
    """Every part repeats the lines above the first row, with the header and any titles."""

    def read(count: int) -> bytes:
        lines = [b"".join(islice(file, count))]
        quotes = lines[0].count(b'"')
        while quotes % 2 and len(lines) < _SAMPLE:
            lines.append(file.readline())
            quotes += lines[-1].count(b'"')
        return b"".join(lines)

    sample, text, later = read(_SAMPLE), read(ROWS), read(ROWS)
    if later.count(b"\n") < ROWS:
        return
    part.path.write_bytes(sample)
    with silenced():
        table = read_table(part.path, replace(keys, footer=0))
    if table.lines is None:
        return
    *above, rows = sample.split(b"\n", table.lines[0] - 1)
    top, text = b"\n".join([*above, b""]), rows + text
    known = {"header": table.has_header}
    while later.count(b"\n") >= ROWS:
        part.path.write_bytes(top + text)
        yield part._replace(keys=known | {"footer": 0})
        part, text, later = part._replace(start=part.start + text.count(b"\n")), later, read(ROWS)
    part.path.write_bytes(top + text + later)
    yield part._replace(keys=known)


def _of_parquet(part: Part, file: IO[bytes]) -> Iterator[Part]:
    import pyarrow
    from pyarrow import parquet

    opened = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    if (count := opened.metadata.num_rows) < 2 * ROWS:
        return
    batches = opened.iter_batches(ROWS)
    for batch in batches:
        rest = list(batches) if count - part.start < 2 * ROWS else []
        parquet.write_table(pyarrow.Table.from_batches([batch, *rest]), part.path)
        yield part
        part = part._replace(start=part.start + len(batch))


def _of_array(part: Part) -> Iterator[Part]:
    def mapped() -> np.ndarray:  # afresh for each part, so that the system takes its pages back
        return np.atleast_1d(np.load(part.source, mmap_mode="r"))

    count = len(mapped())
    for start in range(0, count - ROWS + 1, ROWS) if count >= 2 * ROWS else ():
        np.save(part.path, mapped()[start : start + ROWS if count - start >= 2 * ROWS else count])
        yield part._replace(start=start)
