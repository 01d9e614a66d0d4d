"""A paper's table: methods as rows and datasets as columns, for one risk or accuracy at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from riskrun.analysis.datasets import Cell, DatasetComparison
from riskrun.errors import listing
from riskrun.evaluation.labels import grouped
from riskrun.reports.tables import MISSING, TextTable, mean_cells
from riskrun.reports.wording import Units, loss_label, mean_and_spread, root_name
from riskrun.runs.folder import safe_name
from riskrun.training.metrics import ACCURACIES, as_cost

#: The stem of the CSV file, and how the name of each table's file starts.
BY_DATASET = "by_dataset"
#: The most cells with fewer seeds that a note lists.
MAX_LISTED = 8
BOLD = "Bold: the best in its column."
UNDERLINED = " Underlined: not shown to be worse than any other, at the 95% level."


def dataset_tables(
    compared: DatasetComparison, where: str
) -> tuple[list[TextTable], list[TextTable], pd.DataFrame]:
    """A table for each risk in its plainest form, any others for its square, and their numbers.

    ``where`` ends each title. It says which split and which models the results are of.
    """
    main, others, frames = list[TextTable](), list[TextTable](), []
    for risk in compared.risks:
        own = list(compared.cells(risk))
        squared = [cell for cell in own if Units(cell.loss).has_root(risk)]
        forms = [(own, False), (squared, True)][:: -1 if len(squared) == len(own) else 1]
        for k, (shown, as_root) in enumerate(form for form in forms if form[0]):
            frames.append(frame := _numbers(shown, risk, as_root))
            (others if k else main).append(_table(compared, frame, where, every_column=not k))
    return main, others, pd.concat(frames or [pd.DataFrame()], ignore_index=True)


def _numbers(cells: Sequence[Cell], risk: str, as_root: bool) -> pd.DataFrame:
    """One table's rows of the CSV file."""
    rows = [
        (c.method, c.dataset, c.loss, len(c.values), *mean_and_spread(c.values, as_root), c.beaten)
        for c in cells
    ]
    frame = pd.DataFrame(
        rows, columns=["method", "dataset", "loss", "seeds", "mean", "std", "beaten"]
    )
    frame.insert(2, "risk", root_name(risk) if as_root else risk)
    costs = frame["mean"].map(lambda mean: as_cost(risk, mean))
    least = costs.groupby([frame["dataset"], frame["loss"]]).transform("min")
    return frame.assign(best=np.isclose(costs, least, rtol=1e-12, atol=0))


def _table(
    compared: DatasetComparison, frame: pd.DataFrame, where: str, every_column: bool
) -> TextTable:
    """Risks of different losses cannot be compared, so each loss on a dataset has its own column.

    With ``every_column``, a dataset on which no run is done has a column too.
    """
    risk, losses, methods = frame["risk"][0], frame["loss"].unique(), list(compared.methods)
    is_share = risk in ACCURACIES or all(Units(x, x == "zero_one").is_rate(risk) for x in losses)
    of_loss = f" of the {loss_label(losses[0])}" if len(losses) == 1 and losses[0] else ""
    table = TextTable(
        f"{risk}{of_loss}{' in %' * is_share}{where}",
        ["method"],
        [[method] for method in methods],
        name=f"{BY_DATASET}_{safe_name(risk)}",
        literal=range(1, len(frame) + len(compared.datasets) + 1),
        named_rows=[r for r, runs in enumerate(compared.methods.values()) if runs[0].is_named],
    )
    for dataset, runs in compared.datasets.items():
        columns = dict(list(frame[frame["dataset"] == dataset].groupby("loss", sort=False)))
        if every_column and all(run.status != "done" for run in runs):
            columns[""] = frame[:0]
        for loss, own in columns.items():
            heading = f"{dataset} ({loss_label(loss)})" if len(columns) > 1 else dataset
            rows = own.set_index("method").reindex(methods)
            cells = mean_cells(rows["mean"], rows["std"], is_share, sign="")
            is_best = rows["best"].eq(True) & (len(own) > 1)
            is_close = rows["best"].eq(False) & rows["beaten"].eq(False)
            table.add_column(heading, [cell or MISSING for cell in cells], is_best, is_close)
    table.notes = [" ".join(_notes(compared, frame, table))]
    if table.best:
        table.notes.append(BOLD + UNDERLINED * bool(table.close))
    return table


def _notes(compared: DatasetComparison, frame: pd.DataFrame, table: TextTable) -> Iterator[str]:
    """What a reader of the table alone needs to know."""
    if (seeds := frame["seeds"].max()) == 1:
        yield "Each cell is one seed, so it has no spread."
    else:
        yield f"Mean ± sample standard deviation over {seeds} seeds."
    odd = frame[frame["seeds"] != seeds]
    if cases := [f"{x.method} on {x.dataset} has {x.seeds}" for x in odd.itertuples()]:
        more = f"; {len(cases) - MAX_LISTED} more have fewer" if cases[MAX_LISTED:] else ""
        yield f"But {'; '.join(cases[:MAX_LISTED])}{more}."

    if any(MISSING in row[1:] for row in table.rows):
        yield f"{MISSING} marks a missing or failed run."
    if frame["risk"][0].startswith(root_name("")) and seeds > 1:
        yield "A root is that of the mean over seeds."
    by_loss = grouped(frame["loss"], frame["dataset"])
    if len(by_loss) > 1 and (frame.groupby("dataset")["loss"].nunique() == 1).all():
        uses = [f"{loss_label(x)} for {listing(dict.fromkeys(own))}" for x, own in by_loss.items()]
        yield f"Risks are of the {'; '.join(uses)}."
    if keys := compared.differences():
        yield f"A method's {listing(keys, 8)} may differ between datasets."
