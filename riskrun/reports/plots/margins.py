"""Room for a figure's texts, from how many lines and digits they have. All lengths are in inches.

matplotlib's own layout measures every text twice, which takes as long as drawing the figure.
"""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

CAPTION_LINE, LEGEND_LINE = 0.18, 0.22
#: A digit's width, the room for an axis's label, and that for a row of ticks and their numbers.
DIGIT, LABEL, TICKS = 0.089, 0.24, 0.28
#: Kept free to the right of a panel, where the last number overhangs, and above it.
OVERHANG, HEADROOM = 0.25, 0.16
#: A colour bar's width, and its distance from its panel.
BAR = 0.16


def free_top(figure: Figure) -> float:
    """The height at which the caption ends. This also puts the caption at the very top."""
    top = figure.get_figheight()
    if not (caption := figure.get_suptitle()):
        return top
    figure.texts[0].set_y(1 - 0.05 / top)
    return top - CAPTION_LINE * len(caption.splitlines())


def _beside(axes: Axes) -> float:
    """The room that its y axis takes."""
    numbers = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    return LABEL + 0.14 + DIGIT * max(map(len, numbers), default=0)


def set_margins(figure: Figure, panels: Sequence[Axes], height: float) -> None:
    """Place a row of panels of that ``height`` under the caption. One may have a colour bar."""
    width, top = figure.get_figwidth() / len(panels), free_top(figure) - HEADROOM
    bottom = top + HEADROOM - height + LABEL + TICKS + 0.06

    def place(axes: Axes, left: float, right: float) -> None:
        box = Bbox.from_extents(left, bottom, right, top)
        axes.set_position(box.transformed(figure.dpi_scale_trans - figure.transFigure))
        axes.set_title("", y=1)  # a fixed height spares matplotlib measuring the axes' texts

    bars = [axes for axes in figure.axes if axes not in panels]
    for k, axes in enumerate(panels):
        right = (k + 1) * width - OVERHANG
        if bars and axes is panels[-1]:
            end = (k + 1) * width - _beside(bars[0])
            bars[0].set_box_aspect(None)
            place(bars[0], end - BAR, end)
            right = end - 2 * BAR
        place(axes, k * width + _beside(axes), right)
