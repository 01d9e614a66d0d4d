"""Trained runs beside files: other models' predictions, and columns that describe the examples."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from riskrun.commands.sources import take_predictions
from riskrun.data.columns.roles import ORDER
from riskrun.data.examples import Data, Examples, ModelLosses
from riskrun.data.examples import Examples as Split
from riskrun.data.reading.reader import Table
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation import checks
from riskrun.evaluation.files.matching import DESCRIBED_BY, OtherExamples, named_columns
from riskrun.evaluation.files.prediction_rows import Beside
from riskrun.evaluation.indexes import Indexes
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.jobs.held_out import HeldOut
from riskrun.keys.assessment import Choice
from riskrun.progress import silenced
from riskrun.runs.config import targets
from riskrun.runs.configuration import RunConfig
from riskrun.runs.parts import FROM_PYTHON, make_loss
from riskrun.runs.run import Run

NEW_ROWS = "To assess a run on new rows, use: riskrun assess RUN data=FILE"


def reload(run: Run, split: str, loaded: dict[str, Data]) -> tuple[Split, Task]:
    """A run's split, which must be as it was. ``loaded`` keeps the data for other runs."""
    with silenced():  # training has said how the data was read
        data = RunConfig(run.config()).load_data(loaded, run)
    found, saved = data.splits[split], run.dataset().splits[split]
    if (found.digest(), found.inputs.digest()) != (saved.identity, saved.inputs):
        raise InputError(f"The data of {run.path} has changed since it was trained.")
    return found, data.task


def _own_table(run: Run, split: str, loaded: dict[str, Data]) -> Table:
    """The table that a run was trained on, for columns that the run did not save."""
    if run.config()["dataset"].get("kind") != "table":
        raise InputError(
            f"{run.path} was not trained on a table, so give one that has these columns, and a "
            "row for each example, with truth=FILE."
        )
    reload(run, split, loaded)  # refuses a table that has changed since
    return HeldOut(run).table(split)


def _table_if_any(run: Run, split: str, loaded: dict[str, Data]) -> Table | None:
    with suppress(InputError):
        return _own_table(run, split, loaded)
    return None


def own_loss(run: Run) -> AnyLoss:
    config = run.config()
    targets.add_import_paths(config.get("import_paths", []))
    is_built_in = "_target_" not in config["loss"] and config["loss"]["kind"] != FROM_PYTHON
    return run.record()["loss"] if is_built_in else make_loss(config["loss"])


def _spare_ids(run: Run, split: str, examples: Examples) -> np.ndarray:
    """The ids of the other splits. There are none if each file numbers its own rows."""
    others = [saved.ids for name, saved in run.splits().items() if name != split]
    if not others or any(np.isin(ids, examples.ids).any() for ids in others):
        return np.arange(0)
    return np.concatenate(others)


@dataclass
class RunsAndFiles:
    """Runs, and the keys that bring files to them."""

    runs: dict[str, Run]
    choice: Choice
    keys: dict[str, Any]
    loaded: dict[str, Data]

    def __post_init__(self) -> None:
        self._given = {name: self.keys.get(name) for name in ("predictions", "truth")}
        self.files, self.tables, self.truth = take_predictions(self.keys)
        if self.truth is None:
            self.truth = self.files.truth_table()
        named = [name for role in DESCRIBED_BY for name in named_columns(self.files, role)]
        #: The columns that keys name.
        self.named = [name for name in named if name != ORDER]

    def join(self, table: LossTable, loss: AnyLoss, describes: bool = False) -> LossTable:
        """The runs' losses beside the files', with the columns that keys name.

        ``describes`` says that the caller has a use for any column of the truth.
        """
        self._refuse_misuse(table, describes)
        if not (self.tables or self.named or self.files.time or self.truth is not None):
            return table
        columns, added = dict(table.columns), None
        for cohort in table.cohorts():
            added, examples = self._read({name: columns[name] for name in cohort}, loss)
            columns |= {name: replace(columns[name], examples=examples) for name in cohort}
        table = replace(table, columns=columns)
        if self.files.group:
            table.known_groups = ()
        return table if added is None else _with_models(table, added)

    def _refuse_misuse(self, table: LossTable, describes: bool) -> None:
        if self.tables and len(table.cohorts()) > 1:
            raise InputError(
                "These runs were evaluated on different examples, and predictions= needs one set. "
                "Give only the runs that share the files' rows."
            )
        if self.tables:
            return
        if self.files.classes is not None:
            raise InputError("A run knows its classes, so classes= is only for predictions=.")
        is_used = self.named or self.files.time or self.truth is None or self.truth.match("group")
        if not (is_used or describes):
            raise InputError(
                f"A run is assessed on its own {self.choice.split} split, to which truth= only "
                f"adds the columns that group=, cluster=, time= or weight= name. {NEW_ROWS}"
            )

    def _read(
        self, cohort: dict[str, ModelLosses], loss: AnyLoss
    ) -> tuple[LossTable | None, Examples]:
        """The files on the examples that these runs share."""
        first, beside, truth = self.runs[next(iter(cohort))], self._beside(cohort), self.truth
        in_files = all(any(t.match(name) for t in self.tables.values()) for name in self.named)
        if truth is None and not in_files:
            truth = beside.table() or _own_table(first, self.choice.split, self.loaded)
            beside.own_table = True
        ids, split = beside.examples.ids, f"the rows of the {self.choice.split} split"
        numberings = [ids, ids - 1] if ids.dtype.kind in "iu" else [ids]  # pandas counts from 0
        indexes = Indexes(self._given, self.files.id)
        doubt = indexes.doubt()
        for numbering in numberings:
            indexes.check_against(split, numbering)
        loss = own_loss(first) if self.tables and is_auto(loss) else loss
        try:
            added, examples = self.files.read(loss, beside, self.tables, truth)
        except OtherExamples as error:
            raise InputError(f"{error} {NEW_ROWS}") from None
        checks.heed([doubt], added.columns.values() if added else ())
        return added, examples

    def _beside(self, cohort: dict[str, ModelLosses]) -> Beside:
        name, split = next(iter(cohort)), self.choice.split
        run, examples = self.runs[name], cohort[name].examples
        if self.tables and examples.truth is None:  # format 1 saved no regression targets
            values = Examples.of(*reload(run, split, self.loaded)).targets
            examples = replace(examples, targets=values)
        saved = {}
        for other, column in cohort.items():
            if column.predictions is not None:
                which = str(self.runs[other].choose(self.choice.checkpoint))
                saved[self.runs[other].path.resolve(), which] = column.predictions
        return Beside(
            f"the {split} split of {name}",
            examples,
            run.dataset().preprocessor.task,
            _spare_ids(run, split, examples),
            table=cache(partial(_table_if_any, run, split, self.loaded)),
            saved=saved,
            is_run=True,
        )


def _with_models(table: LossTable, added: LossTable) -> LossTable:
    """Where no run earns an interval, the examples are at fault, and no file earns one either."""
    columns, reasons = dict(table.columns), [c.uncertified_reason for c in table.columns.values()]
    for name, column in added.columns.items():
        column.uncertified_reason = reasons[0] if all(reasons) else column.uncertified_reason
        columns[f"{name} (file)" if name in columns else name] = column
    return replace(table, columns=columns, caveats=table.caveats + added.caveats)
