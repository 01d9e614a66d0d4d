"""Assessing trained runs on their own held-out examples."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from riskrun.api.assessing import Assessment, assess, evaluate_model, split_keys
from riskrun.api.paths import AnyPath, as_paths, unused_path
from riskrun.assessment.candidates import candidates_on
from riskrun.assessment.loss_table import Column, Examples, LossTable
from riskrun.config import targets
from riskrun.config.objectives import make_risk, own_risks_of, with_own_risks
from riskrun.config.run import RunConfig
from riskrun.data.split import Data, Split, Task
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import AssessSettings, Choice
from riskrun.keys.common import Hardware
from riskrun.options import takes
from riskrun.prediction.loading import load_model
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.risks.catalog import Risks
from riskrun.runs import RunFolder, find_runs
from riskrun.runs.run import Which
from riskrun.training.losses import Loss, LossFunction, resolve_loss


def _reload(run: RunFolder, split: str, cache: dict[str, Data]) -> tuple[Split, Task]:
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
    column = Column.from_saved(run.splits(which)[split], dataset.splits[split].identity)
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
    found: dict[str, RunFolder], choice: Choice, loss: str | Loss | LossFunction, keys: Any
) -> tuple[LossTable, bool]:
    """The runs' losses, and whether all of them clipped theirs for their own intervals."""
    runs, columns, agreed = _finished(found, choice.split), {}, set()
    cache: dict[str, Data] = {}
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
    if len(names := sorted({name for name, _, _ in agreed})) > 1:
        raise InputError(f"These runs have different losses ({listing(names)}). Set loss= to one.")
    _, bound, clip = agreed.pop() if len(agreed) == 1 else (None, None, False)
    table = LossTable(columns, bound, candidates_on(choice.split, found.values()), loss=names[0])
    for run in runs.values():
        table.unearned = run.dataset().splits[choice.split].unearned or table.unearned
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


@takes(AssessSettings, Hardware)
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
    """:func:`riskrun.assess` for run and sweep folders.

    The saved losses are used, unless ``loss`` asks for another. A ``loss_bound`` and ``clip``
    that all the runs were trained with apply here too.
    """
    split_keys(keys)
    path, choice = unused_path(output_dir), Choice(checkpoint=checkpoint, split=split)
    found = find_runs(as_paths(folders))
    risks = _with_own_risks(risks, found.values())
    table, clip = _table(found, choice, loss, keys)
    if clip and "loss_bound" not in keys:
        keys.setdefault("clip", True)
    return assess(table, risks=risks, output_dir=path, **keys)
