"""Values against the epoch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from riskrun.plots.style import Target, as_label, canvas, legend_below, line


class Curve(NamedTuple):
    """``spread`` is shaded on both sides."""

    epochs: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None = None


def draw_curves(axes: Axes, curves: Mapping[str, Curve], title: str, label: str = "") -> None:
    for k, (name, (epochs, values, spread)) in enumerate(curves.items()):
        marker = "o" if len(epochs) == 1 else None
        axes.plot(epochs, values, label=as_label(name), marker=marker, **line(k))
        if spread is not None:
            shade = {"color": line(k)["color"], "alpha": 0.18, "linewidth": 0}
            axes.fill_between(epochs, values - spread, values + spread, **shade)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="epoch", ylabel=as_label(label))
    axes.set_title(as_label(title), y=1)  # a fixed height spares matplotlib a layout pass


def plot_curves(
    target: Target,
    panels: Mapping[str, Mapping[str, Curve]],
    columns: int = 4,
    caption: str = "",
    selected: int | None = None,
) -> None:
    """A panel for each title, with the same series in each, and a line at the selected epoch."""
    size = (2.7, 2.1) if len(panels) > 4 else (4.6, 3.3)
    with canvas(target, len(panels), columns, size, caption) as (figure, axes):
        for panel, (title, curves) in zip(axes, panels.items(), strict=True):
            draw_curves(panel, curves, title)
            if selected is not None:
                panel.axvline(selected, color="grey", linewidth=1, label="selected epoch")
        legend_below(figure, axes[0])
