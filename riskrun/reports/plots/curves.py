"""Learning curves: values against the epoch.

``plot_curves`` may have a panel for each of 18 risks. A matplotlib ``Axes`` for each would take
seconds, nearly all of it for the ticks and their labels. So it draws all the panels' frames itself,
as three artists, and places each curve by a transform. All lengths are in inches.
"""

import math
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple, Self

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection, LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.textpath import TextPath, text_to_path
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from matplotlib.transforms import Affine2D, Bbox, BboxTransform, Transform

from riskrun.reports.plots.canvas import (
    DIGIT_WIDTH,
    LABEL_ROOM,
    OVERHANG,
    TICKS_ROOM,
    Target,
    add_legend,
    as_label,
    blank_figure,
    colour,
    line_style,
    place_caption,
)

#: A tick's length, its label's distance from the axis, a digit's height, and the room for a title.
TICK_LENGTH, TICK_PAD, DIGIT_HEIGHT, TITLE_ROOM = 0.05, 0.1, 0.1, 0.3
#: Larger values do not count towards an axis's limits, since its ticks could overflow.
LARGEST = 1e300


class Curve(NamedTuple):
    """A value at each epoch. Any ``spread`` is shaded on both sides of it."""

    epochs: np.ndarray
    values: np.ndarray
    spread: np.ndarray | None = None

    def edges(self) -> list[np.ndarray]:
        """The lower and the upper edge of the shade, or nothing without a spread."""
        return [] if self.spread is None else [self.values - self.spread, self.values + self.spread]


def plot_curves(
    target: Target,
    panels: Mapping[str, Mapping[str, Curve]],
    columns: int = 4,
    caption: str = "",
    selected: int | None = None,
    step: str = "epoch",
) -> None:
    """``panels`` maps each title to curves by name. All panels have the same names.

    ``step`` labels the x axis, and a vertical line marks the ``selected`` step.
    """
    width, height = (2.7, 2.1) if len(panels) > 4 else (4.6, 3.3)
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    mark: dict[str, Any] = {"color": "grey", "linewidth": 1}
    first = next(iter(panels.values()))
    handles = [Line2D([], [], **_curve_style(k, curve)) for k, curve in enumerate(first.values())]
    labels = [as_label(name) for name in first]
    if selected is not None:
        handles, labels = [*handles, Line2D([], [], **mark)], [*labels, f"selected {step}"]
    with blank_figure(target, width * columns, height * rows, caption) as figure:
        add_legend(figure, handles, labels)
        scales = {title: _scales(curves.values()) for title, curves in panels.items()}
        transforms = _draw_frames(figure, scales, columns, (width, height), step)
        for title, transform in transforms.items():
            for k, curve in enumerate(panels[title].values()):
                style = _curve_style(k, curve)
                figure.add_artist(Line2D(curve.epochs, curve.values, transform=transform, **style))
                if curve.spread is not None:
                    band = FillBetweenPolyCollection("x", curve.epochs, *curve.edges(), **_shade(k))
                    figure.add_artist(band).set_transform(transform)
            if selected is not None:
                span = scales[title][1].limits
                figure.add_artist(Line2D([selected, selected], span, transform=transform, **mark))


def draw_curves(axes: Axes, curves: Mapping[str, Curve], title: str, y_label: str) -> None:
    """One panel on ordinary axes, whose tick labels stay text in a paper's PDF."""
    for k, (name, curve) in enumerate(curves.items()):
        axes.plot(curve.epochs, curve.values, label=as_label(name), **_curve_style(k, curve))
        if curve.spread is not None:
            lower, upper = curve.edges()
            axes.fill_between(curve.epochs, lower, upper, **_shade(k))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel="epoch", ylabel=as_label(y_label), title=as_label(title))


def _curve_style(k: int, curve: Curve) -> dict[str, Any]:
    return line_style(k) | {"marker": "o" if len(curve.epochs) == 1 else None}


def _shade(k: int) -> dict[str, Any]:
    return {"color": colour(k), "alpha": 0.18, "linewidth": 0}


class _AxisScale(NamedTuple):
    """An axis's ``limits``, each tick's label, and any ``factor`` common to them, such as 1e8."""

    limits: tuple[float, float]
    ticks: dict[float, str]
    factor: str

    @classmethod
    def covering(cls, values: np.ndarray, integer: bool = False) -> Self:
        """The limits and ticks that matplotlib would choose for these values."""
        shown = values[np.abs(values) < LARGEST]
        locator = MaxNLocator(5, integer=integer, min_n_ticks=1 if integer else 2)
        low, high = locator.nonsingular(*((shown.min(), shown.max()) if shown.size else (0, 1)))
        low, high = low - (high - low) / 20, high + (high - low) / 20
        ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
        formatter = ScalarFormatter(useOffset=False, useMathText=False)
        formatter.create_dummy_axis()
        formatter.axis.set_view_interval(low, high)  # type: ignore[union-attr]
        labels = formatter.format_ticks(ticks)
        return cls((low, high), dict(zip(ticks, labels, strict=True)), formatter.get_offset())


