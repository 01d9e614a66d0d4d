"""The paper's Table 1 and Figure 3, with both readings of each doubtful row."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.files import write_frame
from riskrun.reports.figures import cvar_curves
from riskrun.reports.pictures import picture_paths
from riskrun.reports.plots.comparisons import plot_table
from riskrun.reports.plots.distributions import plot_cvar_curves

MODELS = ["vgg11", "googlenet", "shufflenet_v2_x1_0", "inception_v3", "resnet18"]
#: Each printed row: the paper's values, the risk that fits them, then the other reading.
ROWS = {
    "Accuracy, %": ([69.022, 69.772, 69.356, 69.542, 69.756], ["accuracy"]),
    "E": ([1.261, 1.283, 1.360, 1.829, 1.247], ["mean"]),
    "CVaR.05": ([1.327, 1.350, 1.431, 1.925, 1.313], ["cvar_0.95", "cvar_0.05"]),
    "E + 0.5 Var": ([5.215, 4.376, 6.718, 14.416, 5.353], ["mean_variance_0.5", "mean_variance_1"]),
    "HRM.3,.4": ([1.374, 1.336, 1.542, 2.214, 1.382], ["hrm_0.3_0.4", "hrm_0.3_0.4 on the CDF"]),
    "HRM.2,.8": ([1.233, 1.239, 1.344, 1.845, 1.225], ["hrm_0.2_0.8", "hrm_0.2_0.8 on the CDF"]),
}


def _value(reading: str, column: ModelLosses) -> float:
    if reading == "accuracy":
        return 100 * float(column.accuracy or 0)
    name, _, on_cdf = reading.partition(" ")
    # Distorting the CDF in place of the survival function mirrors the losses.
    sign = -1 if on_cdf else 1
    return sign * float(risks.parse(name)(sign * column.losses))


def _scope(columns: Mapping[str, ModelLosses]) -> str:
    count = len(next(iter(columns.values())).losses)
    text = f"Cross-entropy on {count:,} ImageNet validation images."
    text += " Scaled down from the paper's 50,000." * (count < 50_000)
    return text + " These are not the paper's five models." * (not set(MODELS) <= set(columns))


def table1(folder: Path, columns: Mapping[str, ModelLosses]) -> pd.DataFrame:
    """The paper's values stand in the row of the reading that the paper most likely used."""
    rows = []
    for printed, (published, readings) in ROWS.items():
        for reading in readings:
            paper = published if reading == readings[0] else [np.nan] * len(MODELS)
            rows.append([printed, reading, *(_value(reading, c) for c in columns.values()), *paper])
    names = ["row", "reading", *columns, *(f"paper: {name}" for name in MODELS)]
    write_frame(folder / "table1.csv", frame := pd.DataFrame(rows, columns=names))
    header = ["row as printed", "\nreading", *(f"ours\n{name}" for name in columns)]
    header += [f"paper\n{name.partition('_')[0]}" for name in MODELS]
    cells = [[*row[:2], *("" if x != x else f"{x:.3f}" for x in row[2:])] for row in rows]
    plot_table(picture_paths(folder, "table1"), header, cells, f"Table 1. {_scope(columns)}")  # type: ignore[arg-type]
    return frame


def figure3(folder: Path, columns: Mapping[str, ModelLosses]) -> pd.DataFrame:
    """The paper prints two points of each curve: the mean (α = 1), and α = 0.95."""
    alphas, curves = cvar_curves(columns)
    caption = f"Figure 3. {_scope(columns)}"
    plot_cvar_curves(picture_paths(folder, "figure3"), alphas, curves, "cross-entropy", caption)
    frame = pd.DataFrame({"alpha": alphas, **curves})
    for k, name in enumerate(MODELS):
        frame[f"paper: {name}"] = frame["alpha"].map(
            {0.95: ROWS["CVaR.05"][0][k], 1: ROWS["E"][0][k]}
        )
    write_frame(folder / "figure3.csv", frame)
    return frame[frame["alpha"].isin([0.01, 0.05, 0.5, 0.95, 1])]
