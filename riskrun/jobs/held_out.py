"""A finished run's held-out examples: its own again, or new ones that are checked against it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from riskrun.data.arrays import float_type
from riskrun.data.examples import Data, Examples, fingerprint
from riskrun.data.images.folder import ImageTable, find_image_tables, group_columns
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.overlap import is_copied, repeats_itself
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.sources.labelled import Labelled, read_labelled
from riskrun.data.tables.reader import read_table
from riskrun.data.tables.roles import ORDER
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation.keys import PredictionKeys
from riskrun.options import Hardware
from riskrun.progress import Progress, log, silenced
from riskrun.runs.config import parts, targets
from riskrun.runs.lineage import candidates_on, overlap
from riskrun.runs.run import Run, SeenExamples
from riskrun.training.devices import restoring_devices
from riskrun.training.losses import resolve_loss
from riskrun.training.runner import ModelRunner

#: The keys that name columns of a run's table, and that new rows inherit.
_INHERITED = ("weight", "group", "cluster", "time")
#: So many forerunners are followed. Folders that were moved may name each other in a circle.
_LONGEST_LINE = 100


def predictions_on(model: nn.Module, split: Examples, task: Task, hardware: Hardware) -> Tensor:
    """A model's logits or values for a whole split, on the CPU."""
    was_training = model.training
    with restoring_devices(model), Progress("Predicting", len(split), "examples") as bar:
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
    """New examples. ``uncertified_reason`` says why they can certify nothing about the run's model.

    ``needs_units`` says that the run's own examples came in clusters or in time.
    """

    labelled: Labelled
    uncertified_reason: str | None
    candidates: int
    needs_units: bool


@dataclass
class HeldOut:
    run: Run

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

    def table(self, split: str) -> Table:
        """The table that a split's rows come from, for a run that was trained on one."""
        return self._test_table if split == "test" and self._spec["test_path"] else self._table

    def with_columns(self, name: str) -> Labelled:
        """A split, with the table that its rows or its images are listed in, if there is one."""
        split = self.data.splits[name]
        if self._spec.get("kind") == "table":
            return Labelled(split, self.table(name))
        for sheet in self._sheets:
            if (rows := sheet.rows_of(split.ids)) is not None:
                return Labelled(split, sheet.table, rows)
        return Labelled(split)

    def described(self, name: str, ids: np.ndarray) -> Metadata:
        """What the run's table says of a split's examples, if it is still there as it was."""

        @cache
        def load() -> list[TableRows]:
            with suppress(InputError):
                if self._built_in.get("kind") == "table":
                    return (self.data.splits[name].described or Metadata()).parts()
                for sheet in self._sheets:  # which spares decoding the images
                    if (rows := sheet.rows_of(ids)) is not None:
                        keys = parts.options_of("dataset", self._spec)
                        return sheet.described(keys, rows).parts()
            return []

        return Metadata(load)

    @cached_property
    def _sheets(self) -> list[ImageTable]:
        if self._spec.get("kind") != "image_folder":
            return []
        keys = parts.options_of("dataset", self._spec)
        with silenced():
            return find_image_tables(keys.root, keys) if keys.names_columns else []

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

    def target(self, keys: PredictionKeys) -> str | None:
        return keys.target or self.fitted.saved.get("target") or self._built_in.get("target")

    def _inherits(self, role: str, own: Any, table: Table) -> Any:
        """The run's own column for a role. New rows may lack its groups, and nothing else."""
        if not own or (role, own) == ("time", ORDER):
            return own or None
        lacking = [name for name in np.atleast_1d(own).tolist() if table.match(name) is None]
        if not lacking:
            return own
        problem = f"{table.path} lacks the run's {role} column {lacking[0]!r}"
        if role != "group":
            way_out = ", or set weighted=false" if role == "weight" else ""
            raise InputError(f"{problem}. Name another with {role}={way_out}.")
        log.warning("%s, so its rows have no groups. Name another with group=.", problem)
        return None

    def _described(self, labelled: Labelled, keys: PredictionKeys, weighted: bool) -> Labelled:
        """With the columns that ``keys`` name, and the run's own for the roles that they leave."""
        keys, classes = keys if weighted else replace(keys, weight=None), self.fitted.task.classes
        roles = [role for role in _INHERITED if weighted or role != "weight"]
        own = {role: self._built_in.get(role) for role in roles}
        if (table := labelled.table) is not None:
            if self.fitted.images is not None:  # the word class may stand for their target
                target = keys.target or "target"
                own["group"] = group_columns(table, own["group"], target)
                keys = replace(keys, group=group_columns(table, keys.group, target))
            named = {r: getattr(keys, r) or self._inherits(r, own[r], table) for r in own}
            return labelled.described(replace(keys, **named))
        if classes and (keys.group or own["group"]) in ("class", ["class"]):
            return labelled.by_class(classes).described(replace(keys, group=None))
        return labelled.described(keys)

    def fresh(self, source: Any, keys: PredictionKeys, model: nn.Module, weighted: bool) -> Fresh:
        """Read new labelled examples with the run's own target, groups, clusters and times."""
        keys = replace(keys, target=self.target(keys))
        labelled = read_labelled(source, self.fitted, keys, float_type(model), self._built_in)
        labelled = self._described(labelled, keys, weighted)
        split, saved = labelled.split, self.run.splits().values()
        uncertified_reason = overlap("new", split, self._seen(), "used to fit or select the model")
        uncertified_reason = uncertified_reason or repeats_itself("new", split)
        count = candidates_on("test", [self.run])
        count = count if count > 1 and self._may_hold_test_rows(split) else 1
        needs_units = any(own.clusters is not None or own.times is not None for own in saved)
        return Fresh(labelled, uncertified_reason, count, needs_units)

    def _seen(self) -> SeenExamples | None:
        """Format 1 saved no list, but its data may still be there."""
        if (saved := SeenExamples.read(self.run)) is not None:
            return saved
        if (data := self.data_if_there) is None or self.run.config().get("init"):
            return None
        return SeenExamples.joined(
            [SeenExamples.of(s) for name, s in data.splits.items() if name != "test"]
        )

    def _may_hold_test_rows(self, split: Examples) -> bool:
        """Whether new examples may include those on which the run or a forerunner was looked at.

        Where that cannot be told, they may.
        """
        own, checked = self, set[tuple[str, str]]()
        for _ in range(_LONGEST_LINE):
            dataset = own.run.dataset()
            if (test := dataset.splits.get("test")) and (test.identity, test.inputs) not in checked:
                checked.add((test.identity, test.inputs))
                if own._may_hold_own_test_rows(split):
                    return True
            if not dataset.inherited:
                return False
            init = own.run.config().get("init")
            if not (init and Run(Path(init)).has_dataset()):
                break
            own = HeldOut(Run(Path(init)))
        return True

    def _may_hold_own_test_rows(self, split: Examples) -> bool:
        if (data := self.data_if_there) is not None:
            test = data.splits["test"]
            return is_copied(SeenExamples.of(test).examples, SeenExamples.of(split).examples, split)
        # Without the run's data, only a regression's saved targets can clear the examples.
        saved = self.run.splits()["test"].targets
        return saved is None or bool(np.isin(saved, split.targets.numpy()).any())
