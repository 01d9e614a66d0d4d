"""A finished run's held-out examples: its own again, or new ones that are checked against it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from riskrun.assessment.candidates import candidates_on
from riskrun.config import parts, targets
from riskrun.data.arrays import float_type
from riskrun.data.columns.table import Table
from riskrun.data.overlap import is_copied, repeats_itself
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.reading.reader import read_table
from riskrun.data.sources.labelled import Labelled, read_labelled
from riskrun.data.sources.metadata import Sheet, find_sheets
from riskrun.data.split import Data, Split, fingerprint
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.jobs.lineage import overlap
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.common import Hardware
from riskrun.progress import Progress, silenced
from riskrun.runs import RunFolder
from riskrun.runs.fitted import Fitted
from riskrun.training.losses import resolve_loss
from riskrun.training.placement import returned_home
from riskrun.training.runner import ModelRunner

#: The keys that name columns of a run's table, and that new rows inherit.
_INHERITED = ("target", "weight", "group", "cluster", "time")


def predictions_on(model: nn.Module, split: Split, task: Task, hardware: Hardware) -> Tensor:
    """A model's logits or values for a whole split, on the CPU."""
    was_training = model.training
    with returned_home(model), Progress("Predicting", len(split), "examples") as bar:
        runner = ModelRunner(model, task, resolve_loss("auto", task), hardware)
        on_device = split.to(runner.device)
        try:
            with runner.session():
                runner.check(on_device, trains=False)
                return task.predictions(runner.all_outputs(on_device, bar.advance)).cpu()
        finally:
            model.train(was_training)


@dataclass
class Fresh:
    """New examples. ``unearned`` says why they can certify nothing about the run's model."""

    labelled: Labelled
    unearned: str | None
    candidates: int


@dataclass
class HeldOut:
    run: RunFolder

    @cached_property
    def fitted(self) -> Preprocessor:
        return self.run.dataset().preprocessor

    @cached_property
    def _spec(self) -> dict[str, Any]:
        return self.run.config()["dataset"]

    @property
    def _built_in(self) -> dict[str, Any]:
        """The keys of a user's own target mean nothing to riskrun."""
        return {} if "_target_" in self._spec else self._spec

    @cached_property
    def data(self) -> Data:
        """The run's own splits, if they are still as they were."""
        if self._spec.get("kind") == parts.FROM_PYTHON:
            raise InputError(
                f"{self.run.path} was trained on Python objects, so only Python can give it "
                "examples: pass data=(inputs, targets), and model= if that was an object too."
            )
        targets.add_import_paths(self.run.config().get("import_paths", []))
        with silenced():  # training has said how the data was read
            if "_target_" in self._spec:
                data = self.fitted.adopt(parts.load_own(self._spec))
            else:
                data = parts.options_of("dataset", self._spec).load_for(self.fitted)
        if data.fingerprint() != fingerprint(self.run.dataset().splits):
            raise InputError(f"The data of {self.run.path} has changed since it was trained.")
        return data

    @cached_property
    def data_if_there(self) -> Data | None:
        with suppress(InputError):
            return self.data
        return None

    def with_columns(self, name: str) -> Labelled:
        """A split, with the table that its rows or its images are listed in, if there is one."""
        split = self.data.splits[name]
        if self._spec.get("kind") == "table":
            is_apart = name == "test" and self._spec["test_path"]
            return Labelled(split, self._test_table if is_apart else self._table)
        for sheet in self._sheets:
            if (rows := sheet.rows_of(split.ids)) is not None:
                return Labelled(split, sheet.table, rows)
        return Labelled(split)

    @cached_property
    def _sheets(self) -> list[Sheet]:
        if self._spec.get("kind") != "image_folder":
            return []
        keys = parts.options_of("dataset", self._spec)
        with silenced():
            return find_sheets(keys.root, keys) if keys.names_columns else []

    def _read(self, path_key: str) -> Table:
        keys = parts.options_of("dataset", self._spec)
        with silenced():
            return read_table(getattr(keys, path_key), keys, rules=self.fitted.rules)

    @cached_property
    def _table(self) -> Table:
        return self._read("path")

    @cached_property
    def _test_table(self) -> Table:
        return self._read("test_path")

    def _inherited(self, keys: PredictionKeys, weighted: bool) -> PredictionKeys:
        """``keys``, with the run's own columns for the roles that they leave open."""
        own = self._built_in
        named: dict[str, Any] = {role: getattr(keys, role) or own.get(role) for role in _INHERITED}
        named["target"] = named["target"] or self.fitted.saved.get("target")
        named["weight"] = named["weight"] if weighted else None
        return replace(keys, **named)

    def fresh(self, source: Any, keys: PredictionKeys, model: nn.Module, weighted: bool) -> Fresh:
        """Read new labelled examples with the run's own target, groups, clusters and times."""
        keys = self._inherited(keys, weighted)
        labelled = read_labelled(source, self.fitted, keys, float_type(model), self._built_in)
        split = labelled.split
        unearned = overlap("new", split, self._seen(), "used to fit or select the model")
        unearned = unearned or repeats_itself("new", split)
        count = candidates_on("test", [self.run])
        return Fresh(labelled, unearned, count if count > 1 and self._has_test_rows(split) else 1)

    def _seen(self) -> Fitted | None:
        """Format 1 saved no list, but its data may still be there."""
        if (saved := Fitted.read(self.run)) is not None:
            return saved
        if (data := self.data_if_there) is None or self.run.config().get("init"):
            return None
        return Fitted.joined([Fitted.of(s) for name, s in data.splits.items() if name != "test"])

    def _has_test_rows(self, split: Split) -> bool:
        """Whether new examples include those on which the run's models were looked at."""
        if (record := self.run.dataset().splits.get("test")) is None:
            return False
        if record.inputs == split.inputs.digest():
            return True
        if (data := self.data_if_there) is None:
            return self._has_test_targets(split)
        test = data.splits["test"]
        return is_copied(Fitted.of(test).examples, Fitted.of(split).examples, split)

    def _has_test_targets(self, split: Split) -> bool:
        """Without the run's data, a regression's saved targets can still give the rows away."""
        saved = self.run.splits()["test"].targets
        return saved is not None and np.isin(saved, split.targets.numpy()).mean() > 0.5
