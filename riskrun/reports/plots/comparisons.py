"""Plots that set things side by side: models, settings, a rule's limits, slices and inputs.

An array of *estimates* has (value, lower, upper) on its last axis. An interval with an infinite end
is not drawn.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from riskrun.reports.plots.canvas import (
    COLOURS,
    MARKERS,
    Target,
    as_label,
    colour,
    format_ticks,
    line_style,
    subplots,
)

#: The colour of a model that is beaten, and of a reference line.
GREY = "#858585"
#: Points of a trade-off that are closer than these shares of the x and y axes share one label.
NEAR = np.array([0.07, 0.045])


def draw_intervals(
    axes: Axes,
    labels: Sequence[str],
    estimates: np.ndarray,
    colours: Any = COLOURS[0],
    **style: Any,
) -> None:
    """A labelled row for each of ``estimates[row, 3]``. A point without an interval is hollow."""
    (values, lower, upper), rows = estimates.T, np.arange(len(estimates))
    bounded, colours = np.isfinite(upper - lower), np.broadcast_to(colours, len(rows))
    axes.hlines(rows[bounded], lower[bounded], upper[bounded], colours[bounded].tolist())
    fill = np.where(bounded, colours, "white").tolist()
    axes.scatter(values, rows, 30, fill, edgecolors=colours.tolist(), zorder=3, **style)
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)


# The trade-off between the mean and the tail


class TradeoffSeries(NamedTuple):
    """A curve, whose points each have a label, or else a lone point."""

    name: str
    #: The estimates ``[point, (x, y), 3]``.
    points: np.ndarray
    labels: Sequence[str] = ()


def plot_tradeoff(
    target: Target, all_series: Sequence[TradeoffSeries], x_label: str, y_label: str
) -> None:
    with subplots(target, size=(7.5, 3.7), quick_layout=True) as (axes,):
        for k, series in enumerate(all_series):
            _draw_series(axes, series, k)
        for k, series in enumerate(all_series):  # only now are the axes' limits known
            _label_points(axes, series, k)
        axes.set(xlabel=as_label(x_label), ylabel=as_label(y_label))
        axes.locator_params(nbins=6)
        format_ticks(axes.xaxis)
        format_ticks(axes.yaxis)


def _draw_series(axes: Axes, series: TradeoffSeries, k: int) -> None:
    (x, left, right), (y, bottom, top) = series.points.transpose(1, 2, 0)
    bars: dict[str, Any] = {"color": colour(k), "alpha": 0.35, "linewidth": 1.2}
    has_x, has_y = np.isfinite(right - left), np.isfinite(top - bottom)
    axes.hlines(y[has_x], left[has_x], right[has_x], **bars)
    axes.vlines(x[has_y], bottom[has_y], top[has_y], **bars)
    style: dict[str, Any] = line_style(k) | ({} if series.labels else {"linestyle": ""})
    axes.plot(x, y, marker=MARKERS[k % len(MARKERS)], label=as_label(series.name), **style)


def _label_points(axes: Axes, series: TradeoffSeries, k: int) -> None:
    near = NEAR * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    clusters: list[tuple[np.ndarray, list[str]]] = []
    for point, label in zip(series.points[..., 0], series.labels, strict=False):
        if clusters and (np.abs(point - clusters[-1][0]) < near).all():
            clusters[-1][1].append(label)
        else:
            clusters.append((point, [label]))
    for (x, y), labels in clusters:
        text = ", ".join(labels) if len(labels) < 4 else f"{labels[0]} to {labels[-1]}"
        axes.annotate(text, (x, y), (5, 5), textcoords="offset points", color=colour(k), fontsize=9)


# What a rule costs


def plot_limits(
    target: Target,
    curve: pd.DataFrame,
    limit: float,
    label: str,
    is_rate: bool,
    cost_label: str,
    cost_is_share: bool,
) -> None:
    """``curve`` has two columns: each limit on the risk ``label``, and its rule's cost.

    The point at ``limit`` is marked as this rule.
    """
    limits, costs = curve.to_numpy().T
    with subplots(target, size=(6.4, 3.6)) as (axes,):
        axes.plot(limits, costs, marker="o", markersize=4, color=COLOURS[0], clip_on=False)
        cost = costs[limits == limit][0]
        axes.plot(limit, cost, "o", color=COLOURS[1], ms=9, clip_on=False)
        offset = 9, (-13 if costs[-1] > costs[0] else 7)  # clear of a rising or a falling curve
        axes.annotate("this rule", (limit, cost), offset, textcoords="offset points")
        axes.set(xlabel=f"limit on {label}".replace("$", r"\$"), ylabel=cost_label)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1 if cost_is_share else None)
        format_ticks(axes.xaxis, is_rate)
        format_ticks(axes.yaxis, cost_is_share)
