"""A split that the user made: reading it from a column, and checking that it keeps rows apart."""

import numpy as np

from riskrun.data.columns.table import Table
from riskrun.data.examples import SPLITS
from riskrun.errors import InputError, listing
from riskrun.progress import log

#: The split that each word stands for, as a folder's name or in a column.
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= {"val": "val", "valid": "val", "validation": "val"}
_IN_COLUMNS = SPLIT_WORDS | {"dev": "val", "0": "train", "1": "val", "2": "test"}


def _splits_in(table: Table, column: str) -> np.ndarray:
    """Each row's place in ``SPLITS``, or −1."""
    labels = table.coded_labels(column, exact=False)
    names = [_IN_COLUMNS.get(str(label).casefold()) for label in labels.values]
    return np.array([SPLITS.index(name) if name else -1 for name in names])[labels.codes]


def read_splits(table: Table, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Those of ``rows`` that a column puts in each split, for the splits that have any."""
    column = table.find(name, "dataset.split")
    places = _splits_in(table, column)[rows]
    if len(bad := rows[places < 0]):
        more = f", like {len(bad) - 1:,} more in the column" if len(bad) > 1 else ""
        raise InputError(
            f"{table.where(bad[0], column)}: {str(table.cells(column)[bad[0]])[:60]!r} is no "
            f"split{more}. Write train, val or test, or 0, 1 or 2, or remove the row."
        )
    found = {split: rows[places == k] for k, split in enumerate(SPLITS) if k in places}
    sizes = listing(f"{len(own):,} {split}" for split, own in found.items())
    log.info("Column %r splits the rows: %s.", column, sizes)
    return found


def warn_of_unused_split(table: Table) -> None:
    """For a table whose ``dataset.split`` is not set, though it seems to have such a column."""
    column = table.match("split")
    if column is None or column in table.named_in("drop"):
        return
    if len(places := np.unique(_splits_in(table, column))) > 1 and places[0] == 0:
        log.warning(
            "%s: column %r seems to say which split each row is in, and is not followed. To "
            "follow it, set dataset.split=%s.",
            table.path,
            column,
            column,
        )
