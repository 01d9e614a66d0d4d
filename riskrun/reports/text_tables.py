"""Tables of text, their numbers, and their forms as Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from riskrun.reports import latex

#: Marks a model whose run warned of it.
WARNED = "†"
ABOUT_WARNED = f"{WARNED} A run of this setting ended with a warning."
#: From this size on, numbers have an exponent.
EXPONENT = 1e7


def loss_label(name: str) -> str:
    return f"{name.replace('_', ' ')} loss".strip()


def number_format(values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
    """One way to write all of a column's ``values``: the typical one gets so many ``digits``."""
    sizes = sorted(abs(value) for value in values if math.isfinite(value) and value)
    typical = sizes[(len(sizes) - 1) // 2] if sizes else 1
    places = digits - 1 - math.floor(math.log10(typical))
    has_exponent = places > 8 or typical >= EXPONENT or max(sizes, default=0) >= 1e12

    def write(value: float) -> str:
        if math.isnan(value):
            return ""
        if not sizes:  # the bound of a risk of 0 must not be rounded to 0
            return f"{value:z.{digits}g}"
        if has_exponent or abs(value) >= 1e15:
            return f"{value:.{digits - 1}e}"
        return f"{value:z,.{max(places, 0)}f}"

    return write


@dataclass
class TextTable:
    """Cells of plain text. ``best`` holds the (row, column) places to emphasise."""

    #: The characters that fit across a page, and across a paper's.
    WIDTH: ClassVar[int] = 118
    PAPER: ClassVar[int] = 108
    #: A cell with more characters may take several lines.
    LONG: ClassVar[int] = 36

    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)
    #: Sentences to show below it.
    notes: list[str] = field(default_factory=list)
    #: The columns of words, which are flush left.
    left: Sequence[int] = (0,)
    #: The stem of its own file, if it has one.
    name: str = ""
    #: The columns that hold the user's own text, which is never taken for the name of a risk.
    literal: Sequence[int] = ()

    def parts(self, room: int = WIDTH) -> list[list[int]]:
        """The columns in runs that fit across a page. Each run starts with the first column."""

        def width(column: int) -> int:
            cells = [*self.header[column].split(), *(row[column] for row in self.rows)]
            longest = max(map(len, cells), default=0)
            return 2 + (longest if longest <= self.LONG else 2 * self.LONG // 3)

        parts = [[0]]
        for column in range(1, len(self.header)):
            if len(parts[-1]) > 1 and sum(map(width, [*parts[-1], column])) > room:
                parts.append([0])
            parts[-1].append(column)
        return parts

    def markdown(self) -> str:
        def escape(text: str) -> str:
            # An underscore between letters or digits is no markup, and risk names are full of them.
            marked = re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
            return marked.replace("\n", " ")

        lines = [list(map(escape, self.header)), [":--"] + ["--:"] * (len(self.header) - 1)]
        for r, row in enumerate(self.rows):
            lines.append(
                [
                    f"**{escape(x)}**" if (r, c) in self.best else escape(x)
                    for c, x in enumerate(row)
                ]
            )
        body = "".join(f"| {' | '.join(x)} |\n" for x in lines)
        notes = "".join(f"\n{escape(note)}\n" for note in self.notes)
        return f"## {escape(self.title)}\n\n{body}{notes}"

    def latex(self) -> str:
        """A ``table`` environment that needs the booktabs package."""
        header = [
            latex.escape(text) if c in self.literal else latex.label(text)
            for c, text in enumerate(self.header)
        ]
        rows = [[latex.label(first), *map(latex.figure, rest)] for first, *rest in self.rows]
        if 0 in self.literal:
            rows = [list(map(latex.escape, row)) for row in self.rows]
        for r, c in self.best:
            bold_powers = r"\boldmath " if "^" in rows[r][c] else ""
            rows[r][c] = rf"\textbf{{{bold_powers}{rows[r][c]}}}"

        lines = [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex.escape(self.title)}}}",
        ]
        lines += [rf"\label{{tab:{self.name.replace('_', '-')}}}"] if self.name else []
        for columns in self.parts(self.PAPER):
            sides = "".join("l" if c in self.left else "r" for c in columns)
            head, *body = (" & ".join(row[c] for c in columns) + r" \\" for row in [header, *rows])
            lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *body]
            lines += [r"\bottomrule", r"\end{tabular}\par\smallskip"]
        notes = [ABOUT_WARNED if note.startswith(WARNED) else note for note in self.notes]
        lines += [rf"{latex.escape(note)}\par" for note in dict.fromkeys(notes)]
        return "\n".join([*lines, r"\end{table}", ""])
