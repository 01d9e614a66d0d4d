"""Assessing trained runs, on their own held-out examples or on new ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from riskrun.analysis.comparisons import COLUMNS, compare_periods
from riskrun.analysis.result import Change
from riskrun.commands.assess import Assessment, assess_table, split_keys
from riskrun.commands.beside import RunsAndFiles, reload
from riskrun.commands.new_data import NewPeriod
from riskrun.commands.sources import evaluate_model
from riskrun.data.examples import Data, Examples, ModelLosses
from riskrun.data.metadata import Metadata
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable, same_groups, share_groups, with_pools
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.evaluation.scoring.run_columns import saved_columns
from riskrun.files import AnyPath, as_paths, files_among
from riskrun.jobs.held_out import HeldOut
from riskrun.jobs.output import holds_output_dir, unused_path
from riskrun.keys.assessment import AssessSettings, Choice, PredictionKeys
from riskrun.models.rules import RuleStage
from riskrun.options import Hardware, takes
from riskrun.progress import log
from riskrun.reports.collect import by_seed, by_setting, collect
from riskrun.reports.pooling import PooledRun, pool_folds
from riskrun.reports.tuning import tune_runs
from riskrun.reports.wording import MEAN, as_risk
from riskrun.risks import Risk, resolve
from riskrun.risks.catalog import Risks
from riskrun.runs.config import targets
from riskrun.runs.lineage import candidates_on
from riskrun.runs.loading import load_model
from riskrun.runs.parts import make_risk, own_risks_of, stages_of, with_own_risks
from riskrun.runs.run import Run, Which, uncertified_reason
from riskrun.runs.sweep import find_runs, studies_of
from riskrun.training.losses import Loss, LossFunction, resolve_loss, with_decision_keys


def known_groups(runs: Iterable[Run]) -> list[str]:
    found = [
        {str(g) for s in run.splits().values() if s.groups is not None for g in set(s.groups)}
        for run in runs
    ]
    return sorted(set.intersection(*[groups for groups in found if groups] or [set()]))


def _pictures(run: Run, split: str, cache: dict[str, Data], rows: np.ndarray) -> np.ndarray:
    pictures = Examples.of(*reload(run, split, cache)).pictures
    assert pictures is not None
    return pictures(rows)


def _saved_confidence(run: Run, column: ModelLosses) -> np.ndarray | None:
    """Runs save no probabilities, but those of two classes follow from the cross-entropy."""
    classes, errors = run.dataset().preprocessor.task.classes, column.errors()
    is_built_in = run.config()["loss"] in ({"kind": "auto"}, {"kind": "cross_entropy"})
    is_built_in &= run.record()["loss"] == "cross_entropy"
    if errors is None or len(classes or ()) != 2 or not is_built_in:
        return None
    return np.abs(errors - np.exp(-column.losses))


def _saved_column(run: Run, which: Which, split: str, cache: dict[str, Data]) -> ModelLosses:
    dataset, metrics = run.dataset(), run.metrics()
    column = saved_columns(run, run.splits(which))[split]
    if dataset.preprocessor.images is not None:
        column.examples.pictures = partial(_pictures, run, split, cache)
    epoch = run.record()["best_epoch"] if which == "best" else metrics["epoch"].max()
    row = metrics[(metrics["split"] == split) & (metrics["epoch"] == epoch)]
    column.accuracy = float(row["accuracy"].iloc[0]) if "accuracy" in row else None
    column.confidence = _saved_confidence(run, column)
    return column


def _with_own_risks(listed: Risks, runs: Iterable[Run]) -> Risks:
    """``listed``, where a name may be that of a risk of the user's own that a run has."""
    if listed is None:
        return None
    configs = [run.config() for run in runs if run.has_config()]
    targets.add_import_paths(path for c in configs for path in c.get("import_paths", []))
    own = [spec for config in configs for spec in own_risks_of(config)]
    listed = [listed] if isinstance(listed, str | Risk) else listed
    return [make_risk(spec, "risks") for spec in with_own_risks(listed, own)]


