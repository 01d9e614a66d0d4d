"""What a run's model has already seen, which limits what its held-out examples can certify.

A certificate needs examples that the model was not fitted to, and must count every *candidate*:
each model that was evaluated on those examples and might have been chosen. A run that builds on a
parent run, through ``init`` or as its backbone, inherits the parent's examples and candidates.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from riskrun.data.copies import are_many, chance_of_a_repeat
from riskrun.data.examples import Data, Examples
from riskrun.data.hashing import combine, count_in, occur_in, once_for_each
from riskrun.data.overlap import LEVEL, is_copied, not_apart
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.source import STRATIFIED
from riskrun.errors import InputError
from riskrun.runs.parts import backbone_run, reads_raw_text
from riskrun.runs.run import DatasetRecord, Run, SeenExamples
from riskrun.runs.sweep import SweepFolder
from riskrun.runs.targets import has_folds

SEEN = "used to fit or select the model"
_USED_BY_INIT = "used by the run that this one started from"
_USED_BY_BACKBONE = "used by the run that is this one's backbone"
#: The most parent runs to follow, in case moved folders form a cycle.
_MAX_PARENTS = 100


def parent_run(config: dict[str, Any]) -> Run | None:
    """The run named by ``init``, or else by ``backbone``. With both, they share the backbone."""
    if config.get("init") is not None:
        return Run(Path(config["init"]))
    return backbone_run(config.get("backbone"))


# Counting candidates


def candidates_in_run(split: str, splits: Collection[str], epochs: int, selects: bool) -> int:
    """How many of a run's models may have been compared on ``split``. ``epochs`` includes epoch 0.

    A run with a ``val`` split is monitored, stopped and selected on that. It keeps only its final
    and its selected model, and neither depends on ``test``.
    """
    if split == "test" and "val" in splits:
        return 2 if selects else 1
    return epochs


def candidates_of_callback(planned: int) -> int:
    """The candidates of a run that a callback stopped.

    The callback saw every split, and might have stopped the run at any epoch.
    """
    return planned + 1


def candidates_on(split: str, runs: Iterable[Run]) -> int:
    """The candidates on ``split`` of these runs, of the rest of their sweeps, and of parents."""
    counted = {run.path.resolve(): run for run in runs}
    for sweep in map(SweepFolder, {path.parent for path in counted}):
        if sweep.exists():
            counted |= {run.path.resolve(): run for run in sweep.runs()}
    count = 0
    for run in (run for run in counted.values() if run.has_metrics()):
        dataset, epochs = run.dataset(), run.metrics()["epoch"].nunique()
        selects = bool(run.selects_by())
        own = candidates_in_run(split, dataset.splits, epochs, selects)
        if (record := run.record()).get("stopped") == "callback":
            own = candidates_of_callback(record["epochs"])
        count += own + dataset.inherited
    return count


def candidates_on_new(examples: Examples, run: Run) -> int:
    """The number of candidates: 1 if ``examples`` are new, else that of the run's test split."""
    count = candidates_on("test", [run])
    return count if count > 1 and _may_hold_test_rows(examples, run) else 1


def joint_candidates(runs: Iterable[Run], counts: Sequence[int]) -> int:
    """The candidates of all the ``runs`` on new rows, from each one's own count.

    A count above 1 is that of the run's test split, which the runs of a sweep share.
    """
    tested = [run for run, count in zip(runs, counts, strict=True) if count > 1]
    return candidates_on("test", tested) + len(counts) - len(tested)


def _may_hold_test_rows(examples: Examples, run: Run) -> bool:
    """Whether ``examples`` may include test rows of the run or a parent. True if unknown."""
    checked = set[tuple[str, str]]()
    for _ in range(_MAX_PARENTS):
        dataset = run.dataset()
        if (test := dataset.splits.get("test")) and (test.identity, test.inputs) not in checked:
            checked.add((test.identity, test.inputs))
            if _overlaps_test_split(examples, run):
                return True
        if not dataset.inherited:
            return False
        init = run.config().get("init")
        if not (init and (run := Run(Path(init))).has_dataset()):
            break
    return True


def _overlaps_test_split(examples: Examples, run: Run) -> bool:
    with suppress(InputError):
        test = SeenExamples.of(run.data().splits["test"])
        return is_copied(test.examples, SeenExamples.of(examples).examples, examples)
    # Without the run's data, only a regression's saved targets can rule out an overlap.
    saved = run.losses()["test"].examples.values
    return saved is None or bool(np.isin(saved, examples.targets.numpy()).any())


def doubt_of_test_rows(examples: Examples, run: Run) -> str | None:
    """Why the run's test split certifies nothing, if ``examples`` include its rows."""
    test = run.losses().get("test")
    reason = None if test is None else test.uncertified_reason
    return reason if reason and _overlaps_test_split(examples, run) else None


# Finding examples that the model was fitted to


def seen_by_model(run: Run) -> SeenExamples | None:
    """The examples that a finished run has used. None if they are unknown."""
    seen = run.seen()
    if seen is None and not run.config().get("init"):  # the run's data may still show them
        with suppress(InputError):
            seen = SeenExamples.in_data(run.data())
    return seen


def overlap(name: str, examples: Examples, seen: SeenExamples | None, how: str) -> str | None:
    """A sentence on how many ``examples`` were ``seen``. None if chance explains any matches.

    The sentence reads "3 of 9 <name> examples were <how>".
    """
    if seen is None:
        return "the model may have been fitted to these examples, as its run does not list its own"
    for held, known in _overlapping(examples, seen):
        count = occur_in(held.examples, known.examples).sum()
        return f"{count:,} of {len(examples):,} {name} examples were {how}"
    return None


