"""A user's table as a dataset: how it is read and encoded, and how its rows are split."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riskrun.data import in_place
from riskrun.data.columns.roles import (
    is_order,
    read_clusters,
    read_groups,
    read_times,
    read_weights,
)
from riskrun.data.columns.table import Table
from riskrun.data.dependence import Dependence
from riskrun.data.encoding.encoder import Encoder
from riskrun.data.encoding.leaks import warn_of_leaks
from riskrun.data.encoding.ranges import training_ranges
from riskrun.data.encoding.targets import describe_task, find_classes, make_task, read_targets
from riskrun.data.encoding.text import Text
from riskrun.data.examples import Data, Examples
from riskrun.data.given import read_splits, warn_of_unused_split
from riskrun.data.inputs import TensorInputs
from riskrun.data.metadata import Metadata, TableRows, is_kept
from riskrun.data.overlap import Pools, check_apart, find_overlap
from riskrun.data.preprocessing import KeepMissing, OnlyText, Preprocessor, Wanted
from riskrun.data.randomness import generator
from riskrun.data.reading.new_rows import read_new_rows, style_of
from riskrun.data.reading.reader import Reader, preview, read_table
from riskrun.data.source import Rows, Source
from riskrun.data.sources.table_columns import (
    Chosen,
    check_inherited,
    choose_columns,
    declared_categories,
)
from riskrun.data.task import Task
from riskrun.errors import InputError, TooLarge, listing
from riskrun.keys.data import TableKeys
from riskrun.progress import log, silenced

#: About how many training rows the search for leaks draws its distinct ones from.
_COMPARED = 20_000


def _given_pools(pool: Examples, given: Rows) -> dict[str, Pools]:
    """For each held-out split that a column gives: all that comes before it, and itself."""
    pools = {}
    for place, name in enumerate(given):
        if place:
            earlier = np.sort(np.concatenate([*given.values()][:place]))
            pools[name] = pool.hashes()[earlier], pool.hashes()[given[name]]
    return pools


@dataclass(kw_only=True)
class TableSource(TableKeys, Source):
    """A table in a file. ``test_path`` or ``split`` takes the place of ``test_fraction``."""

    reader = Reader()

    def load(self, preprocess: Wanted = None) -> Data:
        return self._load(preprocess)

    def load_for(self, fitted: Preprocessor) -> Data:
        if fitted.encoder is None:
            raise InputError("The run to start from was not trained on a table.")
        missing = fitted.saved.get("missing") if self.missing is None else self.missing
        source = replace(self, missing=missing)
        source.reader = fitted.reader
        return source._load(fitted=fitted)

    def _load(self, wanted: Wanted = None, fitted: Preprocessor | None = None) -> Data:
        if self.path is None:
            raise InputError("dataset=table needs dataset.path=FILE and dataset.target=COLUMN.")
        if fitted is None and self.path.is_file():
            self._refuse_early(self.path)
        table = read_table(self.path, self, rules=self.reader.rules)
        if self.target is None:
            raise InputError(f"Set dataset.target to one of: {listing(table.columns, 50)}.")
        if fitted and table.dialect.delimiter == fitted.saved.get("delimiter"):
            table.dialect.usual_mark = fitted.saved["decimal_mark"]
        target = table.find(self.target, "dataset.target")
        saved: dict[str, Any] = {"target": target, **style_of(table)}
        saved |= {"reader": self.reader.name} if self.reader.name else {}
        other = self._test_table(self.test_path, table, saved) if self.test_path else None
        classes = fitted.task.classes if fitted else find_classes(table, target, self.task, other)

        values, known = read_targets(table, self.target, classes)
        dependence = self._dependence(table, known)
        given, test = self._given(table, known), None
        if other is not None:
            other_values, test = read_targets(other, self.target, classes)
        rows = self._rows(known, given, test, values if classes else None, dependence)

        seen = self._counted(table, rows["train"])
        if fitted is not None and fitted.encoder is not None:
            encoder, task = fitted.encoder, fitted.task
            saved["ids"] = fitted.saved.get("ids", [])
            check_inherited(self, table, target, encoder, task)
        else:
            chosen = choose_columns(self, table, target, isinstance(wanted, OnlyText))
            encoder, saved["ids"] = self._encoder(table, chosen, seen, wanted), chosen.ids
            task = make_task(table, target, encoder.width, classes, values[seen])
            task.texts, task.max_tokens = len(chosen.texts), self.max_tokens
        earlier = fitted.saved.get("ranges", {}) if fitted else {}
        saved["ranges"] = training_ranges(table, encoder, seen, earlier)

        held = {} if other is None else {"test": rows.pop("test")}
        pool = self._pool(table, encoder, values, rows, dependence, is_fitted_on=fitted is None)
        if cuts := table.dialect.cuts:
            saved["cuts"] = cuts
        shown = [*encoder.names, *saved["ids"]]
        read = partial(read_table, self.path, self, rules=self.reader.rules)
        pool.described = Metadata.by_file(self._part(table, target, shown), read)
        self._report(table, target, encoder, task, pool, rows["train"])
        del table  # so that the file's cells and two copies of the inputs are never held at once
        files = _given_pools(pool, given)
        splits = (
            self.divide(pool, rows, task) if other is not None else self._use_up(pool, rows, task)
        )
        for name in files:
            check_apart(splits["train"], splits[name], f"The {name} split")
        if other is not None:
            later = self._dependence(other, held["test"], after=len(pool))
            other.dialect.cuts = cuts
            test_pool = self._pool(other, encoder, other_values, held, later)
            test_pool.described = Metadata.by(self._part(other, target, shown))
            splits["test"] = test_pool.take(held["test"])
            check_apart(splits["train"], splits["test"], other.path)
            files["test"] = pool.hashes()[known], test_pool.hashes()[test]
        dependent = dict.fromkeys(splits, dependence.reason) if dependence else {}
        dependent |= find_overlap(splits, "rows", given=files)
        return Data(splits, task, {"table": encoder.plain(), **saved}, dependent)

    def _part(self, table: Table, target: str, shown: list[str]) -> TableRows:
        return TableRows.of(table, [target, self.split, self.cluster], shown)

    def _encoder(self, table: Table, chosen: Chosen, rows: np.ndarray, wanted: Wanted) -> Encoder:
        keeps_missing = isinstance(wanted, KeepMissing)
        coded, declared = wanted == KeepMissing(codes=True), declared_categories(self, table)
        encoder = Encoder.fit(table, chosen.inputs, declared, rows, keeps_missing, coded=coded)
        return Encoder([*encoder.features, *map(Text, chosen.texts)])

    def _given(self, table: Table, known: np.ndarray) -> Rows:
        """The rows that ``split`` puts in each split."""
        if self.split is None:
            warn_of_unused_split(table)
            return {}
        given = read_splits(table, self.split, known)
        if "test" in given and self.test_path:
            raise InputError(
                "dataset.split and dataset.test_path both give test rows. Leave out one of them."
            )
        return given

    def _rows(
        self,
        known: np.ndarray,
        given: Rows,
        test: np.ndarray | None,
        labels: np.ndarray | None,
        dependence: Dependence | None,
    ) -> Rows:
        """Each split's rows. ``test`` has those of a test file, if there is one."""
        if given:
            return self.follow(given | ({} if test is None else {"test": test}), labels, dependence)
        if test is None:
            known, test = self.hold_out(known, self.test_fraction, "test", dependence)
        return self.choose(known, test, labels, dependence)

    def _use_up(
        self, pool: Examples, rows: dict[str, np.ndarray], task: Task
    ) -> dict[str, Examples]:
        """As :meth:`divide`, but a large pool's inputs are not kept."""
        inputs = pool.inputs
        if not isinstance(inputs, TensorInputs):
            return self.divide(pool, rows, task)
        if inputs.values.numel() < in_place.LARGE or (np.diff(rows["train"]) <= 0).any():
            return self.divide(pool, rows, task)
        splits = self.divide(replace(pool, inputs=TensorInputs(inputs.values[:, :0])), rows, task)
        taken = in_place.take_in_place(inputs, rows)
        return {name: replace(split, inputs=taken[name]) for name, split in splits.items()}

    def _refuse_early(self, path: Path) -> None:
        """Refuse a long file whose first rows already show that it is past a limit."""
        try:
            with silenced():
                if (found := preview(path, self, self.reader.rules)) is None:
                    return
                table, rows = found
                target = table.find(str(self.target), "dataset.target")
                names = choose_columns(self, table, target).inputs
                # So small a share that a category among them is all but sure to be trained on.
                share = (1 - self.test_fraction) * (1 - self.val_fraction) / self.imbalance / 4
                train = np.arange(len(table))
                if self.split is not None:
                    train = read_splits(table, self.split, train).get("train", train[:0])
                count = int(share * min(len(train), self.train_size or rows))
                seen = self._counted(table, generator("preview").permutation(train)[:count])
                if len(seen):
                    declared = declared_categories(self, table)
                    encoder = Encoder.fit(table, names, declared, seen, length=rows)
                    encoder.check_size(table, rows)
                if self.group:
                    read_groups(table, self.group, "dataset.group", self.cuts)
                find_classes(table, target, self.task, None)
        except TooLarge:
            raise
        except ValueError:
            return  # the whole file may settle it, and is reported on better

    def _test_table(self, path: Path, table: Table, saved: dict[str, Any]) -> Table:
        if self.reader.rules.version == 1:
            return read_table(path, self, rules=self.reader.rules)
        return read_new_rows(path, list(table.columns), self, self.reader.rules, saved)

    def _counted(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """The training rows that the encoding is fitted on."""
        if self.weight is None or not table.dialect.rules.ignores_weightless:
            return rows
        return rows[read_weights(table, table.find(self.weight, "dataset.weight"), rows)[rows] > 0]

    def _report(
        self,
        table: Table,
        target: str,
        encoder: Encoder,
        task: Task,
        pool: Examples,
        rows: np.ndarray,
    ) -> None:
        """Say what each column is used as, and warn of inputs that give the target away."""
        roles = {"weights": self.weight, "groups": self.group, "time": self.time}
        roles |= {"clusters": self.cluster, "dropped": self.drop}
        named = {role: [x] if isinstance(x, str) else x for role, x in roles.items() if x}
        log.info(
            "%s, from %s.%s",
            describe_task(table, target, task.classes),
            encoder.describe(),
            "".join(f" {role.capitalize()}: {listing(x, 8)}." for role, x in named.items()),
        )
        train, values = pool.take(rows[:: 1 + len(rows) // _COMPARED]), pool.targets.numpy()
        distinct = np.sort(np.unique(train.hashes(), return_index=True)[1])
        # Repeats would make any column seem to determine the target, unless rows cannot differ.
        rows = train.ids[distinct] if len(distinct) > len(train) / 10 + 10 else train.ids
        warn_of_leaks(table, encoder, target, values, self._counted(table, rows - 1))

    def _dependence(self, table: Table, rows: np.ndarray, after: int = 0) -> Dependence | None:
        """``after`` counts the rows of the file that comes before this one."""
        if self.time is None and self.cluster is None:
            return None
        found = Dependence()
        if self.time is not None:
            found.times = read_times(table, self.time, "dataset.time", rows)
            found.times = found.times + (after if is_order(table, self.time) else 0)
        if self.cluster is not None:
            found.clusters = read_clusters(table, self.cluster, "dataset.cluster")
        return found

    def _pool(
        self,
        table: Table,
        encoder: Encoder,
        targets: np.ndarray,
        rows: dict[str, np.ndarray],
        dependence: Dependence | None,
        is_fitted_on: bool = False,
    ) -> Examples:
        weights = None
        if self.weight is not None:
            column = table.find(self.weight, "dataset.weight")
            for chosen in rows.values():
                weights = torch.from_numpy(read_weights(table, column, chosen))
        groups = read_groups(table, self.group, "dataset.group", self.cuts) if self.group else None
        if is_fitted_on and not is_kept(table):  # the encoder has read the text that it needs
            table.forget_file()
        ids = np.arange(1, len(table) + 1)
        pool = Examples(encoder.inputs(table), torch.from_numpy(targets), ids)
        pool.weights, pool.groups = weights, groups
        if dependence is not None:
            pool.times, pool.clusters = dependence.times, dependence.clusters
        return pool
