"""A user's table as a dataset: which columns are inputs, and what the target asks for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from riskrun.data.dependence import Dependence
from riskrun.data.encoder import MAX_CATEGORIES, Encoder, check_categories
from riskrun.data.preprocessing import KeepMissing, Preprocessor, Wanted
from riskrun.data.reader import Table, read_table
from riskrun.data.roles import is_order, read_clusters, read_groups, read_times, read_weights
from riskrun.data.source import Source
from riskrun.data.split import Data, Split, Task, TensorInputs
from riskrun.errors import InputError, listing
from riskrun.keys.data import TableKeys
from riskrun.progress import log

#: Whole-number targets with at most this many values, each five times on average, are classes.
MAX_INFERRED_CLASSES = 10


def _check_apart(train: Split, test: Split, file: Table) -> None:
    """A test file is the user's own split, so it is kept even if it breaks the rules."""
    if train.times is not None and test.times is not None:
        early = (test.times <= train.times.max()).sum()
        if early:
            log.warning("%s: %d row(s) are no later than the training rows.", file.path, early)
    if train.clusters is not None and test.clusters is not None:
        shared = np.intersect1d(train.clusters, test.clusters)
        if named := [name for name in shared if not name.startswith("(row ")]:
            log.warning("%s shares clusters with training: %s.", file.path, listing(named, 5))


def _task(
    table: Table, target: str, encoder: Encoder, classes: list[str] | None, seen: np.ndarray
) -> Task:
    if not np.ptp(seen):
        raise InputError(
            f"{table.path}: column {target!r} has only one {'class' if classes else 'value'} "
            "in the training rows, so there is nothing to learn. Check dataset.target."
        )
    if classes is None:
        return Task([encoder.width], shift=float(seen.mean()), scale=float(seen.std()))
    return Task([encoder.width], classes)


