"""A monitor's recent risk and its evidence, over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from riskrun.reports.plots.canvas import Target, as_label, line_style, subplots

#: The evidence is drawn up to this, so that its rise to 1 stays visible.
MAX_EVIDENCE = 1e4


def plot_watch(
    target: Target,
    series: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]],
    limit: float,
    alarm: Any,
    label: str,
    is_rate: bool,
) -> None:
    """Each group's ``series`` has rows or dates, risks, and the logarithms of the evidence."""
    with subplots(target, count=2, size=(8, 2.6)) as (above, below):
        below.sharex(above)
        for k, (group, (places, risks, logs)) in enumerate(series.items()):
            style: dict[str, Any] = line_style(k) | {"marker": "o" if len(places) == 1 else ""}
            above.plot(places, risks, label=as_label(group, 40), **style)
            below.plot(places, np.exp(logs.clip(max=np.log(MAX_EVIDENCE))), **style)
        for axes, height in ((above, limit), (below, 1)):
            axes.axhline(height, color="0.3", lw=1, label="limit")
            if alarm is not None:
                axes.axvline(alarm, color="#b00020", lw=1.2, ls=":", label="alarm")
        above.set(title=as_label(label, 90), ylabel="recent risk", ylim=(0, None))
        below.set(ylabel="evidence", yscale="log", ylim=(None, max(3, 2 * below.dataLim.y1)))
        if is_rate:
            above.yaxis.set_major_formatter(PercentFormatter(1))
        if places.dtype.kind == "M":
            below.xaxis.set_major_formatter(ConciseDateFormatter(below.xaxis.get_major_locator()))
        else:
            below.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            below.set_xlabel("rows")
