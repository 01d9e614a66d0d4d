"""Assessing trained runs on their own held-out examples."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np

from riskrun.api.assessing import Assessment, assess_table, split_keys
from riskrun.api.paths import AnyPath, as_paths, unused_path
from riskrun.api.sources import evaluate_model, take_predictions
from riskrun.assessment.candidates import candidates_on
from riskrun.assessment.files.matching import DESCRIBED_BY, named_columns, read_ids
from riskrun.assessment.files.prediction_files import AnyLoss
from riskrun.assessment.files.prediction_rows import Beside
from riskrun.assessment.loss_table import Column, Examples, LossTable
from riskrun.assessment.scoring.run_columns import (
    known_groups,
    saved_columns,
    share_groups,
    unearned,
)
from riskrun.config import targets
from riskrun.config.objectives import make_risk, own_risks_of, with_own_risks
from riskrun.config.parts import FROM_PYTHON, make_loss, options_of
from riskrun.config.run import RunConfig
from riskrun.data.columns.roles import ORDER
from riskrun.data.reading.reader import Table, read_table
from riskrun.data.rules import RULES
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import AssessSettings, Choice, PredictionKeys
from riskrun.keys.common import Hardware
from riskrun.options import takes
from riskrun.prediction.loading import load_model
from riskrun.progress import log, silenced
from riskrun.reports.collect import by_seed, by_setting, collect
from riskrun.reports.tuning import tune_runs
from riskrun.risks import Risk, resolve
from riskrun.risks.catalog import Risks
from riskrun.runs import RunFolder, find_runs
from riskrun.runs.run import Which
from riskrun.training.losses import Loss, LossFunction, resolve_loss


def _reload(run: RunFolder, split: str, cache: dict[str, Data]) -> tuple[Split, Task]:
    with silenced():  # training has said how the data was read
        data = RunConfig(run.config()).load_data(cache, run)
    found, saved = data.splits[split], run.dataset().splits[split]
    if (found.identity(), found.inputs.digest()) != (saved.identity, saved.inputs):
        raise InputError(f"The data of {run.path} has changed since it was trained.")
    return data.splits[split], data.task


def _pictures(run: RunFolder, split: str, cache: dict[str, Data], rows: np.ndarray) -> np.ndarray:
    pictures = Examples.of(*_reload(run, split, cache)).pictures
    assert pictures is not None
    return pictures(rows)


def _saved_column(run: RunFolder, which: Which, split: str, cache: dict[str, Data]) -> Column:
    dataset, metrics = run.dataset(), run.metrics()
    column = saved_columns(run, run.splits(which))[split]
    if dataset.preprocessor.images is not None:
        column.examples.pictures = partial(_pictures, run, split, cache)
    epoch = run.record()["best_epoch"] if which == "best" else metrics["epoch"].max()
    row = metrics[(metrics["split"] == split) & (metrics["epoch"] == epoch)]
    column.accuracy = float(row["accuracy"].iloc[0]) if "accuracy" in row else None
    return column


def _with_own_risks(listed: Risks, runs: Iterable[RunFolder]) -> Risks:
    """``listed``, where a name may be that of a risk of the user's own that a run has."""
    if listed is None:
        return None
    configs = [run.config() for run in runs if run.has_config()]
    targets.add_import_paths(path for c in configs for path in c.get("import_paths", []))
    own = [spec for config in configs for spec in own_risks_of(config)]
    listed = [listed] if isinstance(listed, str | Risk) else listed
    return [make_risk(spec, "risks") for spec in with_own_risks(listed, own)]


def _finished(found: dict[str, RunFolder], split: str) -> dict[str, RunFolder]:
    statuses = {name: run.status() for name, run in found.items()}
    others = listing(f"{name} ({status})" for name, status in statuses.items() if status != "done")
    if not (runs := {name: run for name, run in found.items() if statuses[name] == "done"}):
        raise InputError(f"No run is done: {others}. Finish one with riskrun resume.")
    if others:
        log.warning("Runs that are not done are left out: %s.", others)
    for run in runs.values():
        if split not in (splits := list(run.dataset().splits)):
            raise InputError(f"{run.path} has no {split} split. Set split={splits[-1]}.")
    return runs