@dataclass(kw_only=True)
class TableSource(TableKeys, Source):
    """A CSV, TSV or Parquet file. ``test_path`` takes the place of ``test_fraction``."""

    def load(self, preprocess: Wanted = None) -> Data:
        return self._load(keeps_missing=isinstance(preprocess, KeepMissing))

    def load_for(self, fitted: Preprocessor) -> Data:
        if fitted.encoder is None:
            raise InputError("The run to start from was not trained on a table.")
        return self._load(fitted=fitted)

    def _load(self, keeps_missing: bool = False, fitted: Preprocessor | None = None) -> Data:
        if self.path is None:
            raise InputError("dataset=table needs dataset.path=FILE and dataset.target=COLUMN.")
        table = self._read(self.path)
        if self.target is None:
            raise InputError(f"Set dataset.target to one of: {listing(table.columns, 50)}.")
        target = table.find(self.target, "dataset.target")
        other = self._read(self.test_path) if self.test_path else None
        classes = fitted.task.classes if fitted else self._classes(table, target, other)

        values, train = self._targets(table, classes)
        dependence = self._dependence(table, train)
        if other is None:
            train, test = self.hold_out(train, self.test_fraction, "test", dependence)
        else:
            other_values, test = self._targets(other, classes)
        rows = self.choose(train, test, values if classes else None, dependence)

        if fitted is not None and fitted.encoder is not None:
            encoder, task = fitted.encoder, fitted.task
        else:
            declared = [table.find(name, "dataset.categorical") for name in self.categorical or []]
            names = self._features(table, target, declared)
            encoder = Encoder.fit(table, names, declared, rows["train"], keeps_missing)
            task = _task(table, target, encoder, classes, values[rows["train"]])

        held = {} if other is None else {"test": rows.pop("test")}
        splits = self.divide(self._pool(table, encoder, values, rows, dependence), rows, task)
        if other is not None:
            later = self._dependence(other, held["test"], after=len(table))
            pool = self._pool(other, encoder, other_values, held, later)
            splits["test"] = pool.take(held["test"])
            _check_apart(splits["train"], splits["test"], other)
        style = {"delimiter": table.delimiter, "decimal_mark": table.decimal_mark()}
        dependent = dict.fromkeys(splits, dependence.reason) if dependence else {}
        return Data(splits, task, {"table": encoder.plain(), "target": target, **style}, dependent)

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

    def _read(self, path: Path) -> Table:
        table = read_table(path, self)
        if not table.has_header:
            raise InputError(f"{path} starts with numbers. Add a first row that names the columns.")
        return table

    def _is_classification(self, table: Table, target: str) -> bool:
        if self.task != "auto":
            return self.task == "classification"
        if not table.numbers(target).mostly_numeric:
            return True
        values = table.strict_numbers(target, "Correct it, or set dataset.task=classification.")
        distinct = np.unique(values[~np.isnan(values)])
        few = len(distinct) <= max(2, min(MAX_INFERRED_CLASSES, len(values) / 5))
        return few and bool((distinct == distinct.round()).all())

    def _classes(self, table: Table, target: str, other: Table | None) -> list[str] | None:
        """The target's labels in order, or None for a regression. Says which it chose."""
        if not self._is_classification(table, target):
            log.info("Regression on %r. dataset.task=classification overrides this.", target)
            return None
        labels = set(table.labels(target)) - {""}
        if len(labels) == 1:
            raise InputError(
                f"{table.path}: column {target!r} has only one class, {labels.pop()!r}, so there "
                "is nothing to learn. Check dataset.target."
            )
        if other is not None:
            found = set(other.labels(other.find(target, "dataset.target"))) - {""}
            if unseen := sorted(found - labels):
                log.warning("%s has classes that training lacks: %s.", other.path, listing(unseen))
            labels |= found
        if len(labels) > MAX_CATEGORIES:
            raise InputError(
                f"{table.path}: column {target!r} has {len(labels):,} classes, and the limit is "
                f"{MAX_CATEGORIES:,}. Check dataset.target and dataset.task."
            )
        try:
            classes = sorted(sorted(labels), key=float)
        except ValueError:
            classes = sorted(labels, key=lambda label: (label.casefold(), label))
        advice = "If these are classes, set dataset.task=classification."
        check_categories(table, target, classes, self.task != "auto", advice)
        numeric = table.numbers(target).mostly_numeric
        log.info(
            "Classification of %r into %d classes: %s.%s",
            *(target, len(classes), listing(classes, 10)),
            " dataset.task=regression overrides this." if numeric else "",
        )
        return classes

    def _targets(self, table: Table, classes: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
        """Every row's target, and the rows that have one."""
        target = table.find(str(self.target), "dataset.target")
        if classes is None:
            values = table.strict_numbers(target, "A regression needs numbers.")
            known = ~np.isnan(values)
        else:
            index = {label: k for k, label in enumerate(classes)}
            labels = table.labels(target)
            values = np.array([index.get(label, -1) for label in labels])
            known = values >= 0
            if new := sorted(set(labels[~known]) - {""}):
                raise InputError(
                    f"{table.path} has classes that the trained model lacks: {listing(new)}."
                )
        if not known.any():
            raise InputError(f"{table.path}: column {target!r} is empty. Check dataset.target.")
        if not known.all():
            log.warning(
                "%s: left out %d row(s) with no %r: row %s.",
                *(table.path, (~known).sum(), target, listing(np.flatnonzero(~known) + 1, 5)),
            )
        return values, np.flatnonzero(known)

    def _features(self, table: Table, target: str, declared: list[str]) -> list[str]:
        reserved = {target, *(table.find(name, "dataset.drop") for name in self.drop or [])}
        if self.weight is not None:
            reserved.add(table.find(self.weight, "dataset.weight"))
        if self.cluster is not None:
            reserved.add(table.find(self.cluster, "dataset.cluster"))
        if self.columns is not None:
            names = list(
                dict.fromkeys(table.find(name, "dataset.columns") for name in self.columns)
            )
            if target in names:
                raise InputError(f"dataset.columns includes the target {target!r}. Remove it.")
            names = [name for name in names if name not in reserved]
        else:
            names = [name for name in table.columns if name not in reserved]
            empty = [name for name in names if table.numbers(name).gaps.all()]
            ids = [name for name in names if name not in empty and table.looks_like_id(name)]
            ids = [name for name in ids if name not in declared]
            for left_out, reason in ((empty, "are empty"), (ids, "look like ids")):
                if left_out:
                    log.warning(
                        "%s: left out columns that %s: %s. Name one in dataset.columns to use it.",
                        *(table.path, reason, listing(left_out)),
                    )
            names = [name for name in names if name not in empty + ids]
        if not names:
            raise InputError(f"{table.path} has no column left to predict {target!r} from.")
        return names

    def _pool(
        self,
        table: Table,
        encoder: Encoder,
        targets: np.ndarray,
        rows: dict[str, np.ndarray],
        dependence: Dependence | None,
    ) -> Split:
        ids = np.arange(1, len(table) + 1)
        pool = Split(TensorInputs(encoder.encode(table)), torch.from_numpy(targets), ids)
        if self.weight is not None:
            column = table.find(self.weight, "dataset.weight")
            for chosen in rows.values():
                pool.weights = torch.from_numpy(read_weights(table, column, chosen))
        if self.group:
            pool.groups = read_groups(table, self.group, "dataset.group")
        if dependence is not None:
            pool.times, pool.clusters = dependence.times, dependence.clusters
        return pool
