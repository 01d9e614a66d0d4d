"""How often predictions are right, against the probability that they were given."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

from riskrun.reports.plots.style import Target, as_label, canvas, legend_below, line


def plot_reliability(target: Target, curves: Mapping[str, np.ndarray]) -> None:
    """Each curve is ``[(confidence, accuracy), point]``."""
    least = min(curve.min() for curve in curves.values())
    with canvas(target, size=(7.5, 3.7), plain=True) as (figure, (axes,)):
        axes.plot([least, 1], [least, 1], color="grey", linewidth=1)
        for k, (name, curve) in enumerate(curves.items()):
            axes.plot(*curve, marker="o", markersize=3, label=as_label(name, 44), **line(k))
        axes.set(xlabel="probability of the predicted class", ylabel="share that is right")
        axes.locator_params(nbins=5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        legend_below(figure, axes)