def _table(
    runs: dict[str, RunFolder], choice: Choice, loss: AnyLoss, keys: Any, cache: dict[str, Data]
) -> tuple[LossTable, bool]:
    """The runs' losses, and whether all of them clipped theirs for their own intervals."""
    columns, agreed = {}, set()
    for name, run in runs.items():
        record, config, which = run.record(), run.config(), run.choose(choice.checkpoint)
        other = None if loss == "auto" else resolve_loss(loss, run.dataset().preprocessor.task)
        if other is None or (isinstance(loss, str) and other.name == record["loss"]):
            columns[name] = _saved_column(run, which, choice.split, cache)
            keys_of_loss = [
                f"{k}={v}" for k, v in config["loss"].items() if k not in ("kind", "_target_")
            ]
            is_own = "_target_" in config["loss"]
            label = " ".join([record["loss"], *keys_of_loss]) if is_own else record["loss"]
            agreed.add((label, record["loss_bound"], config["clip"]))
        else:
            hardware = Hardware.pick({"chunk_size": config["chunk_size"], **keys})
            split, task = _reload(run, choice.split, cache)
            columns[name] = evaluate_model(load_model(run, which), split, task, other, hardware)
            agreed.add((other.name, other.bound, False))
        column, examples = columns[name], columns[name].examples
        column.unearned = unearned(run.dataset().splits[choice.split], examples)
        column.warnings = record.get("warnings") or []
        if not choice.weighted and examples.weights is not None:
            unweighted = replace(_reload(run, choice.split, cache)[0], weights=None)
            column.examples = replace(examples, weights=None, identity=unweighted.identity())
            errors = column.errors()
            column.accuracy = None if errors is None else 1 - float(errors.mean())
    if len(names := sorted({name for name, _, _ in agreed})) > 1:
        raise InputError(f"These runs have different losses ({listing(names)}). Set loss= to one.")
    _, bound, clip = agreed.pop() if len(agreed) == 1 else (None, None, False)
    share_groups(list(columns.values()))
    table = LossTable(columns, bound, loss=names[0], known_groups=known_groups(runs.values()))
    if len(cohorts := table.cohorts()) > 1:
        table.caveats.append(
            f"The runs were evaluated on {len(cohorts)} different sets of examples, and only runs "
            "that share theirs are paired."
        )
    if any(column.examples.weights is not None for column in columns.values()):
        table.caveats.append("weighted=false ignores the sample weights.")
    chosen_here = [
        run.choose(choice.checkpoint) == "best"
        and choice.split != "train"
        and (choice.split == "val" or "val" not in run.dataset().splits)
        for run in runs.values()
    ]
    if any(chosen_here):
        table.caveats.append(
            "Checkpoints that select= chose on these very examples are included: certified "
            "intervals allow for that choice, and bootstrap intervals do not."
        )
    return table, clip


def _own_table(run: RunFolder, split: str) -> Table:
    """The table that a run was trained on, for columns that the run did not save."""
    dataset = run.config()["dataset"]
    if dataset.get("kind") != "table":
        raise InputError(
            f"{run.path} was not trained on a table, so give one that has these columns, and a "
            "row for each example, with truth=FILE."
        )
    keys = options_of("dataset", dataset)
    path = (split == "test" and keys.test_path) or keys.path
    with silenced():
        return read_table(path, keys, rules=RULES[keys.rules])


def _own_ids(run: RunFolder, split: str, cache: dict[str, Data], name: str) -> np.ndarray | None:
    """A column of ids in the table that a run was trained on, if that is still as it was."""
    with suppress(InputError):
        if name != "row" and (column := (table := _own_table(run, split)).match(name)):
            _reload(run, split, cache)
            return read_ids(table, column)
    return None


