"""The frames of many small panels, drawn as a few artists.

An ``Axes`` for each of 18 risks would take seconds, nearly all of them for ticks and their numbers.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Self

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath, text_to_path
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from matplotlib.transforms import Affine2D, Bbox, BboxTransform, Transform

from riskrun.reports.plots.margins import DIGIT, LABEL, OVERHANG, TICKS, free_top
from riskrun.reports.plots.style import as_label

#: In inches: a tick's length, its number's distance from the axis, a digit's height, and a title's.
TICK, APART, DIGIT_HEIGHT, TITLE = 0.05, 0.1, 0.1, 0.3
#: Values beyond this are not drawn, since a range's ticks could overflow.
LARGEST = 1e300


class Scale(NamedTuple):
    """An axis: its ``limits``, each tick's number, and the ``factor`` of all, such as 1e8."""

    limits: tuple[float, float]
    ticks: dict[float, str]
    factor: str

    @classmethod
    def of(cls, values: np.ndarray, whole: bool = False) -> Self:
        """The scale that matplotlib would choose. Its ticks may have to be ``whole`` numbers."""
        shown = values[np.abs(values) < LARGEST]
        locator = MaxNLocator(5, integer=whole, min_n_ticks=1 if whole else 2)
        low, high = locator.nonsingular(*((shown.min(), shown.max()) if shown.size else (0, 1)))
        low, high = low - (high - low) / 20, high + (high - low) / 20
        ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
        formatter = ScalarFormatter(useOffset=False, useMathText=False)
        formatter.create_dummy_axis()
        formatter.axis.set_view_interval(low, high)  # type: ignore[union-attr]
        numbers = formatter.format_ticks(ticks)
        return cls((low, high), dict(zip(ticks, numbers, strict=True)), formatter.get_offset())


@cache
def _glyph(character: str) -> tuple[Path, float]:
    """A character's outline, and how far the next one starts, in inches."""
    font = FontProperties(size=10)
    without, within = (
        text_to_path.get_text_width_height_descent(text, font, False)[0]
        for text in ("00", f"0{character}0")
    )
    outline = TextPath((0, 0), character, prop=font).transformed(Affine2D().scale(1 / 72))
    return outline, (within - without) / 72


class _Frames:
    """Collects the lines and the numerals of all panels, in inches."""

    def __init__(self) -> None:
        self.grid: list[list[tuple[float, float]]] = []
        self.rules: list[list[tuple[float, float]]] = []
        self.glyphs: list[Path] = []
        self.places: list[tuple[float, float]] = []

    def _write(self, number: str, x: float, baseline: float, before: float) -> None:
        """``before`` is the share of the number's width that lies to the left of ``x``."""
        glyphs = [_glyph(character) for character in number]
        x -= before * sum(advance for _, advance in glyphs)
        for outline, advance in glyphs:
            self.glyphs.append(outline)
            self.places.append((x, baseline))
            x += advance

    def add(self, box: Bbox, across: Scale, up: Scale) -> None:
        left, bottom, right, top = box.extents
        self.rules.append([(left, top), (left, bottom), (right, bottom)])
        for tick, number in across.ticks.items():
            x = float(np.interp(tick, across.limits, (left, right)))
            self.grid.append([(x, bottom), (x, top)])
            self.rules.append([(x, bottom), (x, bottom - TICK)])
            self._write(number, x, bottom - APART - DIGIT_HEIGHT, 0.5)
        for tick, number in up.ticks.items():
            y = float(np.interp(tick, up.limits, (bottom, top)))
            self.grid.append([(left, y), (right, y)])
            self.rules.append([(left, y), (left - TICK, y)])
            self._write(number, left - APART, y - DIGIT_HEIGHT / 2, 1)
        self._write(across.factor, right, bottom - TICKS - DIGIT_HEIGHT, 1)
        self._write(up.factor, left, top + TICK, 1)

    def draw(self, figure: Figure) -> None:
        inches, grey = figure.dpi_scale_trans, matplotlib.rcParams["grid.color"]
        for lines, colour in ((self.grid, grey), (self.rules, "black")):
            look: dict[str, Any] = {"colors": colour, "linewidths": 0.8, "zorder": 0.5}
            figure.add_artist(LineCollection(lines, transform=inches, **look))
        numerals = PathCollection(
            self.glyphs, offsets=self.places, offset_transform=inches, transform=inches
        )
        numerals.set(facecolor="black", linewidth=0, snap=False)
        figure.add_artist(numerals)


def draw_frames(
    figure: Figure,
    panels: Mapping[str, tuple[Scale, Scale]],
    columns: int,
    size: tuple[float, float],
    label: str,
) -> dict[str, Transform]:
    """A frame of ``size`` inches for each title's x and y scales, with ``label`` under the lowest.

    Returns the transform with which to draw each panel's data.
    """
    (width, height), inches, top = size, figure.dpi_scale_trans, free_top(figure)
    digits = [max(map(len, [up.factor, *up.ticks.values()])) for _, up in panels.values()]
    rows = (len(panels) - 1) // columns + 1
    pitch = height - (LABEL + 0.06) / rows
    frames, places = _Frames(), {}
    for k, (title, (across, up)) in enumerate(panels.items()):
        row, column = divmod(k, columns)
        box = Bbox.from_extents(
            column * width + APART + 0.04 + DIGIT * max(digits[column::columns]),
            top - (row + 1) * pitch + TICKS,
            (column + 1) * width - OVERHANG / 2,
            top - row * pitch - TITLE,
        )
        frames.add(box, across, up)
        middle = (box.x0 + box.x1) / 2
        figure.text(
            middle, box.y1 + 0.08, as_label(title), ha="center", size=10.5, transform=inches
        )
        if k + columns >= len(panels):
            figure.text(middle, box.y0 - TICKS - 0.14, label, ha="center", transform=inches)
        data = Bbox(np.transpose([across.limits, up.limits]))
        places[title] = BboxTransform(data, box) + inches
    frames.draw(figure)
    return places
