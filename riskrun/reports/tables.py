"""A table of text cells, and its forms as aligned text, Markdown and LaTeX.

Cells hold plain text, much of it the user's own: the names of models, groups and files. Each form
escapes it, so that no name can turn into markup.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from riskrun.errors import EXPONENT, InputError, amount

if TYPE_CHECKING:
    import pandas as pd

#: Follows the name of a model whose run ended with a warning, and starts the note that quotes it.
WARNED = "†"
ABOUT_WARNED = f"{WARNED} A run of this setting ended with a warning."

#: Stands in a table of numbers for one that is missing.
MISSING = "\N{EN DASH}"


def number_format(values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
    """A function that writes all of a column's ``values`` to the same number of places.

    The median value gets ``digits`` significant digits. NaN becomes an empty cell.

    >>> list(map(number_format([0.5, 12.0, 1500.0]), [0.5, 1500.0]))
    ['0.50', '1,500.00']
    """
    sizes = sorted(abs(value) for value in values if math.isfinite(value) and value)
    typical = sizes[(len(sizes) - 1) // 2] if sizes else 1
    places = digits - 1 - math.floor(math.log10(typical))
    has_exponent = places > 8 or typical >= EXPONENT

    def write(value: float) -> str:
        if math.isnan(value):
            return ""
        if not sizes:  # a small upper bound on a risk of 0 must not be rounded to 0
            return amount(value, digits)
        if has_exponent or abs(value) >= EXPONENT:
            return f"{value:z.{digits - 1}e}"
        return f"{value:z,.{max(places, 0)}f}"

    return write


def mean_cells(
    means: Iterable[float], spreads: Iterable[float], is_share: bool, sign: str = "%"
) -> list[str]:
    """Each mean ± its spread, all to the same number of places. Shares are in percent.

    >>> mean_cells([0.5, 0.25, math.nan], [0.01, math.nan, math.nan], is_share=True)
    ['50.0% ± 1.0', '25.0%', '']
    """
    means = list(means)
    write = (lambda x: f"{100 * x:z.1f}") if is_share else number_format(means)

    def cell(mean: float, spread: float) -> str:
        text = "" if math.isnan(mean) else write(mean) + sign * is_share
        if not text or math.isnan(spread):
            return text
        return f"{text} ± {f'{spread:.1e}' if 'e' in text else write(spread)}"

    return list(map(cell, means, spreads))


def interval_cells(
    estimates: Iterable[Sequence[float]], write: Callable[[float], str]
) -> list[str]:
    """Each (value, lower, upper) as a cell. It has brackets if the interval is known.

    >>> interval_cells([(2, 1, 3), (2, -math.inf, math.inf), [math.nan] * 3], str)
    ['2 [1 to 3]', '2', '']
    """
    cells = []
    for value, lower, upper in estimates:
        ends = f" [{write(lower)} to {write(upper)}]" if math.isfinite(upper - lower) else ""
        cells.append("" if math.isnan(value) else write(value) + ends)
    return cells


def cell_text(value: Any) -> str:
    """A float to four significant digits, and anything else as ``str`` writes it."""
    return number_format([value])(value) if isinstance(value, float) else str(value)


@dataclass
class TextTable:
    """A table whose cells are already formatted. It is one kind of section of a ``Report``."""

    #: The characters that fit across an HTML page, and across a page of a paper.
    WIDTH: ClassVar[int] = 118
    PAPER_WIDTH: ClassVar[int] = 108
    #: The rows that fit on a page of a paper.
    PAPER_ROWS: ClassVar[int] = 52
    #: On an HTML page, a cell with more characters than this may take several lines.
    LONG: ClassVar[int] = 36

    title: str
    header: list[str]
    rows: list[list[str]]
    #: The (row, column) of each cell to set in bold.
    best: set[tuple[int, int]] = field(default_factory=set)
    #: Paragraphs to show below the table.
    notes: list[str] = field(default_factory=list)
    #: The columns that are flush left. The others are flush right.
    left: Sequence[int] = (0,)
    #: The stem of the table's own ``.tex`` file, if it has one.
    name: str = ""
    #: The columns of the user's own text, which LaTeX must not typeset as the name of a risk.
    literal: Sequence[int] = ()
    #: The rows whose first cell is such text.
    named_rows: Sequence[int] = ()
    #: The cells to underline.
    close: set[tuple[int, int]] = field(default_factory=set)

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame", title: str = "", left: Sequence[int] | None = None
    ) -> Self:
        """A table of a frame's rows. By default its text columns are flush left."""
        rows = list(frame.itertuples(index=False))
        if left is None:
            left = [c for row in rows[:1] for c, value in enumerate(row) if isinstance(value, str)]
        cells = [list(map(cell_text, row)) for row in rows]
        return cls(title, list(map(str, frame.columns)), cells, left=left)

    def add_column(
        self,
        heading: str,
        cells: Iterable[str],
        best: Iterable[bool] = (),
        close: Iterable[bool] = (),
    ) -> None:
        """``best`` and ``close`` say which of the ``cells`` are bold, and which underlined."""
        self.best |= {(r, len(self.header)) for r, is_best in enumerate(best) if is_best}
        self.close |= {(r, len(self.header)) for r, is_close in enumerate(close) if is_close}
        self.header.append(heading)
        for row, cell in zip(self.rows, cells, strict=True):
            row.append(cell)

    def parts(self, width: int = WIDTH, wraps: bool = True) -> list[list[int]]:
        """Split the columns into parts of at most ``width`` characters. Each repeats column 0.

        ``wraps`` says that a heading or a long cell may take several lines.
        """

        def column_width(column: int) -> int:
            heading = self.header[column].split() if wraps else [self.header[column]]
            longest = max(map(len, [*heading, *(row[column] for row in self.rows)]), default=0)
            return 2 + (longest if longest <= self.LONG or not wraps else 2 * self.LONG // 3)

        parts = [[0]]
        for column in range(1, len(self.header)):
            if len(parts[-1]) > 1 and sum(map(column_width, [*parts[-1], column])) > width:
                parts.append([0])
            parts[-1].append(column)
        return parts

    def aligned(self, width: int = WIDTH) -> str:
        """The header and the rows in columns. A titled table of numbers is split to fit."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        rows = [self.header, ["-" * size for size in widths], *self.rows]

        def line(row: list[str], columns: Sequence[int]) -> str:
            cells = [f"{row[c]:{'<' if c in self.left else '>'}{widths[c]}}" for c in columns]
            return "  ".join(cells).rstrip()

        may_split = self.title and set(self.left) == {0}
        parts = self.parts(width, wraps=False) if may_split else [list(range(len(self.header)))]
        return "\n\n".join("\n".join(line(row, columns) for row in rows) for columns in parts)

    def markdown(self) -> str:
        """A heading, the table, and its notes."""
        rows = [list(map(escape_markdown, row)) for row in self.rows]
        for r, c in self.best:
            rows[r][c] = f"**{rows[r][c]}**"
        for r, c in self.close:
            rows[r][c] = f"<ins>{rows[r][c]}</ins>"
        header = list(map(escape_markdown, self.header))
        alignment = [":--" if c in (0, *self.left) else "--:" for c in range(len(header))]
        body = "".join(f"| {' | '.join(row)} |\n" for row in [header, alignment, *rows])
        notes = "".join(f"\n{escape_markdown(note)}\n" for note in self.notes)
        return f"## {escape_markdown(self.title)}\n\n{body}{notes}"

    def latex(self) -> str:
        """A ``table`` environment, which needs the booktabs package."""
        header = [
            _escape_latex(text) if c in self.literal else _latex_label(text)
            for c, text in enumerate(self.header)
        ]
        if 0 in self.literal:
            rows = [list(map(_escape_latex, row)) for row in self.rows]
        else:
            rows = [[_latex_label(first), *map(_latex_numbers, rest)] for first, *rest in self.rows]
        for r in self.named_rows:
            rows[r][0] = _escape_latex(self.rows[r][0])
        for r, c in self.close:
            rows[r][c] = rf"\underline{{{rows[r][c]}}}"
        for r, c in self.best:
            bold_powers = r"\boldmath " if "^" in rows[r][c] else ""
            rows[r][c] = rf"\textbf{{{bold_powers}{rows[r][c]}}}"

        opening = [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines = [*opening, rf"\caption{{{_latex_label(self.title)}}}"]
        if self.name:
            lines.append(rf"\label{{tab:{re.sub('[^a-zA-Z0-9.]', '-', self.name)}}}")
        for k, columns in enumerate(self.parts(self.PAPER_WIDTH, wraps=False)):
            if k and k % max(1, self.PAPER_ROWS // (len(rows) + 3)) == 0:  # the page is full
                lines += [r"\end{table}", *opening]
            sides = "".join("l" if c in self.left else "r" for c in columns)
            head, *body = (" & ".join(row[c] for c in columns) + r" \\" for row in [header, *rows])
            lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *body]
            lines += [r"\bottomrule", r"\end{tabular}\par\smallskip"]
        # A warning's advice is for the user, and not for the readers of a paper.
        notes = [ABOUT_WARNED if note.startswith(WARNED) else note for note in self.notes]
        lines += [rf"{_escape_latex(note)}\par" for note in dict.fromkeys(notes)]
        return "\n".join([*lines, r"\end{table}", ""])


def escape_markdown(text: str) -> str:
    # An underscore between letters or digits is not markup, and risk names are full of them.
    escaped = re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(escaped.splitlines())


# LaTeX

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would belong to the \\ before them
    "*": "{*}",
    "†": r"\dag{}",
    MISSING: "--",
}
_LATEX_SYMBOLS = {
    "±≤≥≠≈∞−∈√ℓ∇": "pm leq geq neq approx infty mathord- in surd ell nabla",
    "αβγδεζηθικλμ": "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu",
    "νξπρστυφχψω": "nu xi pi rho sigma tau upsilon varphi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
}
_LATEX_ESCAPES |= {
    character: f"$\\{name}$"
    for characters, names in _LATEX_SYMBOLS.items()
    for character, name in zip(characters, names.split(), strict=True)
}
#: The characters that pdfLaTeX can set without any package.
_IN_PDFLATEX = re.compile("(?![«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[ -~¡-ž—‘’“”…‡•→←€™]")
#: A whole document around some tables.
LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs}
\begin{document}
%s
\end{document}
"""
#: How a paper prints a family of risks, where capitalising its name is not enough.
_PRINTED_FAMILIES = {
    "cvar": "CVaR",
    "inverted_cvar": "Inverted CVaR",
    "value_at_risk": "VaR",
    "doro": "DORO",
    "hrm": "HRM",
    "cpt": "CPT",
    "kl": "KL",
    "chi_square": r"$\chi^2$",
    "mean_variance": "Mean--variance",
    "group_max": "Worst group",
    "group_cvar": "Group CVaR",
}
_PRINTED_ACCURACIES = {"accuracy": "Accuracy", "worst_group_accuracy": "Worst-group accuracy"}
#: One term of a risk's name: its family, its parameters, and any smoothing.
_TERM = re.compile(r"([a-z]+(?:_[a-z]+)*)((?:_-?\d[\d.]*(?:e[+-]\d+)?)*)(?:_smoothed_([\d.e-]+))?")
_POWER = re.compile(r"(-?\d\.\d+)e([+-]\d+)")


def _escape_latex(text: str) -> str:
    return "".join(map(_latex_character, unicodedata.normalize("NFC", text)))


def _latex_character(character: str) -> str:
    r"""Where pdfLaTeX would stop at a character, it prints its plain letter or else its number.

    >>> print(_latex_character("ę"), _latex_character("中"))
    \ifdefined\Umathchar ę\else e\fi{} \ifdefined\Umathchar 中\else U+4E2D\fi{}
    """
    if character in _LATEX_ESCAPES or _IN_PDFLATEX.match(character):
        return _LATEX_ESCAPES.get(character, character)
    if not character.isprintable():
        return " "
    plain = re.sub("[^a-zA-Z0-9]", "", unicodedata.normalize("NFKD", character))
    return rf"\ifdefined\Umathchar {character}\else {plain or f'U+{ord(character):04X}'}\fi{{}}"


def _latex_numbers(text: str) -> str:
    r"""A cell of numbers, with exponents as powers of ten.

    >>> print(_latex_numbers("1.20e+10 ± 0.5"))
    $1.20\times10^{10}$ $\pm$ 0.5
    """
    escaped = _escape_latex(text)
    return _POWER.sub(lambda power: rf"${power[1]}\times10^{{{int(power[2])}}}$", escaped)


def _latex_label(text: str) -> str:
    """A heading or a setting's label, with the names of risks as a paper prints them.

    >>> print(_latex_label("cvar_0.05, weight_decay=0.1"))
    CVaR$_{0.05}$, weight decay = 0.1
    >>> print(_latex_label("root of hrm_0.3_0.4"))
    Root of HRM$_{0.3, 0.4}$
    """
    parts = []
    for part in text.split(", "):
        key, is_setting, value = part.partition("=")
        if is_setting:
            parts.append(_escape_latex(f"{re.sub('[._]', ' ', key)} = {value}"))
        else:
            words = " ".join(map(_latex_word, part.split(" "))).replace(" Mean", " mean")
            parts.append(words if parts else words[:1].upper() + words[1:])
    return ", ".join(parts)


def _latex_word(word: str) -> str:
    from riskrun import risks  # it imports torch, which a table on the terminal does not need

    if word in _PRINTED_ACCURACIES:
        return _PRINTED_ACCURACIES[word]
    try:
        is_risk = risks.parse(word).name == word
    except InputError:
        is_risk = False
    return _TERM.sub(_latex_term, word).replace("*", r"\,") if is_risk else _escape_latex(word)


def _latex_term(term: re.Match[str]) -> str:
    family, parameters, smoothing = term.groups()
    text = _PRINTED_FAMILIES.get(family, family.replace("_", " ").capitalize())
    if parameters:
        text += f"$_{{{parameters[1:].replace('_', ', ')}}}$"
    return text + (f" (smoothed by {smoothing})" if smoothing else "")
