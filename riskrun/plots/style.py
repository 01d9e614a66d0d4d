"""One look for every plot: Okabe and Ito's colour-blind-safe palette, with line styles to match."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskrun.files import atomic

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


def legend_below(figure: Figure, source: Axes) -> None:
    """One legend for all panels, in room that is added for it."""
    handles, labels = source.get_legend_handles_labels()
    width = figure.get_figwidth()
    columns = max(1, min(len(labels), int(width / (0.085 * max(map(len, labels)) + 0.7))))
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


@contextmanager
def canvas(
    target: Target,
    panels: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (5.6, 3.8),
    caption: str = "",
    **sharing: Any,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of ``panels``, each of ``size`` inches, that is saved when the block ends."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    lines = textwrap.wrap(caption, int(size[0] * columns * 13.5))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        height = size[1] * rows + 0.18 * len(lines)
        figure = Figure((size[0] * columns, height), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        for spare in axes[panels:]:
            spare.remove()
        if lines:
            figure.suptitle("\n".join(lines).replace("$", r"\$"), fontsize=9.5)
        yield figure, axes[:panels]
        if isinstance(target, io.BytesIO):
            figure.savefig(target, format="png")
            return
        for path in target if isinstance(target, list) else [target]:
            with atomic(path) as file:
                figure.savefig(file, format=path.suffix[1:])
