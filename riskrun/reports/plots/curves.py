"""Values against the epoch."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from riskrun.reports.plots.multiples import Scale, draw_frames
from riskrun.reports.plots.style import Target, add_legend, as_label, line, sheet


class Curve(NamedTuple):
    """``spread`` is shaded on both sides."""

    epochs: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None = None

    def edges(self) -> list[np.ndarray]:
        """The lower and the upper edge of the shade, if there is one."""
        return [] if self.spread is None else [self.values - self.spread, self.values + self.spread]


def _look(k: int, curve: Curve) -> dict[str, Any]:
    return line(k) | {"marker": "o" if len(curve.epochs) == 1 else None}


def _shade(k: int) -> dict[str, Any]:
    return {"color": line(k)["color"], "alpha": 0.18, "linewidth": 0}


def draw_curves(axes: Axes, curves: Mapping[str, Curve], title: str, label: str = "") -> None:
    for k, (name, curve) in enumerate(curves.items()):
        axes.plot(curve.epochs, curve.values, label=as_label(name), **_look(k, curve))
        if curve.spread is not None:
            lower, upper = curve.edges()
            axes.fill_between(curve.epochs, lower, upper, **_shade(k))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="epoch", ylabel=as_label(label))
    axes.set_title(as_label(title), y=1)  # a fixed height spares matplotlib a layout pass


def _scales(curves: Collection[Curve]) -> tuple[Scale, Scale]:
    epochs = [curve.epochs for curve in curves]
    values = [part for curve in curves for part in (curve.values, *curve.edges())]
    return Scale.of(np.concatenate(epochs), whole=True), Scale.of(np.concatenate(values))


def plot_curves(
    target: Target,
    panels: Mapping[str, Mapping[str, Curve]],
    columns: int = 4,
    caption: str = "",
    selected: int | None = None,
    step: str = "epoch",
) -> None:
    """A panel for each title, with the same series in each, and a line at the selected ``step``."""
    width, height = (2.7, 2.1) if len(panels) > 4 else (4.6, 3.3)
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    mark: dict[str, Any] = {"color": "grey", "linewidth": 1}
    first = next(iter(panels.values()))
    legend = [Line2D([], [], **_look(k, curve)) for k, curve in enumerate(first.values())]
    labels = [as_label(name) for name in first]
    if selected is not None:
        legend, labels = [*legend, Line2D([], [], **mark)], [*labels, f"selected {step}"]
    with sheet(target, width * columns, height * rows, caption) as figure:
        add_legend(figure, legend, labels)
        scales = {title: _scales(curves.values()) for title, curves in panels.items()}
        places = draw_frames(figure, scales, columns, (width, height), step)
        for title, place in places.items():
            for k, curve in enumerate(panels[title].values()):
                look = _look(k, curve)
                figure.add_artist(Line2D(curve.epochs, curve.values, transform=place, **look))
                if curve.spread is not None:
                    band = FillBetweenPolyCollection("x", curve.epochs, *curve.edges(), **_shade(k))
                    figure.add_artist(band).set_transform(place)
            if selected is not None:
                span = scales[title][1].limits
                figure.add_artist(Line2D([selected, selected], span, transform=place, **mark))
