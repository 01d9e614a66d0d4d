"""The rows on which a trained model's rule is planned, and those that certify it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.assessment.candidates import candidates_on
from riskrun.assessment.loss_table import Examples
from riskrun.assessment.scoring.run_columns import unearned
from riskrun.certifying.cases import CLASS, Cases, Evidence
from riskrun.data.columns.roles import read_groups
from riskrun.data.preprocessing.base import is_path
from riskrun.data.sources.labelled import Labelled
from riskrun.data.split import TensorInputs
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.jobs.held_out import HeldOut, predictions_on
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.common import Hardware
from riskrun.keys.control import ControlKeys
from riskrun.models.error_model import as_columns

#: In ``each``, this stands for the groups that come with examples that have no columns.
GROUP = "group"


@dataclass
class Predicting:
    """A model, and the columns of ``each`` that its cases are to carry."""

    model: nn.Module
    task: Task
    hardware: Hardware
    each: list[str]
    target: str | None = None

    def cases(self, labelled: Labelled, predictions: Tensor | None = None) -> Cases:
        split = labelled.split
        if predictions is None:
            predictions = predictions_on(self.model, split, self.task, self.hardware)
        inputs = as_columns(split.inputs.values) if isinstance(split.inputs, TensorInputs) else None
        examples = Examples.of(split, self.task)
        cases = Cases.of(self.task, examples, split.targets.numpy(), predictions, inputs)
        for name in self.each:
            if self.is_class(name, labelled):
                cases = cases.with_classes()
            else:
                cases.labels[f"{name} (column)" if name == CLASS else name] = _labels(
                    name, labelled
                )
        return cases

    def is_class(self, name: str, labelled: Labelled) -> bool:
        """An input column that is named ``class`` wins over the word."""
        if labelled.table is None or (column := labelled.table.match(name)) is None:
            return name == CLASS
        return self.task.classes is not None and column == labelled.table.match(self.target or "")


def _labels(name: str, labelled: Labelled) -> np.ndarray:
    table, split = labelled.table, labelled.split
    if name == GROUP and split.groups is not None and not (table and table.match(name)):
        return split.groups.astype(str)
    if table is None:
        raise InputError(
            f"each={name} is not valid: these examples have no columns. Use each={CLASS}, or "
            f"each={GROUP} if they come with groups."
        )
    return read_groups(table, name, "each")[labelled.rows]


class RunEvidence:
    def __init__(self, own: HeldOut, predicting: Predicting) -> None:
        self.own, self.predicting = own, predicting

    def _split(self, name: str, needs_table: bool = False) -> Labelled:
        if needs_table or self.predicting.each:
            return self.own.with_columns(name)
        return Labelled(self.own.data.splits[name])

    def _out_of_fold(self) -> Tensor | None:
        """A blend's predictions for its training rows. Format 2 saved those of values only."""
        run = self.own.run
        if (saved := run.out_of_fold()) is not None:
            return torch.from_numpy(saved)
        if run.record().get("out_of_fold") and self.predicting.task.classes is None:
            return torch.from_numpy(run.splits()["train"].predictions)
        return None

    def _planning(self) -> tuple[Cases | None, str]:
        if (data := self.own.data_if_there) is None:
            return None, ""
        if (predictions := self._out_of_fold()) is not None:
            cases = self.predicting.cases(self._split("train"), predictions)
            return cases, "out-of-fold training rows"
        if "val" in data.splits:
            return self.predicting.cases(self._split("val")), "rows of the val split"
        return None, ""

    def _known(self) -> dict[str, list[str]]:
        """A group that training has and the held-out rows lack is still promised for."""
        known: dict[str, list[str]] = {}
        for name in self.predicting.each:
            labelled = self._split("train")
            if name != CLASS and not self.predicting.is_class(name, labelled):
                known[name] = np.unique(_labels(name, labelled)).tolist()
        return known

    def _on_test(self, columns: PredictionKeys) -> Evidence:
        run = self.own.run
        if (record := run.dataset().splits.get("test")) is None:
            raise InputError(f"{run.path} has no test split. Give labelled examples with data=.")
        names_columns = any((columns.weight, columns.cluster, columns.time))
        held = self.predicting.cases(self._split("test", names_columns).described(columns))
        evidence = Evidence(held, "the test split", known=self._known())
        evidence.unearned = unearned(record, Examples.of(self.own.data.splits["test"], held.task))
        evidence.candidates = candidates_on("test", [run])
        return evidence

    def gather(self, data: Any, keys: ControlKeys, columns: PredictionKeys) -> Evidence:
        """``data`` takes the place of the test split."""
        if data is None:
            evidence = self._on_test(columns)
        else:
            fresh = self.own.fresh(data, columns, self.predicting.model, keys.weighted)
            source = Path(data).name if is_path(data) else "the new data"
            evidence = Evidence(self.predicting.cases(fresh.labelled), source)
            evidence.unearned, evidence.candidates = fresh.unearned, fresh.candidates
        if keys.rule not in ("abstain", "interval"):
            return evidence
        try:
            planning, planned_on = self._planning()
        except InputError:
            if data is None:
                raise
            return evidence  # the new rows may have columns for each that the run's table lacks
        return replace(evidence, planning=planning, planned_on=planned_on)
