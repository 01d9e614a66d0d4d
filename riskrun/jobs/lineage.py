"""What a run that starts from another inherits: the examples seen, and the models looked at."""

from pathlib import Path
from typing import Any

from riskrun.data.preprocessing import Preprocessor
from riskrun.data.split import Data
from riskrun.runs import RunFolder, count_candidates, open_run
from riskrun.runs.records import DatasetRecord

UNKNOWN = "the run that this one started from may have been fitted to these examples"


def dataset_record(
    preprocessor: Preprocessor, data: Data, config: dict[str, Any], begun: RunFolder | None
) -> DatasetRecord:
    """``begun`` is the run's own folder, if it may have been here before."""
    splits = data.records()
    if config["init"] is None:
        return DatasetRecord(preprocessor, splits)
    if begun is not None and begun.has_dataset():  # the run that it started from may be gone
        saved = begun.dataset()
        for name in splits.keys() & saved.splits.keys():
            splits[name].unearned = saved.splits[name].unearned
        return DatasetRecord(preprocessor, splits, saved.inherited)
    earlier = open_run(Path(config["init"]))
    known = {(s.identity, s.inputs): s.unearned for s in earlier.dataset().splits.values()}
    for split in splits.values():
        split.unearned = split.unearned or known.get((split.identity, split.inputs), UNKNOWN)
    return DatasetRecord(preprocessor, splits, count_candidates([earlier]))
