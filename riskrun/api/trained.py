"""Assessing trained runs on their own held-out examples."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from torch import nn

from riskrun.api import targets
from riskrun.api.assessing import Assessment, assess, evaluate_model, split_keys, unused_path
from riskrun.api.config import RunConfig, make_model
from riskrun.api.keys import AnyPath, InferenceKeys, Risks
from riskrun.assessment.table import FITTED, Column, Examples, LossTable
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError, last_line, listing
from riskrun.files import full_path
from riskrun.options import Options
from riskrun.progress import log
from riskrun.runs import RunFolder, SweepFolder, find_runs
from riskrun.runs.run import Which
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.settings import Hardware


@dataclass(kw_only=True)
class Choice(Options):
    """Which of a run's models, on which of its splits."""

    checkpoint: Literal["auto", "final", "best"] = "auto"
    split: Literal["test", "val", "train"] = "test"


def as_paths(folders: AnyPath | Sequence[AnyPath]) -> list[Path]:
    many = [folders] if isinstance(folders, str | os.PathLike) else folders
    return [full_path(folder) for folder in many]


def load_model(run: RunFolder, which: Which, model: nn.Module | None = None) -> nn.Module:
    """A run's trained weights, in ``model`` or else in a model made from its configuration."""
    state = run.weights(which)
    if model is None:
        config = run.config()
        targets.add_import_paths([*config.get("import_paths", []), str(Path.cwd())])
        model = make_model(config["model"], Task(**run.dataset()["task"]), 0, saved=True)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = last_line(error)
        raise InputError(f"The weights in {run.path} do not fit the model: {cause}") from None
    return model.eval()


def _reload(run: RunFolder, split: str, cache: dict[str, Data]) -> tuple[Split, Task]:
    data = RunConfig(run.config()).load_data(cache)
    found, saved = data.splits[split], run.dataset()["splits"][split]
    if (found.identity(), found.inputs.digest()) != (saved["identity"], saved["inputs"]):
        raise InputError(f"The data of {run.path} has changed since it was trained.")
    return data.splits[split], data.task


def _pictures(run: RunFolder, split: str, cache: dict[str, Data], rows: np.ndarray) -> np.ndarray:
    pictures = Examples.of(*_reload(run, split, cache)).pictures
    assert pictures is not None
    return pictures(rows)


def _saved_column(run: RunFolder, which: Which, split: str, cache: dict[str, Data]) -> Column:
    losses, extra, dataset = run.losses(which), run.examples(), run.dataset()
    examples = Examples(
        losses[f"{split}_ids"],
        dataset["splits"][split]["identity"],
        extra.get(f"{split}_weights"),
        extra.get(f"{split}_classes"),
        extra.get(f"{split}_groups"),
        partial(_pictures, run, split, cache) if "images" in dataset["preprocessing"] else None,
    )
    record, metrics = run.record(), run.metrics()
    epoch = record["best_epoch" if which == "best" else "epochs"]
    row = metrics[(metrics["split"] == split) & (metrics["epoch"] == epoch)]
    return Column(
        losses[split], examples, float(row["accuracy"].iloc[0]) if "accuracy" in row else None
    )


def count_candidates(runs: Iterable[RunFolder]) -> int:
    """Every epoch evaluated in these runs, and in the other runs of the sweeps they belong to."""
    seen = {run.path.resolve(): run for run in runs}
    for sweep in map(SweepFolder, {path.parent for path in seen}):
        if sweep.exists():
            seen |= {run.path.resolve(): run for run in sweep.runs()}
    return sum(run.metrics()["epoch"].nunique() for run in seen.values() if run.has_metrics())


def _finished(found: dict[str, RunFolder], split: str) -> dict[str, RunFolder]:
    statuses = {name: run.status() for name, run in found.items()}
    others = listing(f"{name} ({status})" for name, status in statuses.items() if status != "done")
    if not (runs := {name: run for name, run in found.items() if statuses[name] == "done"}):
        raise InputError(f"No run is done: {others}. Finish one with riskrun resume.")
    if others:
        log.warning("Runs that are not done are left out: %s.", others)
    for run in runs.values():
        if split not in (splits := list(run.dataset()["splits"])):
            raise InputError(f"{run.path} has no {split} split. Set split={splits[-1]}.")
    return runs


def _table(
    found: dict[str, RunFolder], choice: Choice, loss: str | Loss | LossFunction, keys: Any
) -> tuple[LossTable, bool]:
    """The runs' losses, and whether all of them clipped theirs for their own intervals."""
    runs, columns, agreed = _finished(found, choice.split), {}, set()
    cache: dict[str, Data] = {}
    for name, run in runs.items():
        record, config, which = run.record(), run.config(), run.choose(choice.checkpoint)
        other = None if loss == "auto" else resolve_loss(loss, Task(**run.dataset()["task"]))
        if other is None or (isinstance(loss, str) and other.name == record["loss"]):
            columns[name] = _saved_column(run, which, choice.split, cache)
            keys_of_loss = [
                f"{k}={v}" for k, v in config["loss"].items() if k not in ("kind", "_target_")
            ]
            label = " ".join([record["loss"], *keys_of_loss * ("_target_" in config["loss"])])
            agreed.add((label, record["loss_bound"], config["clip"]))
        else:
            hardware = Hardware.pick({"chunk_size": config["chunk_size"], **keys})
            split, task = _reload(run, choice.split, cache)
            columns[name] = evaluate_model(load_model(run, which), split, task, other, hardware)
            agreed.add((other.name, other.bound, False))
    if len(names := sorted({name for name, _, _ in agreed})) > 1:
        raise InputError(f"These runs have different losses ({listing(names)}). Set loss= to one.")
    _, bound, clip = agreed.pop() if len(agreed) == 1 else (None, None, False)
    table = LossTable(columns, bound, count_candidates(found.values()), loss=names[0])
    for splits in (run.dataset()["splits"] for run in runs.values()):
        if splits[choice.split]["identity"] == splits["train"]["identity"]:
            table.unearned = FITTED
    if len(cohorts := table.cohorts()) > 1:
        table.caveats.append(
            f"The runs were evaluated on {len(cohorts)} different sets of examples, and only runs "
            "that share theirs are paired."
        )
    if any(run.choose(choice.checkpoint) == "best" for run in runs.values()):
        table.caveats.append(
            "Checkpoints chosen by select= are included: certified intervals allow for that "
            "choice, and bootstrap intervals on the split that made it do not."
        )
    return table, clip


def assess_runs(
    folders: AnyPath | Sequence[AnyPath],
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    split: Literal["test", "val", "train"] = "test",
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Unpack[InferenceKeys],
) -> Assessment:
    """:func:`riskrun.assess` for run and sweep folders.

    The saved losses are used, unless ``loss`` asks for another. A ``loss_bound`` and ``clip``
    that all the runs were trained with apply here too.
    """
    split_keys(keys)
    path, choice = unused_path(output_dir), Choice(checkpoint=checkpoint, split=split)
    table, clip = _table(find_runs(as_paths(folders)), choice, loss, keys)
    if clip and "loss_bound" not in keys:
        keys.setdefault("clip", True)
    return assess(table, risks=risks, output_dir=path, **keys)
