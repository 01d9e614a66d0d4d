"""A simulation of the CDF error eₙ against n, beside each bound on it."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskrun import bounds
from riskrun.files import write_frame
from riskrun.reports.pictures import picture_paths
from riskrun.reports.plots.style import MARKERS, canvas, legend_below, line

MODELS, DELTA = 5, 0.05


def _simulate(n: int, trials: int, rng: np.random.Generator) -> dict[str, float]:
    """Uniform losses stand for any continuous ones, and independent models are the worst case."""
    errors, steps = np.empty(trials), np.arange(1, n + 1) / n
    for trial in range(trials):
        gaps = steps - np.sort(rng.random((MODELS, n)))
        errors[trial] = max(gaps.max(), (1 / n - gaps).max())
    rademacher = bounds.rademacher_cdf(rng.random((MODELS, n)), draws=200).value
    return {
        "n": n,
        "simulated": float(np.quantile(errors, 1 - DELTA)),
        "dkw": bounds.dkw_error(n, MODELS, DELTA),
        "band": float((steps - bounds.cdf_floor(n, MODELS, DELTA)).max()),
        "theorem_empirical": bounds.uniform_error(rademacher, n, DELTA, empirical=True),
        "theorem": bounds.theorem_error(n, MODELS, DELTA),
    }


def figure_bounds(folder: Path, trials: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    sizes = (50, 150, 500, 1500, 5000, 15_000, 50_000)
    frame = pd.DataFrame([_simulate(n, trials, rng) for n in sizes])
    labels = {
        "theorem": "Theorem 4.1, finite class",
        "theorem_empirical": "Theorem 4.1, measured complexity",
        "band": "band, at its widest",
        "dkw": "DKW and a union bound",
        "simulated": f"simulated, {1 - DELTA:.0%} quantile",
    }
    caption = (
        f"The largest CDF error of {MODELS} models, and its bounds at δ = {DELTA}; {trials:,} "
        "trials for each n. DKW is tight to within their sampling error. The paper has no such "
        "figure."
    )
    with canvas(picture_paths(folder, "bounds"), size=(7, 4.4), caption=caption) as (
        figure,
        (axes,),
    ):
        for k, (key, label) in enumerate(labels.items()):
            axes.loglog(
                frame["n"], frame[key], label=label, marker=MARKERS[k], markersize=4, **line(k)
            )
        axes.set(xlabel="examples, n", ylabel="largest CDF error")
        legend_below(figure, axes)
    write_frame(folder / "bounds.csv", frame)
    return frame
