"""An assessment's self-contained page: the answer, then what it rests on."""

from collections.abc import Sequence
from pathlib import Path

from riskrun.assessment.loss_table import MAX_MODELS
from riskrun.assessment.result import Assessment
from riskrun.errors import listing
from riskrun.reports import assessment_tables as views
from riskrun.reports import change_tables
from riskrun.reports.rendering import as_source, write_page
from riskrun.reports.text_tables import TextTable, loss_label

#: How many risks' tables stand open, and the most models in one.
OPEN, MODELS = 4, 30


def write_assessment_page(
    folder: Path, result: Assessment, pictures: Sequence[tuple[str, str, Path]]
) -> None:
    columns = result.table.columns
    sizes = listing(dict.fromkeys(f"{len(column.losses):,}" for column in columns.values()), 4)
    answers = [
        TextTable(f"The best {kind}", ["risk", "answer"], [[*row] for row in own.items()])
        for kind, own in views.answers(result).items()
    ]
    groups = views.by_group(result, 30, 6, ends=True)
    if groups and groups[0].best:
        groups[0].notes.append("Bold: those that no other model is shown to beat in this group.")
    write_page(
        folder,
        "assessment.html",
        title=listing(columns) if len(columns) == 1 else f"{len(columns)} models compared",
        scope=f"Risks of the {loss_label(result.table.loss)} on {sizes} examples. Lower is better.",
        answers=answers,
        changes=result.periods and change_tables.answers(result.periods, MODELS),
        change=result.periods and change_tables.change_table(result.periods, 4 * MODELS),
        warnings=views.warnings(result, MAX_MODELS),
        statement=result.statement,
        risks=views.by_risk(result, MODELS),
        cut=f"Each table has the best {MODELS} models. risks.csv has all."
        if len(columns) > MODELS
        else "",
        open=OPEN,
        methods=views.by_method(result, MODELS) if result.compares_methods else [],
        about_methods=views.ABOUT_METHODS,
        overview=views.overview(result, MODELS),
        figures=[(title, note, as_source(path.read_bytes())) for title, note, path in pictures],
        groups=groups,
        worst=views.worst_examples(result, 3, 10),
    )
