"""``Report``: what a command has to say, as a list of sections.

Sections hold plain text and know nothing of their looks. A report renders them for the terminal, as
one self-contained HTML page (``page.html`` is the template), and its tables as Markdown and LaTeX.

>>> table = TextTable("Risks", ["model", "mean"], [["a", "0.25"], ["b", "0.50"]])
>>> print(Report([Answers({"Lowest mean": "a is better than b."}), table]).text())
Lowest mean  a is better than b.
<BLANKLINE>
Risks
<BLANKLINE>
model  mean
-----  ----
a      0.25
b      0.50
"""

import base64
import datetime
import os
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from riskrun import __version__, files
from riskrun.errors import listing
from riskrun.progress import log
from riskrun.reports.tables import LATEX_DOCUMENT, TextTable

if TYPE_CHECKING:
    import jinja2

#: A page's CSS pixels for each pixel of a plot, which gives its text about the page's size.
PICTURE_SCALE = 0.64
#: The most input files that a page names.
MAX_INPUTS = 8
#: The most tables that may follow each other without a page break. LaTeX stops at 52.
MAX_FLOATS = 40


@dataclass
class Answers:
    """What a report leads with: a sentence or two on each topic."""

    by_topic: Mapping[str, str]


@dataclass
class Paragraph:
    """Running text."""

    text: str
    #: Words that the HTML page puts in bold before ``text``. The terminal leaves them out.
    lead: str = ""
    #: False keeps the lines as they are on the terminal, as for a path that a user will copy.
    wrap: bool = True


@dataclass
class Warnings:
    """Paragraphs that the page sets off in a coloured box."""

    items: Sequence[str | Paragraph]

    @property
    def paragraphs(self) -> list[Paragraph]:
        return [Paragraph(item) if isinstance(item, str) else item for item in self.items]


@dataclass
class NumberedList:
    """Items numbered from 1. The page sets ``code`` in a fixed-width font, and cuts it if long."""

    items: Sequence[str]
    title: str = ""
    code: bool = False


@dataclass
class Picture:
    """A PNG file, which the page embeds above its title and note. The terminal leaves it out."""

    title: str
    note: str
    path: Path

    @cached_property  # the file may be in a draft, which moves once the page is written
    def data_url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.path.read_bytes()).decode()

    @cached_property
    def width(self) -> int:
        """Its width on the page, in CSS pixels."""
        from PIL import Image

        with Image.open(self.path) as image:
            return round(PICTURE_SCALE * image.width)


@dataclass
class Folded:
    """Sections that the page shows on a click. The terminal leaves them out."""

    title: str
    sections: Sequence["Section"]

    @classmethod
    def each(cls, sections: Iterable[TextTable | Picture]) -> list["Folded"]:
        """Fold each table or picture away under its own title."""
        return [cls(section.title, [section]) for section in sections]


Section = Answers | Paragraph | Warnings | NumberedList | TextTable | Picture | Folded


def picture_paths(folder: Path, stem: str) -> list[Path]:
    """Where to save a page's plot: first the PNG for its ``Picture``, then a PDF for papers."""
    return [folder / f"{stem}.png", folder / f"{stem}.pdf"]


@dataclass
class Report:
    """Sections in reading order. Empty ones are left out. Only the page uses the other fields."""

    sections: Sequence[Section]
    title: str = ""
    #: The files and folders that the report was made from.
    inputs: Sequence[str | os.PathLike[str]] = ()

    def text(self) -> str:
        """The report for a terminal, wrapped to its width."""
        return "\n\n".join(block for section in self.sections for block in _text_blocks(section))

    def show(self) -> None:
        """Log :meth:`text` after an empty line. The command line prints riskrun's log."""
        if text := self.text():
            log.info("\n%s", text)

    def html(self) -> str:
        """One page that loads no other file. All the sections' text is escaped."""
        return _page_template().render(
            report=self,
            inputs=listing(dict.fromkeys(map(_relative_if_inside, self.inputs)), MAX_INPUTS),
            date=datetime.date.today().isoformat(),
            version=__version__,
        )

    def write_page(self, folder: Path) -> None:
        """Write ``report.html``."""
        files.write_text(folder / "report.html", self.html())

    def write_tables(self, folder: Path) -> None:
        """Write each table to ``tables/NAME.tex``, and all to ``tables.md`` and ``tables.tex``.

        ``report.tex`` has them all as a whole document.
        """
        tables = list(_tables_in(self.sections))
        files.write_text(folder / "tables.md", "\n".join(table.markdown() for table in tables))
        typeset = {table.name: table.latex() for table in tables}
        together, pages = (gap.join(typeset.values()) for gap in ("\n", "\\clearpage\n"))
        fits = together.count(r"\begin{table}") <= MAX_FLOATS
        files.write_text(folder / "tables.tex", together if fits else pages)
        files.write_text(folder / "report.tex", LATEX_DOCUMENT % pages)
        for name, text in typeset.items():
            files.write_text(folder / "tables" / f"{name}.tex", text)


@cache  # each run of a sweep writes a page
def _page_template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda section: type(section).__name__
    text = (resources.files("riskrun.reports") / "page.html").read_text("utf-8")
    return environment.from_string(text)


def _tables_in(sections: Iterable[Section]) -> Iterator[TextTable]:
    for section in sections:
        if isinstance(section, TextTable):
            yield section
        elif isinstance(section, Folded):
            yield from _tables_in(section.sections)


def _relative_if_inside(path: str | os.PathLike[str]) -> str:
    """``path`` relative to the working folder if it lies inside it, and otherwise as given."""
    here, given = Path.cwd(), Path(path)
    return str(given.relative_to(here) if here in given.parents else path)


def wrapped(text: str, first: str = "") -> str:
    """``first`` and then ``text``, wrapped to the terminal with later lines indented to match."""
    return textwrap.fill(
        text,
        max(min(shutil.get_terminal_size().columns, 100), len(first) + 30),
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _text_blocks(section: Section) -> list[str]:
    """A section on the terminal, as blocks that empty lines will separate."""
    blocks = []
    match section:
        case Answers(by_topic):
            width = max(map(len, by_topic), default=0)
            lines = [wrapped(text, f"{topic:<{width}}  ") for topic, text in by_topic.items()]
            blocks = ["\n".join(lines)]
        case Paragraph(text):
            blocks = [wrapped(text) if section.wrap else text]
        case Warnings():
            blocks = [wrapped(item.text) for item in section.paragraphs]
        case NumberedList(items, title) if items:
            lines = [wrapped(item, f"  {number}. ") for number, item in enumerate(items, 1)]
            blocks = ["\n".join([title, *lines] if title else lines)]
        case TextTable() if section.rows:
            width = max(shutil.get_terminal_size().columns, TextTable.WIDTH)
            blocks = [section.title, section.aligned(width), *map(wrapped, section.notes)]
    return [block for block in blocks if block]
