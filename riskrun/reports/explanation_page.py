"""An explanation's page: the answer, the slices, what can be foreseen, and which inputs matter."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.analysis.explain.explanation import Explanation
from riskrun.analysis.explain.foresight import COLUMNS, CONTROL, DROPPED
from riskrun.evaluation.files.column_names import is_plain
from riskrun.reports import wording
from riskrun.reports.explanation_text import Scale, slice_table
from riskrun.reports.rendering import as_source, write_page
from riskrun.reports.text_tables import loss_label

#: How many inputs are drawn.
INPUTS = 12
_PICKED = {
    "hindsight": "in hindsight",
    CONTROL: "as control would",
    COLUMNS: "by the columns",
    DROPPED: "with the dropped ones",
}

#: A plot's file without its ending, its heading, and what it shows.
Drawn = tuple[str, str, str]


def _files(folder: Path, name: str) -> list[Path]:
    return [folder / f"{name}.png", folder / f"{name}.pdf"]


def _slices(folder: Path, result: Explanation) -> Drawn:
    from riskrun.reports.plots.slices import plot_slices

    scale, frame = Scale.of(result, result.risk.name), result.slices
    ends, rests = frame[["value", "lower", "upper"]].to_numpy(float), frame["rest"].to_numpy(float)
    if len(result.models) == 1:
        ends, rests, label = scale.shown(ends), scale.shown(rests), scale.name
        mark = float(scale.shown(np.array(result.overall.value))), "in all the rows"
    else:
        first, second = result.models
        signs = np.where(frame["worse"] == first, 1, -1)
        ends, rests, mark = ends * signs[:, None], rests * signs, (0.0, "no difference")
        name = f"{result.risk} of the squared loss" if scale.is_root else scale.name
        label = f"{name}: {first} − {second}"
    names = list(frame["slice"])
    plot_slices(_files(folder, "slices"), names, ends, rests, mark, label, scale.is_rate)
    kind = "certified" if result.is_certified else "approximate"
    return "slices", "The slices", f"The bars are {kind} intervals, on rows that no search saw."


def _foresight(folder: Path, result: Explanation, curves: pd.DataFrame) -> Drawn:
    from riskrun.reports.plots.slices import plot_foresight

    scale = Scale.of(result, "mean")
    shown = {label: scale.shown(curves[by]) for by, label in _PICKED.items() if by in curves}
    shares = curves["share"].to_numpy()
    plot_foresight(_files(folder, "foresight"), shares, shown, scale.name, scale.is_rate)
    note = (
        f"The {scale.name} of the rows that are picked as the riskiest. The nearer a curve is to "
        "hindsight's, the more of the tail it foresees."
    )
    return "foresight", "How much can be foreseen", note


def _importance(folder: Path, importance: pd.DataFrame) -> Drawn:
    from riskrun.reports.plots.slices import plot_importance

    places = importance.groupby("risk").cumcount().groupby(importance["column"]).min()
    names = [name for name in importance["column"].unique() if name in places.nsmallest(INPUTS)]
    panels, rates = {}, []
    for (risk, loss), own in importance.groupby(["risk", "loss"], sort=False):
        units = wording.Units(loss, loss in ("zero_one", "false_negative", "false_positive"))
        rates.append(units.is_rate(risk))
        label = units.name(risk) if rates[-1] else f"{risk} of the {loss_label(loss)}"
        ends = own.set_index("column").loc[names, ["increase", "lower", "upper"]].to_numpy(float)
        if units.has_root(risk):
            before = own["before"].iloc[0]
            ends = wording.root(before + ends) - np.sqrt(before)
            label = "RMSE" if risk == "mean" else wording.root_name(risk)
        panels[f"rise in the {label}"] = ends
    plot_importance(_files(folder, "importance"), names, panels, rates)
    note = (
        "How much each risk rises when an input's values are shuffled among the rows, with "
        "approximate intervals. Inputs that say the same can stand in for each other."
    )
    return "importance", "Which inputs matter", note


def _draw(folder: Path, result: Explanation) -> Iterator[Drawn]:
    if len(result.slices):
        yield _slices(folder, result)
    if result.curves is not None:
        yield _foresight(folder, result, result.curves)
    if result.importance is not None:
        yield _importance(folder, result.importance)


def write_explanation_page(path: Path, result: Explanation, inputs: Iterable[Path]) -> None:
    folder = path / "plots"
    drawn = _draw(folder, result) if result.keys.plots else ()
    figures = [(*text, as_source(_files(folder, name)[0].read_bytes())) for name, *text in drawn]
    first, *other = result.models
    write_page(
        path,
        "explanation.html",
        inputs,
        title=f"Where {first} and {other[0]} differ" if other else f"Where {_subject(first)} fails",
        answers=result.answers,
        warnings=[text for c in result.held.table.columns.values() for text in c.warnings],
        figures=figures,
        table=slice_table(result),
        notes=result.notes,
        queries=list(result.slices["query"]),
    )


def _subject(name: str) -> str:
    """A lone column of losses is named after what it holds, and not after its model."""
    return "the model" if name == "model" or is_plain(name) else name
