"""Plots that set things side by side: models, settings, a rule's limits, slices and inputs.

An array of *estimates* has (value, lower, upper) on its last axis. An interval with an infinite end
is not drawn.
"""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter, StrMethodFormatter

from riskrun.reports.plots.canvas import (
    COLOURS,
    MARKERS,
    Target,
    as_label,
    colour,
    line_style,
    subplots,
)

#: The greys of a model that is beaten, and of a reference line.
BEATEN_GREY, REFERENCE_GREY = "#8c8c8c", "#777777"
#: Points of a trade-off that are closer than these shares of the x and y axes share one label.
NEAR = np.array([0.07, 0.045])

# Models


def plot_intervals(
    target: Target,
    models: Sequence[str],
    risks: Sequence[str],
    estimates: np.ndarray,
    caption: str,
    *,
    grey: np.ndarray,
    rates: Collection[int],
    minus: Sequence[str] | None = None,
) -> None:
    """A panel for each risk, with a row for each model, from ``estimates[model, risk, 3]``.

    ``grey[model, risk]`` marks the points to draw in grey, and the panels numbered in ``rates``
    are in per cent. If the values are differences, ``minus`` names each risk's reference model.
    """
    labels = [as_label(name, 44) for name in models]
    columns = 2 if len(risks) == 4 else min(3, len(risks))
    width, height = 2.8 + 0.08 * max(map(len, labels)) / columns, 0.9 + 0.24 * len(models)
    if columns < 3:
        width, height = width + 3.5 / columns**2, height + 0.3
    if not np.isfinite(estimates[..., 1:]).all():
        caption += " A hollow point has no interval."
    with subplots(target, len(risks), columns, (width, height), caption, sharey=True) as panels:
        for r, axes in enumerate(panels):
            _draw_intervals(axes, estimates[:, r], grey[:, r])
            if r in rates:
                axes.xaxis.set_major_formatter(PercentFormatter(1))
            elif 1e3 < np.abs(estimates[:, r, 0]).max() < 1e7:
                axes.xaxis.set_major_formatter("{x:z,.12g}")
            axes.set_title(as_label(risks[r]), y=1)
            if minus is not None:
                axes.axvline(0, color="black", linewidth=0.8)
                axes.set_xlabel(f"minus {as_label(minus[r], 30)}", fontsize=9)
        panels[0].set_yticks(range(len(models)), labels)


def _draw_intervals(axes: Axes, estimates: np.ndarray, grey: np.ndarray) -> None:
    (values, lower, upper), rows = estimates.T, np.arange(len(estimates))
    bounded, colours = np.isfinite(estimates[:, 1:]).all(1), np.where(grey, BEATEN_GREY, COLOURS[0])
    axes.hlines(rows[bounded], lower[bounded], upper[bounded], colors=colours[bounded].tolist())
    fill = np.where(bounded, colours, "white").tolist()
    axes.scatter(values, rows, 30, fill, edgecolors=colours.tolist(), zorder=3)
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)


def plot_table(
    target: Target, header: Sequence[str], rows: Sequence[Sequence[str]], caption: str
) -> None:
    """Text cells as a picture. The first column is flush left, and the rest flush right."""
    cells = [header, *rows]
    lengths = [
        max(len(line) for row in cells for line in row[c].split("\n")) for c in range(len(header))
    ]
    edges = np.cumsum([0.083 * length + 0.2 for length in lengths])
    size = (max(float(edges[-1]), 7.0), 0.28 * len(cells) + 0.5)
    with subplots(target, size=size, caption=caption) as (axes,):
        axes.set(xlim=(0, edges[-1]), ylim=(len(rows) + 0.6, -1.2))
        axes.set_axis_off()
        for r, row in enumerate(cells):
            for c, text in enumerate(row):
                x, align = (edges[c], "right") if c else (0, "left")
                axes.text(x, r or -0.3, as_label(text), ha=align, va="center")
        axes.hlines([-1.15, 0.45, len(rows) + 0.55], 0, edges[-1], color="black", linewidth=0.8)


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
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:z,.12g}")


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
        axes.annotate("this rule", (limit, cost), (9, -13), textcoords="offset points")
        axes.set(xlabel=f"limit on {label}".replace("$", r"\$"), ylabel=cost_label)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1 if cost_is_share else None)
        if cost_is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if is_rate:
            axes.xaxis.set_major_formatter(PercentFormatter(1))