def seen_rows(
    examples: Examples, seen: SeenExamples, used: Examples | None = None
) -> np.ndarray | None:
    """A mask of the ``examples`` that were ``seen``, without new ones that are equal by chance.

    None if the two cannot be told apart. ``used`` are the training examples, if they are at hand.
    """
    found = np.zeros(len(examples), bool)
    for held, known in _overlapping(examples, seen):
        if (rows := _seen_rows(held, known, examples, used)) is None:
            return None
        found |= rows
    return found


def _overlapping(
    examples: Examples, seen: SeenExamples
) -> Iterator[tuple[SeenExamples, SeenExamples]]:
    """The hashes of both, as whole examples or as one column of texts, where they share many."""
    whole = SeenExamples.of(examples, with_texts=bool(seen.texts))
    for held, known in [(whole, seen), *product(whole.texts, seen.texts)]:
        if _are_same_rows(held, known) or is_copied(known.examples, held.examples, examples):
            yield held, known


def _seen_rows(
    held: SeenExamples, seen: SeenExamples, examples: Examples, used: Examples | None
) -> np.ndarray | None:
    # The run's own file, or a longer one, has them at their ids. A shuffled one has each just once.
    if _are_same_rows(held, seen):
        rows = _at_same_ids(held, seen)
        is_whole = np.array_equal(rows, occur_in(held.ids, seen.ids))
    else:
        rows = once_for_each(held.examples, seen.examples)
        is_whole = rows.sum() == len(seen.examples)
    if is_whole and not is_copied(seen.examples, held.examples[~rows], examples):
        return rows
    # Otherwise all equal rows must go, which is harmless only if few new ones are among them.
    rows = occur_in(held.examples, seen.examples)
    chance, others = chance_of_a_repeat(seen.examples, examples, used), int((~rows).sum())
    return None if chance == 1 or are_many((others + 1) * chance / (1 - chance), others) else rows


def _at_same_ids(held: SeenExamples, seen: SeenExamples) -> np.ndarray:
    return occur_in(combine(held.examples, held.ids), combine(seen.examples, seen.ids))


def _are_same_rows(held: SeenExamples, seen: SeenExamples) -> bool:
    """Whether examples with equal ids are equal too often for chance, as rows of one file are."""
    if not (found := _at_same_ids(held, seen).sum()):
        return False
    tried = held.examples[occur_in(held.ids, seen.ids)]
    expected = count_in(tried, seen.examples).sum() / len(seen.examples)
    # The exponent of Chernoff's bound on ``found`` matches, where chance would give ``expected``.
    exponent = found * np.log(found / expected)
    if missed := len(tried) - found:
        exponent += missed * np.log(missed / max(len(tried) - expected, 1e-9))
    return bool(found > expected and exponent > -np.log(LEVEL))


def shared_clusters(name: str, examples: Examples, run: Run | None) -> str | None:
    """A sentence on the ``examples`` whose clusters ``run``, or a parent of it, has used."""
    if examples.clusters is None:
        return None
    reasons = (not_apart(name, examples, replace(used, times=None)) for used in _used_splits(run))
    return next(filter(None, reasons), None)


def _used_splits(run: Run | None) -> Iterator[Examples]:
    """The train and val splits of a run and of its parents, as far as their folders are there."""
    with suppress(InputError):
        for _ in range(_MAX_PARENTS):
            if run is None:
                return
            yield from (saved.examples for name, saved in run.losses().items() if name != "test")
            run = parent_run(run.config())


def seen_by_backbone(data: Data, config: dict[str, Any]) -> str | None:
    """:func:`overlap` of the training examples with those of a run that is the backbone."""
    if (run := backbone_run(config["backbone"])) is None:
        return None
    return overlap("training", data.splits["train"], run.seen(), _USED_BY_BACKBONE)


# What a new run records


def dataset_record(
    preprocessor: Preprocessor, data: Data, config: dict[str, Any], resumed: Run | None
) -> DatasetRecord:
    """A run's ``dataset.json``. ``resumed`` is the run's own folder, if it is being resumed."""
    splits = data.records()
    if has_folds(config["dataset"]) and data.task.classes and "test" in splits:
        splits["test"].uncertified_reason = splits["test"].uncertified_reason or STRATIFIED
    if (parent := parent_run(config)) is None:
        return DatasetRecord(preprocessor, splits)
    if resumed is not None and resumed.has_dataset():  # the parent may be gone by now
        saved = resumed.dataset()
        for name in splits.keys() & saved.splits.keys():
            splits[name].uncertified_reason = saved.splits[name].uncertified_reason
        return DatasetRecord(preprocessor, splits, saved.inherited)
    parent, how = Run.open(parent.path), _USED_BY_INIT if config["init"] else _USED_BY_BACKBONE
    test, seen = parent.dataset().splits.get("test"), parent.seen()
    for name, record in splits.items():
        if test is not None and (test.identity, test.inputs) == (record.identity, record.inputs):
            record.uncertified_reason = record.uncertified_reason or test.uncertified_reason
        elif name != "train":
            found = overlap(name, data.splits[name], seen, how)
            found = found or shared_clusters(name, data.splits[name], parent)
            record.uncertified_reason = found or record.uncertified_reason
    return DatasetRecord(preprocessor, splits, candidates_on("test", [parent]))


def save_seen_examples(run: Run, data: Data, config: dict[str, Any]) -> None:
    """Record the examples that the model is fitted or selected on, with those of its parents."""
    if run.seen() is not None:
        return
    seen = SeenExamples.in_data(data, with_texts=reads_raw_text(config["model"]))
    if (parent := parent_run(config)) is not None:
        if (inherited := parent.seen()) is None:
            return  # an incomplete list would make some training examples look new
        seen = SeenExamples.joined([seen, inherited])
    run.write_seen(seen)
