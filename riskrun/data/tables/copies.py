"""Which of a table's rows are copies of one another, so that a random split must not part them.

Only the table's own values are used, and no seed or encoder. So every fold finds the same sets, and
so does a run that reads its data again.
"""

import numpy as np
import pandas as pd
import torch

from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.near_copies import FEWEST_VALUES, near_pairs
from riskrun.data.overlap import has_exact_copies
from riskrun.data.tables.encoder import MAX_INDICATORS
from riskrun.data.tables.table import Table
from riskrun.progress import log


def find_copies(
    table: Table, inputs: list[str], targets: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    """A number for each row, which copies among ``rows`` share. None unless there are many."""
    columns, labels = [], []
    for name in inputs:
        if not table.is_exact(name) and table.kind(name) == "number":
            columns.append(table.numbers(name).values)
            continue
        text = table.column(name).text
        # As among a model's inputs, rows with another of many categories differ in several columns.
        for _ in range(1 + (len(text.values) > MAX_INDICATORS)):
            labels.append(len(columns))
            columns.append(text.codes)
    values = np.empty((len(rows), len(columns)), np.float32, "F")
    for position, column in enumerate(columns):
        column = column if len(rows) == len(table) else column[rows]
        if (largest := np.fmax.reduce(np.abs(column))) > 1e30:  # too large for float32
            column = column / largest
        values[:, position] = column - column[np.isnan(column).argmin()]
    pool = Examples(rows, TensorInputs(torch.from_numpy(values)), torch.from_numpy(targets[rows]))
    hashes, is_exact = pool.hashes(), has_exact_copies(pool)
    values[:, labels] %= FEWEST_VALUES  # too few to count as distances, but copies still agree
    if not len(pairs := near_pairs(pool)) and not is_exact:
        return None

    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    equal = pd.factorize(hashes)[0]
    links = coo_array((np.ones(len(pairs)), tuple(equal[pairs].T)), (equal.max() + 1,) * 2)
    sets = connected_components(links, directed=False)[1][equal]
    # A set that dwarfs the others is a common value, such as all zeros, which new data has too.
    sizes = np.bincount(sets)
    most = max(np.sqrt(len(rows)), 5 * np.median(sizes[sizes > 1]))
    is_copy = ((sizes > 1) & (sizes <= most))[sets]
    copies = np.arange(len(table))
    copies[rows[is_copy]] = len(table) + sets[is_copy]
    log.warning(
        "%s of %s rows are %s of one another, as oversampling or a join leaves them. Each set of "
        "copies stays in one split, and rows held out from them get no certificate. If the rows "
        "are independent, set dataset.infer=false.",
        f"{is_copy.sum():,}",
        f"{len(rows):,}",
        "near copies" if len(pairs) else "copies",
    )
    return copies
