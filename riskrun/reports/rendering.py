"""Self-contained pages."""

import base64
from importlib.resources import files as resources
from pathlib import Path
from typing import Any

import jinja2

from riskrun import files


def as_source(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def write_page(folder: Path, template: str, **content: Any) -> None:
    """Write ``report.html``. Everything in ``content`` is escaped."""
    loader = jinja2.FunctionLoader(
        lambda name: (resources("riskrun.reports") / name).read_text("utf-8")
    )
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    files.write_text(folder / "report.html", pages.get_template(template).render(**content))
