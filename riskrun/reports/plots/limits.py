"""What a rule costs at each limit."""

import pandas as pd
from matplotlib.ticker import PercentFormatter

from riskrun.reports.plots.style import COLOURS, Target, canvas

#: Each price's label, and whether it is a share.
_PRICES = {
    "answered": ("cases answered", True),
    "flagged": ("cases predicted positive", True),
    "size": ("mean size of the set or interval", False),
}


def plot_limits(
    target: Target, curve: pd.DataFrame, limit: float, label: str, is_rate: bool
) -> None:
    """``curve`` has ``limit`` and a price. ``label`` names what is limited."""
    limits, prices = curve.to_numpy().T
    name, is_share = _PRICES[curve.columns[1]]
    with canvas(target, size=(6.4, 3.6)) as (_, (axes,)):
        axes.plot(limits, prices, marker="o", markersize=4, color=COLOURS[0], clip_on=False)
        price = prices[limits == limit][0]
        axes.plot(limit, price, "o", color=COLOURS[1], ms=9, clip_on=False)
        axes.annotate("this rule", (limit, price), (9, -13), textcoords="offset points")
        axes.set(xlabel=f"limit on {label}".replace("$", r"\$"), ylabel=name)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1 if is_share else None)
        if is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if is_rate:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
