"""Messages and tables on the terminal."""

import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.reports.tables import TextTable


class _Console(logging.Handler):
    """Information goes to standard output, and problems to standard error, around any bar."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        problem = record.levelno >= logging.WARNING
        level = f"{record.levelname.lower()}: " if problem else ""
        text = self.prefix + level + record.getMessage()
        stream = sys.stderr if problem else sys.stdout
        with suppress(OSError), tqdm.external_write_mode(stream, nolock=True):
            print(text, file=stream, flush=True)  # a closed pipe must not end a long run


@contextmanager
def logging_to_console(prefix: str = "") -> Iterator[None]:
    """Show riskrun's messages. Of several torchrun workers, only the first speaks."""
    earlier = log.handlers, log.level, log.propagate
    follows = int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0"
    log.handlers, log.propagate = [_Console(prefix)], False
    log.setLevel(logging.ERROR if follows else logging.INFO)
    try:
        yield
    finally:
        log.handlers, level, log.propagate = earlier
        log.setLevel(level)


def say(text: str = "") -> None:
    log.info("%s", text)


def wrapped(text: str, first: str = "") -> str:
    """``text`` in the terminal's width, indented to stand beside ``first``."""
    width = max(min(shutil.get_terminal_size().columns, 100), len(first) + 30)
    indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def paragraph(text: str) -> None:
    say("\n" + wrapped(text))


def answers(sentences: Mapping[str, str]) -> None:
    """Each topic with its sentences beside it."""
    width = max(map(len, sentences), default=0)
    lines = [wrapped(text, f"{topic:<{width}}  ") for topic, text in sentences.items()]
    if lines:
        say("\n" + "\n".join(lines))


def number(value: Any) -> str:
    """A float as the pages write it. Anything else is shown as it is."""
    from riskrun.reports.tables import number_format

    return number_format([value])(value) if isinstance(value, float) else str(value)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], left: Sequence[int] = (0,)) -> None:
    """Columns are flush right, except those numbered in ``left``."""
    cells = [list(header), *([number(value) for value in row] for row in rows)]
    widths = [max(len(row[k]) for row in cells) for k in range(len(header))]
    cells.insert(1, ["-" * width for width in widths])
    lines = [
        "  ".join(f"{cell:{'<' if k in left else '>'}{widths[k]}}" for k, cell in enumerate(row))
        for row in cells
    ]
    say("\n" + "\n".join(line.rstrip() for line in lines))


def titled(shown: "TextTable") -> None:
    """A report's table, with its title and its notes."""
    say(f"\n{shown.title}")
    is_numbers = set(shown.left) == {0}  # such a table may go on below itself
    room = max(shutil.get_terminal_size().columns, shown.WIDTH)
    for columns in shown.parts(room) if is_numbers else [list(range(len(shown.header)))]:
        header, *rows = ([row[c] for c in columns] for row in [shown.header, *shown.rows])
        table(header, rows, shown.left)
    for note in shown.notes:
        paragraph(note)


def frame(data: Any, words: int | None = None) -> None:
    """A pandas frame. Its columns of text are flush left, or else so many as are ``words``."""
    rows = list(data.itertuples(index=False))
    left = [k for k, value in enumerate(rows[0]) if isinstance(value, str)]
    table(list(map(str, data.columns)), rows, left if words is None else range(words))
