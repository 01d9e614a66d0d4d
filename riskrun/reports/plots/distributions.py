"""Plots of how a model does across its examples.

The losses as a histogram, a CDF and a CVaR curve, and predictions over two inputs. ``plot_``
functions save a figure, and ``draw_`` ones fill one panel.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from riskrun.data.examples import ModelLosses
from riskrun.reports.plots.canvas import (
    MARKERS,
    Target,
    as_label,
    colour,
    draw_lines,
    format_ticks,
    line_style,
    subplots,
)
from riskrun.risks import CVaR

#: The most points of a CDF that are drawn, and the most examples over a contour.
CDF_POINTS, CONTOUR_POINTS = 1500, 3000


class LossSample(NamedTuple):
    """A model's losses ``[n]``, with any weights ``[n]``."""

    losses: np.ndarray
    weights: np.ndarray | None = None
    #: A confidence band's lower edge at each sorted loss, as ``bounds.cdf_floor`` gives it.
    floor: np.ndarray | None = None


def draw_histogram(
    axes: Axes,
    samples: Mapping[str, LossSample],
    loss_name: str,
    span: tuple[float, float] | None = None,
) -> None:
    """Counts on a log scale, in 40 bins that cover ``span`` or else all the losses."""
    least, most = span or (
        min(sample.losses.min() for sample in samples.values()),
        max(sample.losses.max() for sample in samples.values()),
    )
    pad = 0 if most - least > 1e-9 * abs(most) else max(abs(most) * 0.01, 1e-9)
    edges = np.linspace(least - pad, most + pad, 41)
    for k, (name, sample) in enumerate(samples.items()):
        counts, _ = np.histogram(sample.losses, edges)
        axes.stairs(counts, edges, fill=True, alpha=0.2, color=colour(k))
        axes.stairs(counts, edges, label=as_label(name), linewidth=1.5, **line_style(k))
    axes.set(xlabel=as_label(loss_name), ylabel="examples", yscale="log")
    largest = max(len(sample.losses) for sample in samples.values())
    axes.set_ylim(0.7, None if span is None else 1.5 * largest)
    _decimal_log_ticks(axes)
    axes.locator_params(axis="x", nbins=5)


def plot_cdfs(
    target: Target, samples: Mapping[str, LossSample], loss_name: str, caption: str = ""
) -> None:
    """The CDF, and beside it the tail on a log scale, where models differ most."""
    with subplots(target, 2, 2, (4.6, 3.5), caption, quick_layout=True) as (whole, tail):
        for k, (name, (losses, weights, floor)) in enumerate(samples.items()):
            order = np.argsort(losses)
            ordered = losses[order]
            mass = np.ones(len(losses)) if weights is None else weights[order]
            at = _drawn_steps(ordered)
            x = np.append(ordered[0], ordered[at])
            cdf = np.append(0, (mass.cumsum() / mass.sum())[at])
            whole.step(x, cdf, where="post", label=as_label(name), **line_style(k))
            tail.step(x, 1 - cdf, where="post", **line_style(k))
            if floor is not None:
                low = np.append(0, floor[at])
                high = 1 - np.append(floor[::-1], 0)[np.append(0, at + 1)]  # the floor, mirrored
                shade: dict[str, Any] = {"color": colour(k), "alpha": 0.15, "linewidth": 0}
                whole.fill_between(x, low, high, step="post", **shade)
                tail.fill_between(x, 1 - high, 1 - low, step="post", **shade)
        largest = max(len(sample.losses) for sample in samples.values())
        whole.set(ylabel="share of examples at or below", ylim=(0, 1.02))
        tail.set(ylabel="share of examples above", ylim=(0.5 / largest, 1.2))
        tail.set_yscale("log")
        _decimal_log_ticks(tail)
        for axes in (whole, tail):
            axes.set_xlabel(as_label(loss_name))
            axes.locator_params(axis="x", nbins=5)


