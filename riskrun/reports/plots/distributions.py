"""The distribution of the losses: histogram, CDF, and CVaR against α."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from riskrun.reports.plots.style import Target, as_label, canvas, legend_below, line

#: The most points of a CDF that are drawn.
POINTS = 1500


class Losses(NamedTuple):
    """``floor`` is a band's lower edge at each sorted loss, as ``bounds.cdf_floor`` gives it."""

    values: np.ndarray
    weights: np.ndarray | None = None
    floor: np.ndarray | None = None


def _plain_log_ticks(axes: Axes) -> None:
    """0.01 and 1,000 on the y axis, which are read and drawn more quickly than powers of ten."""
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=[1] if high > 30 * low else [1, 2, 5]))
    axes.yaxis.set_major_formatter("{x:,.12g}")
    axes.yaxis.set_minor_locator(NullLocator())


def draw_histogram(
    axes: Axes, samples: Mapping[str, Losses], loss: str, span: tuple[float, float] | None = None
) -> None:
    """The bins cover ``span``, or else the losses."""
    least, most = span or (
        min(sample.values.min() for sample in samples.values()),
        max(sample.values.max() for sample in samples.values()),
    )
    pad = 0 if most - least > 1e-9 * abs(most) else max(abs(most) * 0.01, 1e-9)
    edges = np.linspace(least - pad, most + pad, 41)
    for k, (name, sample) in enumerate(samples.items()):
        counts, _ = np.histogram(sample.values, edges)
        axes.stairs(counts, edges, fill=True, alpha=0.2, color=line(k)["color"])
        axes.stairs(counts, edges, label=as_label(name), linewidth=1.5, **line(k))
    axes.set(xlabel=as_label(loss), ylabel="examples", yscale="log")
    fullest = max(len(sample.values) for sample in samples.values())
    axes.set_ylim(0.7, None if span is None else 1.5 * fullest)
    _plain_log_ticks(axes)
    axes.locator_params(axis="x", nbins=5)


def plot_histogram(
    target: Target, samples: Mapping[str, Losses], loss: str, caption: str = ""
) -> None:
    with canvas(target, caption=caption, plain=True) as (figure, (axes,)):
        draw_histogram(axes, samples, loss)
        legend_below(figure, axes)


def plot_cdfs(target: Target, samples: Mapping[str, Losses], loss: str, caption: str = "") -> None:
    """The CDF, and beside it the tail on a log scale, where models differ most."""
    with canvas(target, 2, 2, (4.6, 3.5), caption, plain=True) as (figure, (whole, tail)):
        for k, (name, (values, weights, floor)) in enumerate(samples.items()):
            order, n = np.argsort(values), len(values)
            mass = np.ones(n) if weights is None else weights[order]
            from_top = np.append(np.geomspace(1, n, POINTS // 2), np.linspace(1, n, POINTS // 2))
            at = np.unique(n - from_top.round().astype(int))
            at = np.unique(values[order].searchsorted(values[order[at]], "right") - 1)  # ties' ends
            x = np.append(values[order[0]], values[order[at]])
            cdf = np.append(0, (mass.cumsum() / mass.sum())[at])
            whole.step(x, cdf, where="post", label=as_label(name), **line(k))
            tail.step(x, 1 - cdf, where="post", **line(k))
            if floor is not None:
                low, high = (
                    np.append(0, floor[at]),
                    1 - np.append(floor[::-1], 0)[np.append(0, at + 1)],
                )
                shade = {"step": "post", "color": line(k)["color"], "alpha": 0.15, "linewidth": 0}
                whole.fill_between(x, low, high, **shade)
                tail.fill_between(x, 1 - high, 1 - low, **shade)
        longest = max(len(sample.values) for sample in samples.values())
        whole.set(xlabel=as_label(loss), ylabel="share of examples at or below", ylim=(0, 1.02))
        tail.set(xlabel=as_label(loss), ylabel="share of examples above", ylim=(0.5 / longest, 1.2))
        tail.set_yscale("log")
        _plain_log_ticks(tail)
        for axes in (whole, tail):
            axes.locator_params(axis="x", nbins=5)
        legend_below(figure, whole)


def plot_cvar_curves(
    target: Target,
    alphas: np.ndarray,
    curves: Mapping[str, np.ndarray],
    loss: str,
    caption: str = "",
) -> None:
    """The paper's Figure 3, with α on a linear and on a log scale."""
    with canvas(target, 2, 2, (4.6, 3.5), caption, sharey=True) as (figure, panels):
        for axes, scale in zip(panels, ("linear", "log"), strict=True):
            for k, (name, values) in enumerate(curves.items()):
                axes.plot(alphas, values, label=as_label(name), **line(k))
            axes.set(xlabel="α, the worst fraction of examples", xscale=scale)
        panels[0].set_ylabel(f"CVaR of the {as_label(loss)}")
        legend_below(figure, panels[0])
