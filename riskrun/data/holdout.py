"""The val split that a run takes from its training examples, if it needs one and was given none."""

from dataclasses import replace

import numpy as np

from riskrun.data.arrays import CustomSource
from riskrun.data.examples import SPLITS, Data
from riskrun.data.overlap import find_overlap
from riskrun.data.source import Dependence
from riskrun.errors import InputError
from riskrun.progress import log, silenced

VAL_SHARE = 0.15
#: On fewer examples than this, the best epoch is a matter of chance.
FEWEST_VAL = 10


def with_val_split(data: Data, seed: int) -> Data:
    """``data`` with a val split, unless its training examples are too few to spare one.

    Clusters and sets of copies stay whole, and of examples in time the latest are held out.
    ``seed`` is the dataset's.
    """
    if "val" in data.splits:
        return data
    pool = data.splits["train"]
    is_dependent = pool.times is not None or pool.units is not None
    dependence = Dependence(pool.times, pool.units) if is_dependent else None
    rows = np.arange(len(pool))
    try:
        kept, held = CustomSource(seed=seed).hold_out(rows, VAL_SHARE, "val", dependence)
    except InputError:  # they all have one time, or one cluster
        kept, held = rows, rows[:0]
    counts = np.ones(len(pool), bool) if pool.weights is None else pool.weights > 0
    if counts[held].sum() < FEWEST_VAL or counts[kept].sum() < counts[held].sum():
        log.info("The training examples are too few to hold some out, and find the best epoch.")
        return data
    log.info(
        "%s of the %s training examples are held out as val, to find the best epoch. "
        "dataset.val_fraction=0 trains on all.",
        f"{len(held):,}",
        f"{len(pool):,}",
    )
    own = {"train": pool.take(kept), "val": pool.take(held)}
    splits = {name: split for name in SPLITS if (split := (data.splits | own).get(name))}
    dependent = {"val": dependence.reason} if dependence else {}
    with silenced():  # any copies have been pointed out for the test split
        dependent |= find_overlap(own)
    return replace(data, splits=splits, dependent=data.dependent | dependent)
