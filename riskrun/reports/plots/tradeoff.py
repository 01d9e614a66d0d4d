"""The mean against the tail."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from riskrun.reports.plots.style import MARKERS, Target, as_label, canvas, legend_below, line

#: Points that are nearer than these shares of the axes have one label.
NEAR = np.array([0.07, 0.045])


class Series(NamedTuple):
    """``points[point, (x, y), (value, lower, upper)]``. Several are joined, and have ``labels``."""

    name: str
    points: np.ndarray
    labels: Sequence[str] = ()


def _draw(axes: Axes, series: Series, k: int) -> None:
    (x, left, right), (y, below, above) = series.points.transpose(1, 2, 0)
    bars = {"color": line(k)["color"], "alpha": 0.35, "linewidth": 1.2}
    across, up = np.isfinite(right - left), np.isfinite(above - below)
    axes.hlines(y[across], left[across], right[across], **bars)
    axes.vlines(x[up], below[up], above[up], **bars)
    style: dict[str, Any] = line(k) | ({} if series.labels else {"linestyle": ""})
    axes.plot(x, y, marker=MARKERS[k % len(MARKERS)], label=as_label(series.name), **style)


def _annotate(axes: Axes, series: Series, k: int) -> None:
    near = NEAR * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    spots: list[tuple[np.ndarray, list[str]]] = []
    for point, label in zip(series.points[..., 0], series.labels, strict=False):
        if spots and (np.abs(point - spots[-1][0]) < near).all():
            spots[-1][1].append(label)
        else:
            spots.append((point, [label]))
    for (x, y), labels in spots:
        text = ", ".join(labels) if len(labels) < 4 else f"{labels[0]} to {labels[-1]}"
        look = {"color": line(k)["color"], "fontsize": 9}
        axes.annotate(text, (x, y), (5, 5), textcoords="offset points", **look)


def plot_tradeoff(target: Target, drawn: Sequence[Series], x: str, y: str) -> None:
    with canvas(target, size=(7.5, 3.7), plain=True) as (figure, (axes,)):
        for k, series in enumerate(drawn):
            _draw(axes, series, k)
        for k, series in enumerate(drawn):
            _annotate(axes, series, k)
        axes.set(xlabel=as_label(x), ylabel=as_label(y))
        axes.locator_params(nbins=6)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.8g}")
        legend_below(figure, axes)