def _with_files(
    table: LossTable,
    runs: dict[str, RunFolder],
    choice: Choice,
    loss: AnyLoss,
    keys: dict[str, Any],
    cache: dict[str, Data],
) -> LossTable:
    """The runs beside any prediction files, with the groups, clusters and times that keys name."""
    files, tables, truth = take_predictions(keys)
    named = [name for role in DESCRIBED_BY for name in named_columns(files, role) if name != ORDER]
    if not (tables or named or files.time or files.truth or truth):
        return table
    if tables and len(table.cohorts()) > 1:
        raise InputError(
            "These runs were evaluated on different examples, and predictions= needs one set. "
            "Give only the runs that share the files' rows."
        )
    columns, added = dict(table.columns), None
    for cohort in table.cohorts():
        first, examples = runs[cohort[0]], columns[cohort[0]].examples
        task, own = first.dataset().preprocessor.task, truth
        if tables and examples.truth is None:  # format 1 saved no regression targets
            examples = replace(
                examples, targets=Examples.of(*_reload(first, choice.split, cache)).targets
            )
        in_files = all(any(t.match(name) for t in tables.values()) for name in named)
        if own is None and files.truth is None and not in_files:
            _reload(first, choice.split, cache)  # refuses a table that has changed since
            own = _own_table(first, choice.split)
        spare = [saved.ids for name, saved in first.splits().items() if name != choice.split]
        if any(np.isin(ids, examples.ids).any() for ids in spare):
            spare = []  # each file numbers its own rows, so an id does not tell its split
        beside = Beside(
            f"the {choice.split} split of {cohort[0]}",
            examples,
            task,
            np.concatenate(spare or [np.arange(0)]),
        )
        beside.own_table = own is not truth
        beside.own_ids = lru_cache(partial(_own_ids, first, choice.split, cache))
        if tables and isinstance(loss, str) and loss == "auto":
            loss = _own_loss(first)
        added, examples = files.read(loss, beside, tables, own)
        columns |= {name: replace(columns[name], examples=examples) for name in cohort}
    caveats, reasons = table.caveats, [column.unearned for column in columns.values()]
    for name, column in added.columns.items() if added else ():
        column.unearned = reasons[0] if all(reasons) else column.unearned
        columns[f"{name} (file)" if name in columns else name] = column
    known = () if files.group else table.known_groups
    caveats = caveats + (added.caveats if added else [])
    return replace(table, columns=columns, caveats=caveats, known_groups=known)


def _own_loss(run: RunFolder) -> AnyLoss:
    config = run.config()
    targets.add_import_paths(config.get("import_paths", []))
    is_built_in = "_target_" not in config["loss"] and config["loss"]["kind"] != FROM_PYTHON
    return run.record()["loss"] if is_built_in else make_loss(config["loss"])


@takes(AssessSettings, Hardware, Choice, PredictionKeys)
def assess_runs(
    folders: AnyPath | Sequence[AnyPath],
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    split: Literal["test", "val", "train"] = "test",
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """:func:`riskrun.assess` for run and sweep folders, and for ``predictions`` on their examples.

    The saved losses are used, unless ``loss`` asks for another. A ``loss_bound`` and ``clip``
    that all the runs were trained with apply here too. Runs that differ only in their seed are one
    method, and ``tune`` names settings to choose on ``val``.
    """
    split_keys(keys, Choice, PredictionKeys)
    path, found = unused_path(output_dir), find_runs(as_paths(folders))
    choice = Choice.pick({**keys, "checkpoint": checkpoint, "split": split})
    chosen = resolve(_with_own_risks(risks, found.values()))
    runs, notes = _finished(found, split), list[str]()
    described = collect(runs) if len(runs) > 1 or choice.tune else []
    if choice.tune:
        described, notes = tune_runs(described, choice.tune, checkpoint != "final")
        runs = {run.name: runs[run.name] for run in described}
        if split == "val":
            notes.append("The settings were chosen on these examples, which flatters the methods.")
    cache: dict[str, Data] = {}
    table, clip = _table(runs, choice, loss, keys, cache)
    table = _with_files(table, runs, choice, loss, keys, cache)
    table.candidates = candidates_on(split, found.values()) + len(table.columns) - len(runs)
    table.caveats[:0] = notes
    if clip and "loss_bound" not in keys:
        keys.setdefault("clip", True)
    methods = {
        label: {seed: run.name for seed, run in by_seed(members).items()}
        for label, members in by_setting(described).items()
    }
    return assess_table(table, chosen, AssessSettings.pick(keys), path, methods)