def _finished(found: dict[str, Run], split: str | None) -> dict[str, Run]:
    statuses = {name: run.status() for name, run in found.items()}
    others = listing(f"{name} ({status})" for name, status in statuses.items() if status != "done")
    if not (runs := {name: run for name, run in found.items() if statuses[name] == "done"}):
        raise InputError(f"No run is done: {others}. Finish one with riskrun resume.")
    if others:
        log.warning("Runs that are not done are left out: %s.", others)
    if split is not None:
        _require_split(runs, split)
    return runs


def _require_split(runs: dict[str, Run], split: str) -> None:
    for run in runs.values():
        if split not in (splits := list(run.dataset().splits)):
            raise InputError(f"{run.path} has no {split} split. Set split={splits[-1]}.")


def _about_rules(runs: dict[str, Run]) -> list[str]:
    """Of the rules, only a threshold changes the predictions that are assessed."""
    rules = {run.config()["model"].get("rule") for run in runs.values() if _has_rule(run)}
    if not rules - {"threshold"}:
        return []
    return ["These risks are of the model on every case. Those under its rule are in control.csv."]


def _has_rule(run: Run) -> bool:
    return RuleStage in stages_of(run.config()["model"])


def _objectives(runs: dict[str, Run]) -> list[Risk]:
    """The built-in risks that the runs were trained under, beside the mean, if they are few."""
    names = dict.fromkeys(run.record()["objective"] for run in runs.values())
    found = [risk for name in names if name != MEAN and (risk := as_risk(name)) is not None]
    return found if len(found) <= 2 else []


def _own_positive(runs: dict[str, Run]) -> str | None:
    """The class that the runs' cut-offs are about, if all have one and agree."""
    tasks = [run.dataset().preprocessor.task for run in runs.values()]
    named = {t.classes[t.cut_off[0]] if t.classes and t.cut_off else None for t in tasks}
    return named.pop() if len(named) == 1 else None


def _table(
    runs: dict[str, Run],
    choice: Choice,
    loss: AnyLoss,
    keys: Any,
    cache: dict[str, Data],
    pools: dict[str, list[str]] | None = None,
) -> tuple[LossTable, bool]:
    """The runs' losses, and whether all of them clipped theirs for their own intervals.

    ``pools`` names the runs that are the folds of one model.
    """
    columns, agreed, described = {}, set(), dict[str, Metadata]()
    searched = studies_of(runs.values()) if choice.split == "val" else {}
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
            split, task = reload(run, choice.split, cache)
            columns[name] = evaluate_model(load_model(run, which), split, task, other, hardware)
            agreed.add((other.name, other.bound, False))
        column, examples = columns[name], columns[name].examples
        column.uncertified_reason = uncertified_reason(run.dataset().splits[choice.split], examples)
        if run.path in searched:
            column.uncertified_reason = "a search chose the settings on these examples"
        if examples.described is None:
            inputs = HeldOut(run).described(choice.split, examples.ids)
            examples.described = described.setdefault(examples.identity, inputs)
        column.warnings = record.get("warnings") or []
        if not choice.weighted and examples.weights is not None:
            unweighted = replace(reload(run, choice.split, cache)[0], weights=None)
            column.examples = replace(examples, weights=None, identity=unweighted.digest())
            errors = column.errors()
            column.accuracy = None if errors is None else 1 - float(errors.mean())
    if len(names := sorted({name for name, _, _ in agreed})) > 1:
        raise InputError(f"These runs have different losses ({listing(names)}). Set loss= to one.")
    _, bound, clip = agreed.pop() if len(agreed) == 1 else (None, None, False)
    share_groups(list(columns.values()))
    columns = with_pools(columns, pools or {})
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


