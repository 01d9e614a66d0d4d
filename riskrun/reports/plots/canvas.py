"""What every plot shares: its style, its figure, its margins, and how it is saved.

A small run spends much of its time on plots, so two steps bypass the libraries. Simple figures get
their margins from a count of digits, since matplotlib's layout adds 50% to a plot's time. PNG files
are written without the row filters that make Pillow's writer three times as slow.

All lengths are in inches.
"""

import math
import struct
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from riskrun.files import atomic

#: Where to save a plot: one file, or several whose suffixes name their formats.
Target = Path | list[Path]

#: Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "os^DvPX*"

#: The height of one line of a caption, and of a legend.
CAPTION_LINE, LEGEND_LINE = 0.18, 0.22
#: The width of a digit, the room for an axis's label, and the room for a row of tick labels.
DIGIT_WIDTH, LABEL_ROOM, TICKS_ROOM = 0.089, 0.24, 0.28
#: Kept free to the right of a panel, where the last tick label overhangs, and above it.
OVERHANG, HEADROOM = 0.25, 0.16

_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titley": 1,  # at a fixed height, so that matplotlib measures no text to place it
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
    """A user's text, cut in the middle to ``limit`` characters and safe for matplotlib.

    Unescaped, dollar signs would start a formula, and a leading underscore hide a legend's entry.
    """
    text = str(text)
    if len(text) > limit:
        text = text[: limit // 2] + "…" + text[1 - limit // 2 :]
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def colour(k: int) -> str:
    """The colour of the k-th series."""
    return COLOURS[k % len(COLOURS)]


def line_style(k: int) -> dict[str, Any]:
    """The colour and dashes of the k-th series. No two of the first 28 are alike."""
    return {"color": colour(k), "linestyle": DASHES[k % len(DASHES)]}


def draw_lines(axes: Axes, x: Any, curves: Mapping[str, Any], **style: Any) -> None:
    """A labelled line for each curve's values at ``x``."""
    for k, (name, values) in enumerate(curves.items()):
        axes.plot(x, values, label=as_label(name), **line_style(k), **style)


def format_ticks(axis: Axis, is_rate: bool = False) -> None:
    """Rates in per cent, and large values as in 20k. Call it once the axis has its data."""
    if is_rate:
        axis.set_major_formatter(PercentFormatter(1))
    elif np.abs(axis.get_view_interval()).max() >= 1e4:
        axis.set_major_formatter(EngFormatter(sep=""))


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Put a legend at the foot of the figure, which grows to make room for it."""
    fitting = int(figure.get_figwidth() / (0.085 * max(map(len, labels)) + 0.7))
    columns = max(1, min(len(labels), fitting))
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


@contextmanager
def blank_figure(
    target: Target, width: float, height: float, caption: str = ""
) -> Iterator[Figure]:
    """A figure with this much room below its caption. It is saved when the block ends."""
    lines = textwrap.wrap(caption, int(width * 13.5))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height + CAPTION_LINE * len(lines)))
        canvas = FigureCanvasAgg(figure)  # it keeps the sizes of texts from one pass to the next
        if lines:
            figure.suptitle("\n".join(lines).replace("$", r"\$"), fontsize=9.5)
        yield figure
        for path in target if isinstance(target, list) else [target]:
            with atomic(path) as file:
                if path.suffix == ".png":
                    canvas.draw()
                    file.write(_encode_png(np.asarray(canvas.buffer_rgba()), figure.dpi))
                else:
                    figure.savefig(file, format=path.suffix[1:])


@contextmanager
def subplots(
    target: Target,
    count: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (5.6, 3.8),
    caption: str = "",
    *,
    sharey: bool = False,
    quick_layout: bool = False,
) -> Iterator[list[Axes]]:
    """The axes of ``count`` panels, each of ``size``. They are saved when the block ends.

    The labelled series of the first panel make a legend for all. ``quick_layout`` measures no
    text: it suits one row of panels that have no titles, and numbers as their tick labels.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with blank_figure(target, size[0] * columns, size[1] * rows, caption) as figure:
        figure.set_layout_engine(None if quick_layout else "constrained")
        grid = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
        panels = grid[:count]
        for spare in grid[count:]:
            spare.remove()
        yield panels
        handles, labels = panels[0].get_legend_handles_labels()
        if labels:
            add_legend(figure, handles, labels)
        if (engine := figure.get_layout_engine()) is None:
            _set_margins(figure, panels, size[1])
        else:  # once for all formats, and without the trial drawing that savefig would make
            engine.execute(figure)
            figure.set_layout_engine(None)


def place_caption(figure: Figure) -> float:
    """Move the caption to the very top. Returns the height at which the room below it starts."""
    top = figure.get_figheight()
    if not (caption := figure.get_suptitle()):
        return top
    figure.texts[0].set_y(1 - 0.05 / top)
    return top - CAPTION_LINE * len(caption.splitlines())


def _set_margins(figure: Figure, panels: Sequence[Axes], height: float) -> None:
    """Place one row of panels under the caption."""
    (width, total), top = figure.get_size_inches(), place_caption(figure)
    ticks = [axes.yaxis.get_major_formatter().format_ticks([*axes.get_yticks()]) for axes in panels]
    left = LABEL_ROOM + 0.14 + DIGIT_WIDTH * max(len(tick) for own in ticks for tick in own)
    figure.subplots_adjust(
        left=left / width,
        right=1 - OVERHANG / width,
        top=(top - HEADROOM) / total,
        bottom=(top - height + LABEL_ROOM + TICKS_ROOM + 0.06) / total,
        wspace=(left + OVERHANG) / (width / len(panels) - left - OVERHANG),
    )


def _encode_png(pixels: np.ndarray, dpi: float) -> bytes:
    """The PNG file of uint8 ``pixels[height, width, 4]``."""
    (height, width, _), per_metre, rgba = pixels.shape, round(dpi / 0.0254), 6
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # a leading 0 means "no filter"
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, rgba, 0, 0, 0),
        b"pHYs": struct.pack(">IIB", per_metre, per_metre, 1),
        b"IDAT": zlib.compress(rows.data, 1),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
