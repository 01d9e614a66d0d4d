"""What a run that starts from another inherits: the examples seen, and the models looked at."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.folds import STRATIFIED
from riskrun.data.hashing import combine
from riskrun.data.overlap import is_copied
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.split import Data, Split
from riskrun.evaluation.candidates import candidates_on
from riskrun.runs import RunFolder, open_run
from riskrun.runs.fitted import Fitted
from riskrun.runs.parts import backbone_run, reads_raw_text
from riskrun.runs.records import DatasetRecord
from riskrun.runs.targets import has_folds

_USED = "used by the run that this one started from"
_USED_BY_BACKBONE = "used by the run that is this one's backbone"


def forerunner(config: dict[str, Any]) -> RunFolder | None:
    """The run that this one builds on. One that is named by ``init`` has the same backbone."""
    if config.get("init") is not None:
        return RunFolder(Path(config["init"]))
    return backbone_run(config.get("backbone"))


def _same_rows(held: Fitted, seen: Fitted) -> bool:
    """Whether the examples that share an id are equal too often for chance, as in one file."""
    shares_id = np.isin(held.ids, seen.ids)
    equal = np.isin(combine(held.examples, held.ids), combine(seen.examples, seen.ids))
    if not equal.any():
        return False
    values, counts = np.unique(seen.examples, return_counts=True)
    at = np.searchsorted(values, held.examples[shares_id]).clip(max=len(values) - 1)
    expected = (counts[at] * (values[at] == held.examples[shares_id])).sum() / len(seen.examples)
    # Chernoff's bound for so many matches, where chance alone would give ``expected``.
    found, tried = equal.sum(), shares_id.sum()
    surprise = found * np.log(found / expected)
    if found < tried:
        surprise += (tried - found) * np.log((tried - found) / max(tried - expected, 1e-9))
    return bool(found > expected and surprise > np.log(1000))


def overlap(name: str, split: Split, seen: Fitted | None, how: str = _USED) -> str | None:
    """Why ``split`` is not apart from the examples ``seen``, if it is not."""
    if seen is None:
        return "the model may have been fitted to these examples, as its run does not list its own"
    whole = Fitted.of(split, with_texts=bool(seen.texts))
    for held, used in [(whole, seen), *product(whole.texts, seen.texts)]:
        if _same_rows(held, used) or is_copied(used.examples, held.examples, split):
            count = np.isin(held.examples, used.examples).sum()
            return f"{count:,} of {len(split):,} {name} examples were {how}"
    return None


def seen_by_backbone(data: Data, config: dict[str, Any]) -> str | None:
    """Why the training examples' features are not those of new examples, if they are not."""
    if (run := backbone_run(config["backbone"])) is None:
        return None
    return overlap("training", data.splits["train"], Fitted.read(run), _USED_BY_BACKBONE)


def dataset_record(
    preprocessor: Preprocessor, data: Data, config: dict[str, Any], begun: RunFolder | None
) -> DatasetRecord:
    """``begun`` is the run's own folder, if it may have been here before."""
    splits = data.records()
    if has_folds(config["dataset"]) and data.task.classes and "test" in splits:
        splits["test"].uncertified_reason = splits["test"].uncertified_reason or STRATIFIED
    if (earlier := forerunner(config)) is None:
        return DatasetRecord(preprocessor, splits)
    if begun is not None and begun.has_dataset():  # the run that it started from may be gone
        saved = begun.dataset()
        for name in splits.keys() & saved.splits.keys():
            splits[name].uncertified_reason = saved.splits[name].uncertified_reason
        return DatasetRecord(preprocessor, splits, saved.inherited)
    earlier, how = open_run(earlier.path), _USED if config["init"] else _USED_BY_BACKBONE
    test, seen = earlier.dataset().splits.get("test"), Fitted.read(earlier)
    for name, record in splits.items():
        if test is not None and (test.identity, test.inputs) == (record.identity, record.inputs):
            record.uncertified_reason = record.uncertified_reason or test.uncertified_reason
        elif name != "train":
            record.uncertified_reason = (
                overlap(name, data.splits[name], seen, how) or record.uncertified_reason
            )
    return DatasetRecord(preprocessor, splits, candidates_on("test", [earlier]))


def remember(folder: RunFolder, data: Data, config: dict[str, Any]) -> None:
    """Save what the model is fitted or selected on, with all that its forerunners were."""
    if Fitted.read(folder) is not None:
        return
    with_texts = reads_raw_text(config["model"])
    parts = [Fitted.of(split, with_texts) for name, split in data.splits.items() if name != "test"]
    if (earlier := forerunner(config)) is not None:
        if (inherited := Fitted.read(earlier)) is None:
            return  # a list that is not complete would clear examples that were trained on
        parts.append(inherited)
    Fitted.joined(parts).write(folder)