def _settings(keys: dict[str, Any], runs_clip: bool) -> AssessSettings:
    return AssessSettings.pick({"clip": runs_clip and "loss_bound" not in keys} | keys)


def _on_new_data(
    period: NewPeriod, loss: AnyLoss, chosen: list[Risk], candidates: int
) -> tuple[LossTable, Change, AssessSettings]:
    """New rows are worth assessing even where the earlier ones cannot be had."""
    try:
        _require_split(period.runs, period.choice.split)
        earlier, clip = _table(period.runs, period.choice, loss, period.keys, {})
        earlier.candidates, missing = candidates, ""
    except InputError as error:
        earlier, clip, missing = None, False, f"There is no earlier period to compare with: {error}"
    table, settings = period.table(loss, earlier), _settings(period.keys, clip)
    if earlier is None:
        change = Change(pd.DataFrame(columns=COLUMNS), missing)
    else:
        change = compare_periods(earlier, table, chosen, settings)
    return table, period.with_rules(change, settings), settings


@takes(AssessSettings, Hardware, Choice, PredictionKeys)
@holds_output_dir
def assess_runs(
    folders: AnyPath | Sequence[AnyPath],
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    split: Literal["test", "val", "train"] = "test",
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    data: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """:func:`riskrun.assess` for run and sweep folders, and for ``predictions`` on their examples.

    The saved losses are used, unless ``loss`` asks for another. A ``loss_bound`` and ``clip``
    that all the runs were trained with apply here too. Runs that differ only in their seed are one
    method, and ``tune`` names settings to choose on ``val``.

    With new labelled ``data``, the runs are assessed on that, and ``change`` compares it with their
    own ``split``.
    """
    settings, _ = split_keys(keys, Choice, PredictionKeys)
    loss = with_decision_keys(loss, settings)
    path, found = unused_path(output_dir), find_runs(as_paths(folders))
    choice = Choice.pick({**keys, "checkpoint": checkpoint, "split": split})
    chosen = resolve(_with_own_risks(risks, found.values()))
    runs, notes = _finished(found, split if data is None else None), list[str]()
    described = collect(runs) if len(runs) > 1 or choice.tune else []
    if choice.tune:
        described, notes = tune_runs(described, choice.tune, checkpoint != "final")
        runs = {run.name: runs[run.name] for run in described}
        if split == "val":
            notes.append("The settings were chosen on these examples, which flatters the methods.")
    if data is None and split == "test":
        described, about_folds = pool_folds(described)
        notes += about_folds
    pools = {r.name: [f.name for f in r.folds] for r in described if isinstance(r, PooledRun)}
    keys["positive"] = settings.positive or _own_positive(runs)
    objectives = _objectives(runs) if risks is None and is_auto(loss) else []
    chosen = resolve([*chosen, *(risk for risk in objectives if not risk.needs_groups)])
    if data is None:
        cache: dict[str, Data] = {}
        table, clip = _table(runs, choice, loss, keys, cache, pools)
        runs = {name: runs[pools.get(name, [name])[0]] for name in table.columns}
        table, change = RunsAndFiles(runs, choice, keys, cache).join(table, loss), None
        table.candidates = candidates_on(split, found.values()) + len(table.columns) - len(runs)
        settings = _settings(keys, clip)
        chosen = resolve([*chosen, *objectives]) if same_groups(table.columns.values()) else chosen
    else:
        period = NewPeriod(runs, data, choice, keys | {"own_risks": chosen})
        table, change, settings = _on_new_data(
            period, loss, chosen, candidates_on(split, found.values())
        )
    table.caveats[:0] = notes + _about_rules(runs)
    table.sources = files_among(as_paths(folders), keys.get("predictions"), keys.get("truth"), data)
    table.objectives = [risk.name for risk in objectives]
    methods = {
        label: {seed: run.name for seed, run in by_seed(members).items()}
        for label, members in by_setting(described).items()
    }
    return assess_table(table, chosen, settings, path, methods, change)
