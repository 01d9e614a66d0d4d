"""Tables of text, their numbers, and their forms as Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

#: Marks a model whose run warned of it.
WARNED = "†"


def loss_label(name: str) -> str:
    return f"{name.replace('_', ' ')} loss".strip()


def number_format(values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
    """One way to write all of a column's ``values``: the typical one gets so many ``digits``."""
    sizes = sorted(abs(value) for value in values if math.isfinite(value) and value)
    places = digits - 1 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])) if sizes else 0

    def write(value: float) -> str:
        if math.isnan(value):
            return ""
        if not sizes:  # the bound of a risk of 0 must not be rounded to 0
            return f"{value:z.{digits}g}"
        if places > 8 or abs(value) >= 1e10:
            return f"{value:.{digits - 1}e}"
        return f"{value:z,.{max(places, 0)}f}"

    return write


_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "†": r"\dag{}",
    "\n": " ",
}


@dataclass
class TextTable:
    """Cells of plain text. ``best`` holds the (row, column) places to emphasise."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)
    #: Sentences to show below it.
    notes: list[str] = field(default_factory=list)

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

        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in text)

        def row(r: int, cells: list[str]) -> str:
            marked = [
                rf"\textbf{{{escape(x)}}}" if (r, c) in self.best else escape(x)
                for c, x in enumerate(cells)
            ]
            return " & ".join(marked) + r" \\"

        lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape(self.title)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule"]
        lines += [row(-1, self.header), r"\midrule", *(row(r, x) for r, x in enumerate(self.rows))]
        lines += [r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\par{{\footnotesize {escape(note)}}}" for note in self.notes]
        return "\n".join([*lines, r"\end{table}", ""])