def _drawn_steps(ordered: np.ndarray) -> np.ndarray:
    """Which sorted losses to draw: half spread evenly, and half ever denser towards the largest.

    Of tied losses, the last is drawn.
    """
    n, half = len(ordered), CDF_POINTS // 2
    from_top = np.append(np.geomspace(1, n, half), np.linspace(1, n, half)).round().astype(int)
    return np.unique(ordered.searchsorted(ordered[n - from_top], "right") - 1)


def _decimal_log_ticks(axes: Axes) -> None:
    """Label a log y axis 0.01 or 1,000. Powers of ten are slower both to read and to draw."""
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=[1] if high > 30 * low else [1, 2, 5]))
    axes.yaxis.set_major_formatter("{x:,.12g}")
    axes.yaxis.set_minor_locator(NullLocator())


def plot_cvar_curves(
    target: Target, models: Mapping[str, ModelLosses], loss_name: str, caption: str = ""
) -> pd.DataFrame:
    """Each model's CVaR at levels α from 0.001 to 1: the paper's Figure 3. Returns the numbers."""
    alphas = np.unique(np.append(np.geomspace(0.001, 0.05, 18), np.arange(1, 21) / 20).round(4))
    samples = {name: column.sample().sorted() for name, column in models.items()}
    curves = {name: [float(CVaR(a).of_sorted(x)) for a in alphas] for name, x in samples.items()}
    with subplots(target, 2, 2, (4.6, 3.5), caption, sharey=True) as panels:
        for axes, scale in zip(panels, ("linear", "log"), strict=True):
            draw_lines(axes, alphas, curves)
            axes.set(xlabel="α, the worst fraction of examples", xscale=scale)
        panels[0].set_ylabel(f"CVaR of the {as_label(loss_name)}")
    return pd.DataFrame({"alpha": alphas, **curves})


class Contour(NamedTuple):
    """A model of two inputs, and the examples to scatter over its predictions."""

    #: Maps points ``[n, 2]`` to class probabilities ``[n, classes]``, or to values ``[n]``.
    predict: Callable[[np.ndarray], np.ndarray]
    points: np.ndarray
    targets: np.ndarray
    #: The classes' names, or None for a regression.
    classes: list[str] | None
    input_names: Sequence[str]


def draw_contour(axes: Axes, contour: Contour) -> None:
    predict, points, targets, classes, input_names = contour
    margin = 0.06 * np.ptp(points, axis=0) + 1e-3
    x, y = np.meshgrid(*np.linspace(points.min(0) - margin, points.max(0) + margin, 120).T)
    predicted = predict(np.stack([x.ravel(), y.ravel()], 1))
    # Odd twentieths put 0.5 inside a level, so that an undecided model gives one flat colour.
    levels = [0, *np.arange(1, 20, 2) / 20, 1]
    style: dict[str, Any] = {"levels": levels, "cmap": "Greys", "alpha": 0.6}
    if classes is None:
        z, label, style = predicted, "prediction", {"levels": 12, "cmap": "viridis"}
    elif len(classes) == 2:
        z, label = predicted[:, 1], f"probability of class {as_label(classes[1], 24)}"
    else:
        z, label = predicted.max(1), "probability of the predicted class"
    filled = axes.contourf(x, y, z.reshape(x.shape), **style)
    ticks = None if classes is None else [0, 0.25, 0.5, 0.75, 1]
    bar = axes.figure.colorbar(filled, ax=axes, label=label, ticks=ticks, fraction=0.2)
    format_ticks(bar.ax.yaxis)

    stride = len(points) // CONTOUR_POINTS + 1
    points, targets = points[::stride], targets[::stride]
    if classes is None:
        style = {"s": 12, "norm": filled.norm, "edgecolors": "white", "linewidths": 0.4}
        axes.scatter(points[:, 0], points[:, 1], c=targets, label="training examples", **style)
    for k, name in enumerate((classes or [])[:20]):
        marker = "+" if k == 0 else MARKERS[(k - 1) % len(MARKERS)]
        style = {"s": 14, "marker": marker, "color": colour(k), "linewidths": 0.7}
        axes.scatter(*points[targets == k].T, label=f"class {as_label(name, 24)}", **style)
    axes.set(xlabel=as_label(input_names[0]), ylabel=as_label(input_names[1]))
    axes.grid(False)
