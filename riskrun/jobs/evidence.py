"""The rows on which a trained model's rule is planned, and those that certify it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.analysis.control.cases import CLASS, Cases, Evidence
from riskrun.data.columns.roles import read_groups
from riskrun.data.preprocessing.base import is_path
from riskrun.data.sources.labelled import Labelled
from riskrun.data.split import TensorInputs
from riskrun.data.task import Task
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError
from riskrun.evaluation.candidates import candidates_on
from riskrun.evaluation.loss_table import Examples
from riskrun.evaluation.scoring.run_columns import uncertified_reason
from riskrun.jobs.held_out import HeldOut, predictions_on
from riskrun.keys.assessment import ExampleKeys, PredictionKeys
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
        own = split.inputs.columns if isinstance(split.inputs, TextInputs) else split.inputs
        inputs = as_columns(own.values) if isinstance(own, TensorInputs) else None
        examples = Examples.of(split, self.task)
        cases = Cases.of(self.task, examples, split.targets.numpy(), predictions, inputs)
        for name in self.each:
            if self.is_class(name, labelled):
                cases = cases.with_classes()
            else:
                cases.labels[_label_name(name)] = _labels(name, labelled)
        return cases

    def known(self, labelled: Labelled) -> dict[str, list[str]]:
        """The values that other examples have in those of the columns that they have at all."""
        found = {}
        for name in self.each:
            if not self.is_class(name, labelled):
                with suppress(InputError):
                    found[_label_name(name)] = np.unique(_labels(name, labelled)).tolist()
        return found

    def is_class(self, name: str, labelled: Labelled) -> bool:
        """An input column that is named ``class`` wins over the word."""
        if labelled.table is None or (column := labelled.table.match(name)) is None:
            return name == CLASS
        return self.task.classes is not None and column == labelled.table.match(self.target or "")


def _label_name(column: str) -> str:
    return f"{column} (column)" if column == CLASS else column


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


@dataclass
class RunEvidence:
    own: HeldOut
    predicting: Predicting
    columns: PredictionKeys

    def _split(self, name: str, keys: ExampleKeys) -> Labelled:
        needs_table = any((self.predicting.each, keys.weight, keys.cluster, keys.time))
        if needs_table or keys.group:
            return self.own.with_columns(name).described(keys)
        return Labelled(self.own.data.splits[name])

    def _other(self, name: str) -> Labelled:
        """A split that certifies nothing, so that only its groups matter."""
        return self._split(name, ExampleKeys(group=self.columns.group, cuts=self.columns.cuts))

    def _out_of_fold(self) -> Tensor | None:
        """A blend's predictions for its training rows. Format 2 saved those of values only."""
        run = self.own.run
        if (saved := run.out_of_fold()) is not None:
            return torch.from_numpy(saved)
        if run.record().get("out_of_fold") and self.predicting.task.classes is None:
            return torch.from_numpy(run.splits()["train"].predictions)
        return None

    def planning(self) -> tuple[Cases | None, str]:
        """The run's other held-out rows, if it has any, and what they are."""
        if (predictions := self._out_of_fold()) is not None:
            cases = self.predicting.cases(self._other("train"), predictions)
            return cases, "out-of-fold training rows"
        if "val" in self.own.data.splits:
            return self.predicting.cases(self._other("val")), "rows of the val split"
        return None, ""

    def _on_test(self) -> Evidence:
        run = self.own.run
        if (record := run.dataset().splits.get("test")) is None:
            raise InputError(f"{run.path} has no test split. Give labelled examples with data=.")
        held = self.predicting.cases(labelled := self._split("test", self.columns))
        evidence = Evidence(held, "the test split", candidates=candidates_on("test", [run]))
        evidence.uncertified_reason = uncertified_reason(
            record, Examples.of(self.own.data.splits["test"], held.task)
        )
        evidence.split = labelled.split
        return evidence

    def _on_new(self, data: Any, weighted: bool) -> Evidence:
        fresh = self.own.fresh(data, self.columns, self.predicting.model, weighted)
        return Evidence(
            self.predicting.cases(fresh.labelled),
            Path(data).name if is_path(data) else "the new data",
            candidates=fresh.candidates,
            uncertified_reason=fresh.uncertified_reason,
            needs_units=fresh.needs_units,
            split=fresh.labelled.split,
        )

    def held(self, data: Any, weighted: bool) -> Evidence:
        """``data``, or else the test split."""
        return self._on_test() if data is None else self._on_new(data, weighted)

    def gather(self, data: Any, keys: ControlKeys) -> Evidence:
        """``data`` takes the place of the test split.

        The run's other splits only help, and may be gone or lack the columns of ``each``.
        """
        evidence = self.held(data, keys.weighted)
        if keys.each:  # a group that training has and these rows lack is still promised for
            with suppress(InputError):
                evidence.known = self.predicting.known(self._other("train"))
        if keys.rule in ("abstain", "interval"):
            with suppress(InputError):
                evidence.planning, evidence.planned_on = self.planning()
        return evidence