def _scales(curves: Collection[Curve]) -> tuple[_AxisScale, _AxisScale]:
    epochs = np.concatenate([curve.epochs for curve in curves])
    values = np.concatenate([part for curve in curves for part in (curve.values, *curve.edges())])
    return _AxisScale.covering(epochs, integer=True), _AxisScale.covering(values)


def _draw_frames(
    figure: Figure,
    scales: Mapping[str, tuple[_AxisScale, _AxisScale]],
    columns: int,
    size: tuple[float, float],
    x_label: str,
) -> dict[str, Transform]:
    """Draw a titled frame of ``size`` for each pair of x and y scales.

    Returns the transform with which to draw each panel's data.
    """
    (width, height), inches, top = size, figure.dpi_scale_trans, place_caption(figure)
    digits = [max(map(len, [y.factor, *y.ticks.values()])) for _, y in scales.values()]
    row_height = height - (LABEL_ROOM + 0.06) / math.ceil(len(scales) / columns)
    frames, transforms = _Frames(), {}
    for k, (title, (x, y)) in enumerate(scales.items()):
        row, column = divmod(k, columns)
        box = Bbox.from_extents(
            column * width + TICK_PAD + 0.04 + DIGIT_WIDTH * max(digits[column::columns]),
            top - (row + 1) * row_height + TICKS_ROOM,
            (column + 1) * width - OVERHANG / 2,
            top - row * row_height - TITLE_ROOM,
        )
        frames.add(box, x, y)
        middle = (box.x0 + box.x1) / 2
        centred: dict[str, Any] = {"ha": "center", "transform": inches}
        figure.text(middle, box.y1 + 0.08, as_label(title), size=10.5, **centred)
        if k + columns >= len(scales):  # no panel is below this one
            figure.text(middle, box.y0 - TICKS_ROOM - 0.14, x_label, **centred)
        transforms[title] = BboxTransform(Bbox(np.transpose([x.limits, y.limits])), box) + inches
    frames.draw(figure)
    return transforms


class _Frames:
    """Collects the grid lines, axis lines and tick labels of all panels, to draw them at once."""

    def __init__(self) -> None:
        self.grid: list[list[tuple[float, float]]] = []
        self.axis_lines: list[list[tuple[float, float]]] = []
        self.glyphs: list[Path] = []
        self.glyph_positions: list[tuple[float, float]] = []

    def add(self, box: Bbox, x_scale: _AxisScale, y_scale: _AxisScale) -> None:
        left, bottom, right, top = box.extents
        self.axis_lines.append([(left, top), (left, bottom), (right, bottom)])
        for tick, label in x_scale.ticks.items():
            x = float(np.interp(tick, x_scale.limits, (left, right)))
            self.grid.append([(x, bottom), (x, top)])
            self.axis_lines.append([(x, bottom), (x, bottom - TICK_LENGTH)])
            self._write(label, x, bottom - TICK_PAD - DIGIT_HEIGHT, anchor=0.5)
        for tick, label in y_scale.ticks.items():
            y = float(np.interp(tick, y_scale.limits, (bottom, top)))
            self.grid.append([(left, y), (right, y)])
            self.axis_lines.append([(left, y), (left - TICK_LENGTH, y)])
            self._write(label, left - TICK_PAD, y - DIGIT_HEIGHT / 2, anchor=1)
        self._write(x_scale.factor, right, bottom - TICKS_ROOM - DIGIT_HEIGHT, anchor=1)
        self._write(y_scale.factor, left, top + TICK_LENGTH, anchor=1)

    def _write(self, text: str, x: float, baseline: float, anchor: float) -> None:
        """``anchor`` is the share of the text's width that lies to the left of ``x``."""
        glyphs = [_glyph(character) for character in text]
        x -= anchor * sum(advance for _, advance in glyphs)
        for outline, advance in glyphs:
            self.glyphs.append(outline)
            self.glyph_positions.append((x, baseline))
            x += advance

    def draw(self, figure: Figure) -> None:
        inches, grey = figure.dpi_scale_trans, matplotlib.rcParams["grid.color"]
        for lines, shade in ((self.grid, grey), (self.axis_lines, "black")):
            style: dict[str, Any] = {"colors": shade, "linewidths": 0.8, "zorder": 0.5}
            figure.add_artist(LineCollection(lines, transform=inches, **style))
        labels = PathCollection(
            self.glyphs, offsets=self.glyph_positions, offset_transform=inches, transform=inches
        )
        labels.set(facecolor="black", linewidth=0, snap=False)
        figure.add_artist(labels)


@cache
def _glyph(character: str) -> tuple[Path, float]:
    """A character's outline, and the distance from its start to that of the next character."""
    font = FontProperties(size=10)
    without, within = (
        text_to_path.get_text_width_height_descent(text, font, False)[0]
        for text in ("00", f"0{character}0")
    )
    outline = TextPath((0, 0), character, prop=font).transformed(Affine2D().scale(1 / 72))
    return outline, (within - without) / 72
