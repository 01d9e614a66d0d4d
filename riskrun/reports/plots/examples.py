"""The examples themselves: points under a prediction contour, and pictures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from riskrun.reports.plots.style import COLOURS, MARKERS, Target, as_label, canvas, legend_below

#: The most points drawn over a contour.
POINTS = 3000


def draw_contour(
    axes: Axes,
    predict: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    targets: np.ndarray,
    classes: list[str] | None,
    names: Sequence[str] = ("input 1", "input 2"),
) -> None:
    """``predict`` maps ``[n, 2]`` points to class probabilities, or to values."""
    margin = 0.06 * np.ptp(points, axis=0) + 1e-3
    x, y = np.meshgrid(*np.linspace(points.min(0) - margin, points.max(0) + margin, 120).T)
    predicted = predict(np.stack([x.ravel(), y.ravel()], 1))
    # Odd twentieths put 0.5 inside a level, so that an undecided model gives one flat colour.
    style: dict[str, Any] = {
        "levels": [0, *np.arange(1, 20, 2) / 20, 1],
        "cmap": "Greys",
        "alpha": 0.6,
    }
    if classes is None:
        z, label, style = predicted, "prediction", {"levels": 12, "cmap": "viridis"}
    elif len(classes) == 2:
        z, label = predicted[:, 1], f"probability of class {as_label(classes[1], 24)}"
    else:
        z, label = predicted.max(1), "probability of the predicted class"
    filled = axes.contourf(x, y, z.reshape(x.shape), **style)
    ticks = None if classes is None else [0, 0.25, 0.5, 0.75, 1]
    axes.figure.colorbar(filled, ax=axes, label=label, ticks=ticks)
    points, targets = (part[:: len(points) // POINTS + 1] for part in (points, targets))
    dots: dict[str, Any]
    if classes is None:
        dots = {"s": 12, "norm": filled.norm, "edgecolors": "white", "linewidths": 0.4}
        axes.scatter(points[:, 0], points[:, 1], c=targets, label="training examples", **dots)
    for k, name in enumerate((classes or [])[:20]):
        marker = "+" if k == 0 else MARKERS[(k - 1) % len(MARKERS)]
        dots = {"s": 14, "marker": marker, "color": COLOURS[k % len(COLOURS)], "linewidths": 0.7}
        axes.scatter(*points[targets == k].T, label=f"class {as_label(name, 24)}", **dots)
    axes.set(xlabel=as_label(names[0]), ylabel=as_label(names[1]))
    axes.grid(False)


def plot_contour(target: Target, *contour: Any) -> None:
    """:func:`draw_contour` on a figure of its own."""
    with canvas(target, size=(5.6, 4.3), plain=True) as (figure, (axes,)):
        draw_contour(axes, *contour)
        legend_below(figure, axes)


def plot_pictures(
    target: Target, pictures: np.ndarray, labels: Sequence[Sequence[str]], caption: str
) -> None:
    """A grid of uint8 images, each under its lines of text."""
    with canvas(target, len(pictures), 6, (1.8, 2.4), caption) as (_, panels):
        for axes, picture, lines in zip(panels, pictures, labels, strict=True):
            axes.imshow(picture)
            axes.set_title("\n".join(as_label(text, 30) for text in lines), fontsize=7, y=1)
            axes.set_axis_off()
