"""Self-contained pages."""  # TRANSITION

import base64
import datetime
import os
from collections.abc import Iterable
from importlib.resources import files as resources
from pathlib import Path
from typing import Any

import jinja2

from riskrun import __version__, files
from riskrun.errors import listing

_PNG = "data:image/png;base64,"
#: A page's pixels for each of a plot's, which has 150 to the inch.
SCALE = 0.64
#: The most input files that a page names.
NAMED = 8


def as_source(png: bytes) -> str:
    return _PNG + base64.b64encode(png).decode()


def _shown_width(source: str) -> int:
    header = base64.b64decode(source.removeprefix(_PNG)[:32])
    return round(SCALE * int.from_bytes(header[16:20]))


def _as_named(path: str | os.PathLike[str]) -> str:
    """From the working folder, if it lies there."""
    here, given = Path.cwd(), Path(path)
    return str(given.relative_to(here) if here in given.parents else path)


def write_page(
    folder: Path, template: str, inputs: Iterable[str | os.PathLike[str]] = (), **content: Any
) -> None:
    """Write ``report.html``, which names the files ``inputs``. All ``content`` is escaped."""
    loader = jinja2.FunctionLoader(
        lambda name: (resources("riskrun.reports") / name).read_text("utf-8")
    )
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    pages.filters["shown_width"] = _shown_width
    origin = {
        "inputs": listing(dict.fromkeys(map(_as_named, inputs)), NAMED),
        "date": datetime.date.today().isoformat(),
        "version": __version__,
    }
    page = pages.get_template(template).render(**origin, **content)
    files.write_text(folder / "report.html", page)
