"""Models side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from riskrun.reports.plots.style import COLOURS, Target, as_label, canvas

BEATEN = "#8c8c8c"


def _draw_intervals(axes: Axes, values: np.ndarray, ends: np.ndarray, beaten: np.ndarray) -> None:
    rows, bounded = np.arange(len(values)), np.isfinite(ends).all(1)
    colours = np.where(beaten, BEATEN, COLOURS[0])
    axes.hlines(rows[bounded], ends[bounded, 0], ends[bounded, 1], colors=colours[bounded].tolist())
    fill = np.where(bounded, colours, "white").tolist()
    axes.scatter(values, rows, 30, fill, edgecolors=colours.tolist(), zorder=3)
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)


def plot_intervals(
    target: Target,
    models: Sequence[str],
    risks: Sequence[str],
    values: np.ndarray,
    ends: np.ndarray,
    caption: str,
    against: Sequence[str] | None = None,
    beaten: np.ndarray | None = None,
    rates: Sequence[int] = (),
) -> None:
    """A panel per risk, from ``values[model, risk]`` and ``ends[model, risk, 2]``.

    With ``against``, the values are differences from that model, which each risk has one of.
    What is ``beaten[model, risk]`` is grey, and the panels numbered in ``rates`` are in per cent.
    """
    labels = [as_label(name, 44) for name in models]
    columns = 2 if len(risks) == 4 else min(3, len(risks))
    size = (2.8 + 0.08 * max(map(len, labels)) / columns, 0.9 + 0.24 * len(models))
    if columns < 3:
        size = (size[0] + 3.5 / columns**2, size[1] + 0.3)
    beaten = np.zeros(values.shape, bool) if beaten is None else beaten
    if not np.isfinite(ends).all():
        caption += " A hollow point has no interval."
    with canvas(target, len(risks), columns, size, caption, sharey=True) as (_, panels):
        for r, axes in enumerate(panels):
            _draw_intervals(axes, values[:, r], ends[:, r], beaten[:, r])
            if r in rates:
                axes.xaxis.set_major_formatter(PercentFormatter(1))
            elif 1e3 < np.abs(values[:, r]).max() < 1e7:
                axes.xaxis.set_major_formatter("{x:,.8g}")
            axes.set_title(as_label(risks[r]), y=1)
            if against is not None:
                axes.axvline(0, color="black", linewidth=0.8)
                axes.set_xlabel(f"minus {as_label(against[r], 30)}", fontsize=9)
        panels[0].set_yticks(range(len(models)), labels)


def plot_table(
    target: Target, header: Sequence[str], rows: Sequence[Sequence[str]], caption: str
) -> None:
    """Text cells as a picture. The first column is flush left, and the rest flush right."""
    cells = [header, *rows]
    lengths = [
        max(len(part) for row in cells for part in row[k].split("\n")) for k in range(len(header))
    ]
    edges = np.cumsum([0.083 * length + 0.2 for length in lengths])
    size = (max(float(edges[-1]), 7.0), 0.28 * len(cells) + 0.5)
    with canvas(target, size=size, caption=caption) as (_, (axes,)):
        axes.set(xlim=(0, edges[-1]), ylim=(len(rows) + 0.6, -1.2))
        axes.set_axis_off()
        for r, row in enumerate(cells):
            for k, text in enumerate(row):
                x, align = (edges[k], "right") if k else (0, "left")
                axes.text(x, r or -0.3, as_label(text), ha=align, va="center")
        axes.hlines([-1.15, 0.45, len(rows) + 0.55], 0, edges[-1], color="black", linewidth=0.8)
