"""The pandas indexes of an assessment's arguments, whose rows are paired by position."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import Table
from riskrun.evaluation import checks
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.loss_table import Examples

#: The arguments whose tables are matched by their ids, if they have any.
_MATCHED = ("predictions", "truth")


def _indexed(name: str, given: Any) -> Iterator[tuple[str, pd.Series | pd.DataFrame]]:
    """The frames and Series in an argument, each with a name for it."""
    if isinstance(given, pd.Series | pd.DataFrame):
        yield name, given
    elif isinstance(given, Mapping) or (name == "data" and isinstance(given, tuple | list)):
        for key, part in given.items() if isinstance(given, Mapping) else enumerate(given[:4]):
            yield from _indexed(f"{name}[{key!r}]", part)


class Indexes:
    """``id_key`` is the column of ids that the user named."""

    def __init__(self, arguments: Mapping[str, Any], id_key: str | None) -> None:
        self._id_key = id_key
        found = dict(each for name, value in arguments.items() for each in _indexed(name, value))
        matched = [n for n, rows in found.items() if n.startswith(_MATCHED) and self._has_ids(rows)]
        self._by_position = {name: rows for name, rows in found.items() if name not in matched}
        #: Of the frames that are matched by id, the first gives the examples their order.
        self._first = {name: found[name] for name in matched[:1]}

    def _is_id(self, name: str) -> bool:
        is_usual = usual.is_id(name) and not usual.OTHER_ID.fullmatch(usual.words(name))
        return is_usual or name == self._id_key

    def _has_ids(self, rows: pd.Series | pd.DataFrame) -> bool:
        names = [*rows.columns, *rows.index.names] if isinstance(rows, pd.DataFrame) else []
        return any(self._is_id(str(name)) for name in names if name is not None)

    def doubt(self) -> checks.DataWarning | None:
        """Hold the indexes against each other."""
        return checks.same_indexes(self._first | self._by_position)

    def check_against(
        self, source: str, ids: np.ndarray, arguments: tuple[str, ...] = ("",)
    ) -> None:
        """Refuse an index that holds these ids in another order, in one of the ``arguments``."""
        for name, rows in self._by_position.items():
            if name.startswith(arguments):
                checks.same_order(name, rows.index, source, ids)

    def check_against_tables(self, tables: Iterable[Table]) -> None:
        """Predictions without ids are in the order of the first table that has some."""
        for table in tables:
            if names := [name for name in table.columns if self._is_id(name)]:
                for name in names:
                    self.check_against(f"the {name} of {table.path}", table.columns[name], _MATCHED)
                return

    def check_against_examples(self, examples: Examples) -> None:
        """Groups and the like are in the order of the examples, which may have ids of their own."""
        if examples.ids.dtype.kind == "U":
            described = ("weights", "groups", "cluster", "time")
            self.check_against("the examples' ids", examples.ids, described)