# Where a model fails


def plot_slices(
    target: Target,
    names: Sequence[str],
    estimates: np.ndarray,
    elsewhere: np.ndarray,
    reference: tuple[float, str],
    label: str,
    is_rate: bool,
) -> None:
    """Each slice's ``estimates[slice, 3]``, beside the value ``elsewhere``, in the other rows.

    ``reference`` is a value to draw a line at, and that line's name.
    """
    with subplots(target, size=(9, 0.9 + 0.5 * len(names))) as (axes,):
        _draw_whiskers(axes, estimates, COLOURS[1], label="in the slice")
        axes.plot(elsewhere, range(len(names)), "s", color=COLOURS[0], label="in the other rows")
        at, name = reference
        axes.axvline(at, color=REFERENCE_GREY, linestyle="--", linewidth=1, label=as_label(name))
        axes.axvline(0, linewidth=0)  # so that the axis includes 0
        wrapped = [textwrap.wrap(name, 52, max_lines=3, placeholder=" …") for name in names]
        _label_rows(axes, ["\n".join(map(as_label, lines)) for lines in wrapped])
        axes.set_xlabel(as_label(label, 90))
        _format_ticks(axes.xaxis, is_rate, estimates)


def plot_foresight(
    target: Target, shares: np.ndarray, curves: Mapping[str, np.ndarray], label: str, is_rate: bool
) -> None:
    """The mean loss of the riskiest ``shares`` of the rows, for each way to pick them.

    The last share is 1, so every curve ends at the mean of all the rows.
    """
    with subplots(target, size=(9, 2.7)) as (axes,):
        for k, (name, values) in enumerate(curves.items()):
            axes.plot(shares, values, label=name, **line_style(k))
        axes.axhline(values[-1], color=REFERENCE_GREY, linestyle=":", label="at random")
        axes.set_xscale("log")
        axes.set(xlabel="the share of the rows that is picked", ylabel=as_label(label))
        axes.set_xticks([0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:z.0%}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.axhline(0, linewidth=0)  # so that the axis includes 0
        _format_ticks(axes.yaxis, is_rate, np.concatenate(list(curves.values())))


def plot_importance(
    target: Target, inputs: Sequence[str], panels: Mapping[str, np.ndarray], rates: Sequence[bool]
) -> None:
    """``panels`` maps each risk's label to its rise when an input is shuffled: ``[input, 3]``."""
    size = (9 / len(panels), 0.8 + 0.25 * len(inputs))
    with subplots(target, len(panels), len(panels), size, sharey=True) as all_axes:
        for axes, (label, estimates), is_rate in zip(all_axes, panels.items(), rates, strict=True):
            _draw_whiskers(axes, estimates, COLOURS[0], markersize=4.5)
            axes.axvline(0, color=REFERENCE_GREY, linewidth=1)
            _label_rows(axes, [as_label(name, 30) for name in inputs])
            axes.set_xlabel(as_label(label))
            _format_ticks(axes.xaxis, is_rate, estimates)


def _draw_whiskers(axes: Axes, estimates: np.ndarray, color: str, **style: Any) -> None:
    (values, lower, upper), rows = estimates.T, np.arange(len(estimates))
    bounded = np.isfinite(estimates[:, 1:]).all(1)
    axes.hlines(rows[bounded], lower[bounded], upper[bounded], color, linewidth=2.2)
    axes.plot(values, rows, "o", color=color, **style)


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(False, axis="y")


def _format_ticks(axis: Axis, is_rate: bool, values: np.ndarray) -> None:
    """Rates in per cent, and large values as in 20k."""
    if is_rate:
        axis.set_major_formatter(PercentFormatter(1))
    elif np.abs(values[np.isfinite(values)]).max(initial=0) >= 1e4:
        axis.set_major_formatter(EngFormatter(sep=""))
