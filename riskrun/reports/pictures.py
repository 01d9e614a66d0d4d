"""A page's plots. Each is also a PNG and a PDF file."""

from pathlib import Path
from typing import NamedTuple

from riskrun.reports.rendering import as_source


def picture_paths(folder: Path, stem: str) -> list[Path]:
    return [folder / f"{stem}.png", folder / f"{stem}.pdf"]


class Picture(NamedTuple):
    """The arguments of the pages' ``picture``."""

    title: str
    note: str
    source: str

    @classmethod
    def of(cls, title: str, note: str, png: Path) -> "Picture":
        return cls(title, note.strip(), as_source(png.read_bytes()))
