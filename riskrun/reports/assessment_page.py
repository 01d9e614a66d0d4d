"""An assessment's self-contained page: the answer and a picture, then what they rest on."""

from collections.abc import Sequence
from pathlib import Path

from riskrun.errors import listing
from riskrun.evaluation.loss_table import MAX_MODELS
from riskrun.reports import assessment_tables as views
from riskrun.reports import change_tables
from riskrun.reports.assessment_answers import Focus
from riskrun.reports.group_tables import by_group
from riskrun.reports.pictures import Picture
from riskrun.reports.rendering import write_page
from riskrun.reports.tables import TextTable

#: The most models in a table, and the most whose change is put into words.
MODELS, TOLD = 30, 4


def _rankings(focus: Focus, kind: str, risks: list[str]) -> list[TextTable]:
    tables = views.rankings(focus, kind, risks, MODELS)
    if len(focus.compared(kind)[2]) == 1 and tables:
        return [views.as_one(tables, "Intervals")]
    return tables


def _further(focus: Focus) -> list[TextTable]:
    """Any change in the further risks, the best in each, and their intervals."""
    if not focus.further:
        return []
    tables, change = [], focus.result.periods
    if change is not None and len(own := change.of_models):
        rows = own[own["risk"].isin(focus.further)]
        tables.append(change_tables.change_table(rows, focus.units, 4 * MODELS))
    for kind in focus.kinds:
        if len(focus.compared(kind)[2]) > 1:
            rows = [[*row] for row in focus.by_risk(kind, focus.further).items()]
            tables.append(TextTable(f"The best {kind}", ["risk", "answer"], rows, left=(0, 1)))
        tables += _rankings(focus, kind, focus.further)
    return tables


def _title(focus: Focus) -> str:
    names = focus.compared(kind := focus.kinds[-1])[2]
    if focus.result.periods is not None:
        return f"{listing(names, 2) if len(names) < 3 else f'{len(names)} {kind}s'} on new data"
    return listing(names) if len(names) == 1 else f"{len(names)} {kind}s compared"


def write_assessment_page(folder: Path, focus: Focus, pictures: Sequence[Picture]) -> None:
    result, kinds = focus.result, focus.kinds
    changes = []
    if result.periods is not None:
        changes = change_tables.first_changes(result.periods, focus.risks, focus.units, 4 * MODELS)
    is_cut = len(focus.names) > MODELS
    write_page(
        folder,
        "assessment.html",
        result.table.sources,
        title=_title(focus),
        answers=focus.answers(TOLD),
        scope=focus.scope(),
        statement=result.statement,
        warnings=focus.warnings(MAX_MODELS),
        figures=pictures,
        changes=changes,
        risks=[table for kind in kinds for table in _rankings(focus, kind, focus.risks)],
        about_methods=views.ABOUT_METHODS if "method" in kinds else "",
        cut=f"Each table has the best {MODELS} models. risks.csv has all." if is_cut else "",
        about_rest=focus.about_rest if focus.units.binary else "",
        accuracies=views.accuracies(focus, MODELS),
        groups=by_group(focus, 30, 6, ends=True),
        runs=[] if "model" in kinds else _rankings(focus, "model", focus.risks),
        further=_further(focus),
        further_count=len(focus.further),
        confidence=views.confidences(focus, MODELS),
        worst=views.worst_examples(focus, 3, 10),
    )
