"""One look for every plot: Okabe and Ito's colour-blind-safe palette, with line styles to match."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from riskrun.files import atomic
from riskrun.reports.plots.margins import CAPTION_LINE, LEGEND_LINE, set_margins
from riskrun.reports.plots.png import png

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "os^DvPX*"

#: A file, several files that differ in format, or a buffer for a PNG.
Target = Path | list[Path] | io.BytesIO

_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.dpi": 150,
    "savefig.dpi": 150,
    "text.usetex": False,
    "text.parse_math": True,
}


def as_label(text: object, limit: int = 70) -> str:
    """A user's text as a label: dollar signs stay dollar signs, and a long middle is cut."""
    text = str(text)
    if len(text) > limit:
        text = text[: limit // 2] + "…" + text[1 - limit // 2 :]
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def line(k: int) -> dict[str, Any]:
    """The style of the k-th series. No two of the first 28 are alike."""
    return {"color": COLOURS[k % len(COLOURS)], "linestyle": DASHES[k % len(DASHES)]}


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A legend at the foot, in room that is added for it."""
    fitting = int(figure.get_figwidth() / (0.085 * max(map(len, labels)) + 0.7))
    columns = max(1, min(len(labels), fitting))
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def legend_below(figure: Figure, source: Axes) -> None:
    """One legend for all panels, which have the series of ``source``."""
    add_legend(figure, *source.get_legend_handles_labels())


def _save(figure: Figure, file: BinaryIO, format: str) -> None:
    if format != "png":
        figure.savefig(file, format=format)
        return
    drawing = figure.canvas
    assert isinstance(drawing, FigureCanvasAgg)
    drawing.draw()
    file.write(png(np.asarray(drawing.buffer_rgba()), figure.dpi))


@contextmanager
def sheet(target: Target, width: float, height: float, caption: str = "") -> Iterator[Figure]:
    """An empty figure of so many inches below its caption, which is saved when the block ends."""
    lines = textwrap.wrap(caption, int(width * 13.5))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height + CAPTION_LINE * len(lines)))
        FigureCanvasAgg(figure)  # it remembers the sizes of texts from one pass to the next
        if lines:
            figure.suptitle("\n".join(lines).replace("$", r"\$"), fontsize=9.5)
        yield figure
        if isinstance(target, io.BytesIO):
            _save(figure, target, "png")
            return
        for path in target if isinstance(target, list) else [target]:
            with atomic(path) as file:
                _save(figure, file, path.suffix[1:])


@contextmanager
def canvas(
    target: Target,
    panels: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (5.6, 3.8),
    caption: str = "",
    plain: bool = False,
    **sharing: Any,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of ``panels``, each of ``size`` inches, that is saved when the block ends.

    ``plain`` panels stand in one row, and have numbers on their axes and no titles. They are laid
    out without measuring their texts, which halves the time.
    """
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    with sheet(target, size[0] * columns, size[1] * rows, caption) as figure:
        figure.set_layout_engine(None if plain else "constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        for spare in axes[panels:]:
            spare.remove()
        yield figure, axes[:panels]
        if (engine := figure.get_layout_engine()) is None:
            set_margins(figure, axes, size[1])
        else:  # once for all formats, and without the trial drawing that savefig would make
            engine.execute(figure)
            figure.set_layout_engine(None)
