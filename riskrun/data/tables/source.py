"""A user's table as a dataset.

:class:`TableSource` reads the file, splits its rows, fits the encoder to the training rows, and
saves all that it decided, so that a ``TablePreprocessor`` can treat new rows in the same way.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from riskrun.data.examples import Data, Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.keys import TableKeys
from riskrun.data.metadata import Metadata, TableRows, is_kept
from riskrun.data.overlap import Pools, find_overlap
from riskrun.data.preprocessor import InputFormat, KeepMissing, OnlyText, Preprocessor
from riskrun.data.randomness import generator
from riskrun.data.source import Dependence, Rows, Source
from riskrun.data.tables.copies import copies_in_table
from riskrun.data.tables.encoder import LARGE, Encoder, Numeric, Text
from riskrun.data.tables.familiar import record_familiar
from riskrun.data.tables.inputs import (
    InputColumns,
    check_same_inputs,
    choose_inputs,
    declared_categories,
    warn_of_leaks,
)
from riskrun.data.tables.markers import check_markers
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.reader import TableReader, inherit_decimal_mark
from riskrun.data.tables.roles import (
    describe_task,
    find_classes,
    is_order,
    read_roles,
    read_splits,
    read_targets,
)
from riskrun.data.tables.structure import infer_keys
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, TooLarge, listing
from riskrun.progress import log, silenced

#: About how many training rows are sampled for the leak check, before repeats are removed.
_LEAK_SAMPLE = 20_000
_ROWS_AT_ONCE = 50_000


@dataclass(kw_only=True)
class TableSource(TableKeys, Source):
    """A table in a file. ``test_path`` or ``split`` takes the place of ``test_fraction``."""

    reader: ClassVar[TableReader] = TableReader()
    #: Whether a large table has its categories pooled sooner than a small one.
    pools_if_large: ClassVar[bool] = True

    def load(self, preprocess: InputFormat = None) -> Data:
        return self._load(self.reader, preprocess, None)

    def load_for(self, fitted: Preprocessor) -> Data:
        if not isinstance(fitted, TablePreprocessor):
            raise InputError("The run to start from was not trained on a table.")
        missing = fitted.saved.get("missing") if self.missing is None else self.missing
        return replace(self, missing=missing)._load(fitted.reader, None, fitted)

    def _load(
        self, reader: TableReader, wanted: InputFormat, fitted: TablePreprocessor | None
    ) -> Data:
        """Encode the table as the model ``wanted`` it, or as the ``fitted`` preprocessing does."""
        if self.path is None:
            raise InputError("dataset=table needs dataset.path=FILE and dataset.target=COLUMN.")
        if fitted is None and self.path.is_file():
            self._refuse_early(self.path)
        table, inherited = reader.read(self.path, self), fitted.saved if fitted else {}
        if self.target is None:
            raise InputError(f"Set dataset.target to one of: {listing(table.columns, 50)}.")
        inherit_decimal_mark(table, inherited)
        target = table.find(self.target, "dataset.target")
        saved: dict[str, Any] = {"target": target, **reader.style_of(table)}
        inputs = [table.match(name) or name for name in fitted.encoder.names] if fitted else []
        if inferred := infer_keys(table, self, inputs, inherited.get("inferred")):
            self, saved["inferred"] = replace(self, **inferred), inferred  # as if they were given
        assert self.path is not None and self.target is not None
        test_table = None
        if self.test_path is not None:
            test_table = reader.read_test_file(self.test_path, table, self, saved)

        # The targets, and the rows of each split. A test file's rows are numbered on their own.
        if fitted is None:
            classes = find_classes(table, target, self.task, test_table)
        else:
            classes = fitted.task.classes
        targets, known = read_targets(table, self.target, classes)
        labels, dependence = targets if classes else None, self._dependence(table, known)
        given, test_file = self._given_splits(table, known), {}
        if test_table is not None:
            test_targets, test_file["test"] = read_targets(test_table, self.target, classes)
        if fitted is None:
            columns = choose_inputs(self, table, target, isinstance(wanted, OnlyText))
            inputs = [*dict.fromkeys(columns.encoded + columns.texts)]
        copies = None
        if self.infer and dependence is None and len(drawn := given.get("train", known)):
            inputs = [table.find(name, "the training table") for name in inputs]
            holds_test = self.cross_validation or (self.test_fraction and not (given or test_file))
            copies = copies_in_table(table, inputs, targets, drawn, bool(holds_test))
        units = dependence if copies is None else Dependence(clusters=copies)
        if given:
            rows = self.follow(given | test_file, labels, units)
        else:
            rows = self.choose({"train": known} | test_file, labels, units)

        # The encoding.
        seen = self.rows_to_fit(table, rows["train"])
        if fitted is None:
            encoder, saved["ids"] = self._fit_encoder(table, columns, seen, wanted), columns.ids
            task = _task(table, target, classes, targets[seen], encoder)
            task.max_tokens, task.min_rows = self.max_tokens, self.min_rows
        else:
            encoder, task, saved["ids"] = fitted.encoder, fitted.task, inherited.get("ids", [])
            check_same_inputs(self, table, target, encoder, task)
        saved |= record_familiar(table, encoder, seen, inherited, self.min_rows)
        for name in (feature.name for feature in encoder.features if isinstance(feature, Numeric)):
            check_markers(table, table.find(name, "the training table"), seen)

        # The examples.
        test_rows = {name: rows.pop(name) for name in test_file}
        roles = self._roles(table, rows, dependence) | {"copies": copies}
        if cuts := table.dialect.cuts:
            saved["cuts"] = cuts
        if fitted is None and not is_kept(table):  # fitting read all the text that encoding needs
            table.forget_file()
        pool = _examples(table, encoder, targets, roles)
        left_out, shown = [target, self.split, self.cluster], [*encoder.names, *saved["ids"]]
        read_again = partial(reader.read, self.path, self)
        pool.metadata = Metadata.by_file(TableRows.of(table, left_out, shown), read_again)
        self._log_columns(describe_task(table, target, classes), encoder)
        distinct = self.rows_to_fit(table, _distinct_sample(pool, rows["train"]))
        leak = warn_of_leaks(table, encoder, target, targets, distinct) or inherited.get("leak")
        if leak:
            saved["leak"] = leak
        del table  # so that the file's cells and two copies of the inputs are never held at once

        # The splits, and whether they overlap.
        pools = _given_pools(pool, given)
        splits = (self.divide if test_file else self._divide_in_place)(pool, rows, task)
        if test_table is not None:
            later = self._dependence(test_table, test_rows["test"], rows_before=len(pool))
            test_table.dialect.cuts = cuts
            roles = self._roles(test_table, test_rows, later)
            test_pool = _examples(test_table, encoder, test_targets, roles)
            test_pool.metadata = Metadata.by(TableRows.of(test_table, left_out, shown))
            splits["test"] = test_pool.take(test_rows["test"])
            pools["test"] = pool.hashes()[known], test_pool.hashes()[test_file["test"]]
        dependent = dict.fromkeys(splits, dependence.reason) if dependence else {}
        dependent |= find_overlap(splits, "rows", pools, leaves_out=self.infer)
        return Data(splits, task, {"table": encoder.plain(), **saved}, dependent)

    def _refuse_early(self, path: Path) -> None:
        """Refuse a long file whose first rows already show that it is past a limit."""
        try:
            with silenced():
                if (found := self.reader.preview(path, self)) is None:
                    return
                table, length = found
                target = table.find(str(self.target), "dataset.target")
                self = replace(self, **infer_keys(table, self))
                columns = choose_inputs(self, table, target)
                # Use a share so small that any category in it is almost sure to be in the training
                # split.
                share = (1 - self.test_fraction) * (1 - (self.val_fraction or 0))
                share /= 4 * self.imbalance
                train = np.arange(len(table))
                if self.split is not None:
                    train = read_splits(table, self.split, train).get("train", train[:0])
                count = int(share * min(len(train), self.train_size or length))
                seen = self.rows_to_fit(table, generator("preview").permutation(train)[:count])
                if len(seen):
                    self._fit_encoder(table, columns, seen, None, length).check_size(table, length)
                read_roles(table, self, train, ["groups"])
                find_classes(table, target, self.task, None)
        except TooLarge:
            raise
        except ValueError:
            return  # the whole file may settle it, and gives a better message if not

    def _dependence(
        self, table: Table, rows: np.ndarray, rows_before: int = 0
    ) -> Dependence | None:
        """Each row's time and cluster. A test file's order continues the training file's."""
        found = read_roles(table, self, rows, ["times", "clusters"])
        if self.time and is_order(table, self.time):
            found["times"] += rows_before
        return Dependence(**found) if found else None

    def _given_splits(self, table: Table, known: np.ndarray) -> Rows:
        """The rows that the column ``split`` puts in each split. Empty without that key."""
        if self.split is None:
            return {}
        given = read_splits(table, self.split, known)
        if "test" in given and self.test_path:
            raise InputError(
                "dataset.split and dataset.test_path both give test rows. Leave out one of them."
            )
        return given

    def rows_to_fit(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """The training ``rows`` that the encoding is fitted to: all but those of weight 0."""
        weights = read_roles(table, self, rows, ["weights"]).get("weights")
        return rows if weights is None else rows[weights[rows] > 0]

    def _fit_encoder(
        self,
        table: Table,
        columns: InputColumns,
        rows: np.ndarray,
        wanted: InputFormat,
        length: int | None = None,
    ) -> Encoder:
        encoder = Encoder.fit(
            table,
            columns.encoded,
            declared_categories(self, table),
            rows,
            keeps_missing=isinstance(wanted, KeepMissing),
            length=length,
            coded=wanted == KeepMissing(codes=True),
            pools_if_large=self.pools_if_large,
            min_rows=self.min_rows,
        )
        return Encoder([*encoder.features, *map(Text, columns.texts)])

    def _roles(self, table: Table, rows: Rows, dependence: Dependence | None) -> dict[str, Any]:
        """Each row's weight, group, cluster and time, as far as they are named."""
        roles = {} if dependence is None else dict(vars(dependence))
        for chosen in rows.values():  # each split needs valid weights
            roles |= read_roles(table, self, chosen, ["weights"])
        return roles | read_roles(table, self, np.arange(len(table)), ["groups"])

    def _log_columns(self, task: str, encoder: Encoder) -> None:
        """Say what each column is used as."""
        roles = {"Weights": self.weight, "Groups": self.group, "Time": self.time}
        roles |= {"Clusters": self.cluster, "Dropped": self.drop}
        named = {role: [x] if isinstance(x, str) else x for role, x in roles.items() if x}
        others = "".join(f" {role}: {listing(names, 8)}." for role, names in named.items())
        log.info("%s, from %s.%s", task, encoder.describe(), others)

    def _divide_in_place(self, pool: Examples, rows: Rows, task: Task) -> dict[str, Examples]:
        """As :meth:`divide`, but a large pool's inputs are overwritten by the training rows'."""
        inputs, train = pool.inputs, rows["train"]
        is_large = isinstance(inputs, TensorInputs) and inputs.values.numel() >= LARGE
        if not is_large or (np.diff(train) <= 0).any():
            return self.divide(pool, rows, task)
        assert isinstance(inputs, TensorInputs)
        values = inputs.values
        splits = self.divide(replace(pool, inputs=TensorInputs(values[:, :0])), rows, task)
        taken = {name: inputs.take(chosen) for name, chosen in rows.items() if name != "train"}
        for start in range(0, len(train), _ROWS_AT_ONCE):  # rows are sorted, so each only moves up
            part = train[start : start + _ROWS_AT_ONCE]
            values[start : start + len(part)] = values[part]
        taken["train"] = replace(inputs, values=values[: len(train)])
        return {name: replace(split, inputs=taken[name]) for name, split in splits.items()}


def _task(
    table: Table, target: str, classes: list[str] | None, seen: np.ndarray, encoder: Encoder
) -> Task:
    """``seen`` holds the training rows' targets."""
    if not np.ptp(seen):
        raise InputError(
            f"{table.path}: column {target!r} has only one {'class' if classes else 'value'} "
            "in the training rows, so there is nothing to learn. Check dataset.target."
        )
    task = Task([encoder.width], classes, texts=len(encoder.texts))
    return task if classes else replace(task, shift=float(seen.mean()), scale=float(seen.std()))


def _examples(
    table: Table, encoder: Encoder, targets: np.ndarray, roles: dict[str, Any]
) -> Examples:
    """An example for every row, with its row number as its id."""
    ids = np.arange(1, len(table) + 1)
    return Examples(ids, encoder.inputs(table), torch.from_numpy(targets), **roles)


def _distinct_sample(pool: Examples, rows: np.ndarray) -> np.ndarray:
    """A sample of ``rows`` without repeats, which would make any column seem to leak the target."""
    rows = rows[:: 1 + len(rows) // _LEAK_SAMPLE]
    distinct = np.sort(np.unique(pool.take(rows).hashes(), return_index=True)[1])
    # If very few rows are distinct, as with one yes/no input, keep the repeats: they are the only
    # evidence.
    return rows[distinct] if len(distinct) > len(rows) / 10 + 10 else rows


def _given_pools(pool: Examples, given: Rows) -> dict[str, Pools]:
    """For each held-out split that a column gives, the hashes of all earlier splits and its own."""
    pools = {}
    for count, name in list(enumerate(given))[1:]:
        earlier = np.sort(np.concatenate([*given.values()][:count]))
        pools[name] = pool.hashes()[earlier], pool.hashes()[given[name]]
    return pools
