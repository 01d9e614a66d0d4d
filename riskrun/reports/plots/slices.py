"""Slices against the other rows, how much of a tail is foreseen, and which inputs matter."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter, StrMethodFormatter

from riskrun.reports.plots.style import COLOURS, Target, as_label, canvas, legend_below, line

GREY = "#777777"


def _name_rows(axes: Axes, names: Sequence[str], width: int, lines: int = 3) -> None:
    rows = [textwrap.wrap(name, width, max_lines=lines, placeholder=" …") for name in names]
    rows = [[name] for name in names] if lines == 1 else rows
    labels = ["\n".join(as_label(text, width) for text in own) for own in rows]
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")


def _whiskers(axes: Axes, ends: np.ndarray, color: str, **style: Any) -> None:
    """``ends[row]`` has a value and its interval, which is left out if it is not finite."""
    rows = np.arange(len(ends))
    known = np.isfinite(ends[:, 1:]).all(1)
    axes.hlines(rows[known], ends[known, 1], ends[known, 2], color, linewidth=2.2)
    axes.plot(ends[:, 0], rows, "o", color=color, **style)


def _format(axis: Axis, is_rate: bool, values: np.ndarray) -> None:
    if is_rate:
        axis.set_major_formatter(PercentFormatter(1))
    elif np.abs(values[np.isfinite(values)]).max(initial=0) >= 1e4:
        axis.set_major_formatter(EngFormatter(sep=""))


def plot_slices(
    target: Target,
    names: Sequence[str],
    ends: np.ndarray,
    rests: np.ndarray,
    mark: tuple[float, str],
    label: str,
    is_rate: bool,
) -> None:
    """``mark`` is a value to draw a line at, and its name."""
    with canvas(target, size=(9, 0.9 + 0.5 * len(names))) as (figure, (axes,)):
        _whiskers(axes, ends, color=COLOURS[1], label="in the slice")
        axes.plot(rests, range(len(rests)), "s", color=COLOURS[0], label="in the other rows")
        axes.axvline(mark[0], color=GREY, linestyle="--", linewidth=1, label=as_label(mark[1]))
        axes.axvline(0, linewidth=0)
        _name_rows(axes, names, 52)
        axes.set_xlabel(as_label(label, 90))
        _format(axes.xaxis, is_rate, ends)
        legend_below(figure, axes)


def plot_foresight(
    target: Target, shares: np.ndarray, curves: Mapping[str, np.ndarray], label: str, is_rate: bool
) -> None:
    """Each curve ends at the mean of all the rows."""
    with canvas(target, size=(9, 2.7)) as (figure, (axes,)):
        for k, (name, values) in enumerate(curves.items()):
            axes.plot(shares, values, label=name, **line(k))
        axes.axhline(values[-1], color=GREY, linestyle=":", label="at random")
        axes.set(
            xscale="log", xlabel="the share of the rows that is picked", ylabel=as_label(label)
        )
        axes.set_xticks([0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.0%}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.axhline(0, linewidth=0)
        _format(axes.yaxis, is_rate, np.concatenate(list(curves.values())))
        legend_below(figure, axes)


def plot_importance(
    target: Target, names: Sequence[str], panels: Mapping[str, np.ndarray], rates: Sequence[bool]
) -> None:
    """``panels`` has each input's increase and interval, by the label of a risk."""
    size = (9 / len(panels), 0.8 + 0.25 * len(names))
    with canvas(target, len(panels), len(panels), size, sharey=True) as (_, every):
        for axes, (label, ends), is_rate in zip(every, panels.items(), rates, strict=True):
            _whiskers(axes, ends, color=COLOURS[0], markersize=4.5)
            axes.axvline(0, color=GREY, linewidth=1)
            _name_rows(axes, names, 30, lines=1)
            axes.set_xlabel(as_label(label))
            _format(axes.xaxis, is_rate, ends)
