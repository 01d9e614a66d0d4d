"""An assessment, from its source to its folder.

Each kind of source becomes a :class:`LossTable`, and :func:`assess_table` does the rest: intervals,
comparisons, groups and the tail, and then the files. With ``data=``, there are two tables, and the
later period is also compared with the earlier one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskrun import __version__, files
from riskrun.analysis.classifiers import among, confidence_table
from riskrun.analysis.comparisons import (
    COLUMNS,
    assess_groups,
    compare,
    compare_periods,
    shortlist,
    verdict,
)
from riskrun.analysis.control.check import RuleCheck, check_rule
from riskrun.analysis.control.external import read_later_predictions
from riskrun.analysis.gate import check_pair, run_gate
from riskrun.analysis.intervals import Intervals, check_method, estimate
from riskrun.analysis.keys import AssessKeys
from riskrun.analysis.methods import compare_methods
from riskrun.analysis.result import Assessment, Change
from riskrun.analysis.tail import describe_tail, warn_of_small_groups
from riskrun.data.arrays import on_host
from riskrun.data.corpus import Texts
from riskrun.data.images.source import ImageSource
from riskrun.data.preprocessor import is_path
from riskrun.data.task import Task
from riskrun.errors import InputError, listing
from riskrun.evaluation.evaluate import RunModel, evaluate
from riskrun.evaluation.keys import RunKeys, SeenKeys
from riskrun.evaluation.loss_table import LossTable, check_model_count, same_groups, share_groups
from riskrun.evaluation.new_data import column_keys, common_roles, target_column
from riskrun.evaluation.predictions import AnyLoss, is_auto
from riskrun.evaluation.pretrained import Lineup, losses_on_images, losses_on_texts
from riskrun.evaluation.run_losses import (
    RunsAndFiles,
    follow_order_of_runs,
    known_groups,
    losses_of_runs,
)
from riskrun.evaluation.sources import is_files, is_model, to_loss_table
from riskrun.evaluation.summaries import (
    PooledFolds,
    by_seed,
    by_setting,
    pool_folds,
    read_summaries,
    tune_runs,
)
from riskrun.evaluation.unseen import SeenRows
from riskrun.files import as_paths, files_among, full_path
from riskrun.options import Hardware
from riskrun.progress import log
from riskrun.reports.assessment import write_assessment_page
from riskrun.risks import Risk, resolve
from riskrun.risks.catalog import Risks, built_in
from riskrun.runs.lineage import candidates_on, joint_candidates
from riskrun.runs.migration import FORMAT_VERSION
from riskrun.runs.parts import make_risk, own_risks_of, with_own_risks
from riskrun.runs.run import Run
from riskrun.runs.sweep import find_runs
from riskrun.runs.targets import add_import_paths
from riskrun.training.devices import World, restoring_devices
from riskrun.training.learnt import Learnt
from riskrun.training.losses import RATES, DecisionLoss, resolve_loss, with_decision_keys
from riskrun.training.metrics import WORST_GROUP

#: Images or texts in one forward pass of a pretrained model, unless ``chunk_size`` is set.
PRETRAINED_CHUNK_SIZE = 32


def assess_table(
    table: LossTable,
    chosen: list[Risk],
    settings: AssessKeys,
    path: Path | None,
    methods: Mapping[str, Mapping[Any, str]] | None = None,
    change: Change | None = None,
    tried: int = 1,
) -> Assessment:
    """Analyse ``table``, and write to ``path``. ``methods`` has each method's models by seed.

    For a gate, ``tried`` counts the models other than the baseline that saw these examples.
    """
    check_model_count(len(table.columns))
    if settings.baseline is not None:
        check_pair(table, settings, chosen)
    table = among(table, settings.positive)
    intervals = estimate(table, chosen, settings, compare=True)
    columns, values, pairs = intervals.table.columns, intervals.frame(), compare(intervals)
    positive = settings.positive or table.positive
    tail = describe_tail(columns, "model", chosen, settings.tail, positive, table.columns)
    result = Assessment(values, pairs, tail, intervals.statement(), table, path)
    result.shortlist = shortlist(values, pairs)
    result.periods, result.delta = change, settings.delta
    result.gate = None if settings.baseline is None else run_gate(intervals, settings, tried)
    result.confidence = confidence_table(intervals.table, settings.delta)
    if "groups" in tail:
        warn_of_small_groups(next(c for c in columns.values() if c.examples.groups is not None))
        groups, result.group_comparisons, guarantee = assess_groups(
            intervals, tail["groups"], settings
        )
        tail["groups"] = groups[sorted(groups, key=RATES.__contains__)]  # the rates come last
        result.statement = f"{result.statement} {guarantee}".rstrip()
    if methods:
        found = compare_methods(table, methods, chosen, settings)
        result.methods, result.method_comparisons = found.values, found.comparisons
        result.members = {method: list(own.values()) for method, own in methods.items()}
    if path is not None and World.current().leads:
        _write(path, result, intervals, settings)
    return result


def _write(path: Path, result: Assessment, intervals: Intervals, settings: AssessKeys) -> None:
    columns = result.table.columns
    files.write_arrays(path / "loss_table.npz", {name: c.losses for name, c in columns.items()})
    for name, frame in result.frames().items():
        files.write_frame(path / f"{name}.csv", frame)
    used = {
        "method": intervals.method,
        "loss_bound": intervals.bound,
        "candidates": intervals.candidates,
        "resamples": intervals.resamples or settings.resamples,
    }
    record = {
        "format_version": FORMAT_VERSION,
        "riskrun": __version__,
        "statement": result.statement,
        "loss": result.table.loss or None,
        "settings": settings.plain() | used,
        "models": {
            name: {"examples": len(column.losses), "accuracy": column.accuracy}
            | ({} if (worst := column.worst_group_accuracy()) is None else {WORST_GROUP: worst})
            for name, column in columns.items()
        },
    }
    files.write_json(path / "assessment.json", record)
    if result.gate is not None:
        files.write_json(path / "verdict.json", result.gate.record())
    write_assessment_page(path, result, intervals, settings.plots)


def _risks(listed: Risks, settings: AssessKeys) -> list[Risk]:
    """The risks to assess. Few samples could pass a gate on all the usual ones, such as ``max``."""
    return resolve("mean" if listed is None and settings.baseline is not None else listed)


def _is_added(baseline: Any) -> bool:
    """Whether ``baseline`` is a further source, and not None or the name of a model."""
    return not isinstance(baseline, str | None) or bool(files_among(baseline))


def _with_baseline(source: Any, baseline: Any) -> Any:
    """Losses, scores, predictions or models, with the ``baseline``'s after them."""
    if not (is_path(baseline) and is_files(source)):
        named = source if isinstance(source, Mapping) else {"new": source}
        if "baseline" in named:
            raise InputError("A model is already called 'baseline'. Set baseline='baseline'.")
        return {**named, "baseline": baseline}
    paths = [*as_paths(source), full_path(baseline)]
    *new, old = (path.resolve() for path in paths)
    if any(old.is_relative_to(path) or path.is_relative_to(old) for path in new):
        raise InputError(f"baseline={baseline} is among the files already. Give its model's name.")
    return paths


# Files, arrays and models in Python


def assess_given(
    losses: Any,
    data: Any,
    loss: AnyLoss,
    risks: Risks,
    arrays: dict[str, Any],
    keys: dict[str, Any],
    path: Path | None,
) -> Assessment:
    """:func:`riskrun.assess`. ``arrays`` has its ``weights`` and ``groups``."""
    settings, hardware = AssessKeys.pick(keys), Hardware.pick(keys)
    chosen, baseline = _risks(risks, settings), settings.baseline
    is_named = isinstance(baseline, str) and isinstance(losses, Mapping) and baseline in losses
    is_run = is_path(baseline) and Run(full_path(baseline)).exists()
    if is_run and keys.get("predictions") is not None:
        return assess_folders([], data, loss, risks, keys, path)
    if is_added := _is_added(baseline) and not (is_named or is_run):
        kind = next((kind for kind in ("scores", "predictions") if keys.get(kind) is not None), "")
        source = _with_baseline(keys.get(kind, losses), baseline)
        losses, keys = (losses, keys | {kind: source}) if kind else (source, keys)
    models = losses.values() if isinstance(losses, Mapping) else [losses]
    loss = with_decision_keys(loss, settings)
    losses, data, arrays, keys = map(on_host, (losses, data, arrays, keys))
    read = files_among(losses, *map(keys.get, ("scores", "predictions", "truth")), data)
    if data is None or any(map(is_model, models)):
        with restoring_devices(*models):
            table = to_loss_table(losses, data, loss, hardware, arrays, keys)
        settings.baseline = [*table.columns][-1] if is_added else baseline
        return assess_table(replace(table, sources=read), chosen, settings, path)

    # ``data`` holds a later period's losses, scores or predictions.
    if is_added:
        raise InputError(
            "A gate needs both models on the same examples. Give the later period's two files in "
            "place of the earlier ones, and leave out data=."
        )
    if any(value is not None for value in (*arrays.values(), keys.get("truth"))):
        raise InputError(
            "With data= as a later period, each period needs its own targets, weights and groups. "
            "Give them as columns of both."
        )
    earlier = to_loss_table(losses, None, loss, hardware, arrays, keys)
    replaced = {kind: data for kind in ("scores", "predictions") if keys.get(kind) is not None}
    later = to_loss_table(None if replaced else data, None, loss, hardware, arrays, keys | replaced)
    change = compare_periods(earlier, later, chosen, settings, settings.positive)
    return assess_table(replace(later, sources=read), chosen, settings, path, change=change)


# Pretrained models


def assess_pretrained(
    lineup: Lineup,
    dataset: ImageSource | Texts,
    loss: AnyLoss,
    risks: Risks,
    keys: dict[str, Any],
    path: Path | None,
) -> Assessment:
    """:func:`riskrun.assess_models`. Keys are checked before the inference, which is slow."""
    chosen = _risks(risks, settings := AssessKeys.pick(keys))
    hardware = Hardware.pick({"chunk_size": PRETRAINED_CHUNK_SIZE} | keys)
    hardware.torch_device()
    if isinstance(dataset, Texts):
        check_method(settings.method, settings.loss_bound is not None)
        table = losses_on_texts(lineup, dataset, loss, hardware, chosen)
        result = assess_table(table, chosen, settings, path)
        if path is not None and World.current().leads:
            ids = next(iter(table.columns.values())).examples.ids
            losses = {name: column.losses for name, column in table.columns.items()}
            files.write_frame(path / "losses.csv", pd.DataFrame({"id": ids, **losses}))
        return result
    if not isinstance(dataset, ImageSource):
        raise InputError("dataset must be riskrun.data's ImageFolder, ImageNetVal or Texts.")
    if lineup.context is not None:
        raise InputError("context is for language models. Leave it out.")
    if not isinstance(loss := with_decision_keys(loss, settings), DecisionLoss):
        bound = settings.loss_bound or resolve_loss(loss, Task([], [])).bound
        check_method(settings.method, bound is not None)
    table = losses_on_images(lineup, dataset, loss, hardware)
    table.sources = files_among(dataset.root, getattr(dataset, "metadata", None), lineup.weights)
    return assess_table(table, chosen, settings, path)


# Runs


def assess_folders(
    folders: Sequence[Path],
    data: Any,
    loss: AnyLoss,
    risks: Risks,
    keys: dict[str, Any],
    path: Path | None,
) -> Assessment:
    """:func:`riskrun.assess_runs`."""
    settings, choice = AssessKeys.pick(keys), RunKeys.pick(keys)
    baseline = settings.baseline
    SeenKeys.beside(data, keys)
    if is_run := is_path(baseline) and full_path(baseline).is_dir():
        folders = [*folders, full_path(baseline)]
    elif _is_added(baseline):
        if keys.get("predictions") is not None:
            raise InputError("Give either predictions=, or a baseline's predictions.")
        keys = keys | {"predictions": baseline if is_path(baseline) else {"baseline": baseline}}
    loss, found = with_decision_keys(loss, settings), find_runs(folders)
    chosen = _risks(_with_own_risks(risks, [*found.values()], choice), settings)
    runs = _finished(found)
    notes: list[str] = []
    if data is None:
        _require_split(runs, choice.split)

    # Runs that differ only in their seed are one method, and a set of folds is one model.
    summaries = read_summaries(runs) if len(runs) > 1 or choice.tune else []
    if choice.tune:
        summaries, notes = tune_runs(summaries, choice.tune, choice.checkpoint != "final")
        runs = {run.name: runs[run.name] for run in summaries}
    if data is None and choice.split == "test":
        summaries, about_folds = pool_folds(summaries)
        notes += about_folds
    pools = {r.name: [f.name for f in r.folds] for r in summaries if isinstance(r, PooledFolds)}
    methods = {
        label: {seed: run.name for seed, run in by_seed(members).items()}
        for label, members in by_setting(summaries).items()
    }

    loss, positive = follow_order_of_runs(loss, runs.values(), keys)
    keys = keys | {"positive": settings.positive or positive}
    objectives = _objectives(runs) if risks is None and is_auto(loss) else []
    chosen = resolve([*chosen, *(risk for risk in objectives if not risk.needs_groups)])
    candidates = candidates_on(choice.split, found.values())
    if data is None:
        table, clip = losses_of_runs(runs, choice, loss, keys, pools)
        for column in table.columns.values() if choice.tune and choice.split == "val" else ():
            column.examples.chosen_among = candidates
        runs = {name: runs[pools.get(name, [name])[0]] for name in table.columns}
        table, change = RunsAndFiles(runs, choice, keys).join(table, loss), None
        table.candidates = candidates + len(table.columns) - len(runs)
        settings = _settings_of_runs(keys, clip)
        chosen = resolve([*chosen, *objectives]) if same_groups(table.columns.values()) else chosen
    else:
        table, change, settings = _on_new_data(runs, data, loss, chosen, keys, candidates)
    if is_run:
        old = full_path(baseline).resolve()
        own = [name for name, run in runs.items() if run.path.resolve().is_relative_to(old)]
        if len(own) != 1:
            raise InputError(f"baseline={baseline} must be one finished model, not {len(own)}.")
        settings.baseline = own[0]
    elif _is_added(baseline):
        settings.baseline = [*table.columns][-1]
    table.caveats[:0] = notes + _about_rules(runs)
    table.sources = files_among(folders, keys.get("predictions"), keys.get("truth"), data)
    table.objectives = [risk.name for risk in objectives]
    tried = table.candidates
    if data is None and settings.baseline is not None:
        tried = candidates_on(choice.split, [found[x] for x in found if x != settings.baseline])
    return assess_table(table, chosen, settings, path, methods, change, tried)


def _with_own_risks(listed: Risks, runs: list[Run], choice: RunKeys) -> Risks:
    """``listed``, where a name may also be that of a user's own risk in a run's configuration."""
    if listed is None:
        return None
    configs = [run.config() for run in runs if run.has_config()]
    add_import_paths(path for config in configs for path in config.get("import_paths", []))
    own = [spec for config in configs for spec in own_risks_of(config)]
    listed = [listed] if isinstance(listed, str | Risk) else listed
    return [
        spec if isinstance(spec, Risk) else _as_trained(make_risk(spec, "risks"), runs, choice)
        for spec in with_own_risks(listed, own)
    ]


def _as_trained(risk: Risk, runs: list[Run], choice: RunKeys) -> Risk:
    """``risk``, with any parameters of its own as the run that minimised it has trained them."""
    if learnt := Learnt(objective=risk):
        owners = [run for run in runs if run.exists() and run.record()["objective"] == risk.name]
        if len(owners) > 1:
            raise InputError(
                f"Each run has trained the parameters of {risk.name} for itself, so it is no "
                "common measure. Assess one run, or name another risk."
            )
        learnt.restore(owners[0].learnt(choice.checkpoint) if owners else {})
    return risk


def _finished(found: dict[str, Run]) -> dict[str, Run]:
    statuses = {name: run.status() for name, run in found.items()}
    others = listing(f"{name} ({status})" for name, status in statuses.items() if status != "done")
    if not (runs := {name: run for name, run in found.items() if statuses[name] == "done"}):
        raise InputError(f"No run is done: {others}. Finish one with riskrun resume.")
    if others:
        log.warning("Runs that are not done are left out: %s.", others)
    return runs


def _require_split(runs: dict[str, Run], split: str) -> None:
    for run in runs.values():
        if split not in (splits := list(run.dataset().splits)):
            raise InputError(f"{run.path} has no {split} split. Set split={splits[-1]}.")


def _objectives(runs: dict[str, Run]) -> list[Risk]:
    """The built-in risks other than the mean that the runs were trained under, if at most two."""
    names = dict.fromkeys(run.record()["objective"] for run in runs.values())
    found = [risk for name in names if name != "mean" and (risk := built_in(name)) is not None]
    return found if len(found) <= 2 else []


def _settings_of_runs(keys: dict[str, Any], runs_clip: bool) -> AssessKeys:
    """The assessment's keys.

    If all runs clipped their loss, so does it, unless ``keys`` set another bound.
    """
    return AssessKeys.pick({"clip": runs_clip and "loss_bound" not in keys} | keys)


def _about_rules(runs: dict[str, Run]) -> list[str]:
    """A caveat if some run has a rule that the assessed predictions do not reflect."""
    if all(run.rule().rule.changes_predictions for run in runs.values() if run.has_rule()):
        return []
    return ["These risks are of the model on every case. Those under its rule are in control.csv."]


# Runs on new data


def _on_new_data(
    runs: dict[str, Run],
    data: Any,
    loss: AnyLoss,
    chosen: list[Risk],
    keys: dict[str, Any],
    candidates: int,
) -> tuple[LossTable, Change, AssessKeys]:
    """The runs' losses on ``data``, their change since the runs' own split, and the settings."""
    if keys.get("predictions") is not None:
        raise InputError(
            "With data=, only runs are assessed. To set another library's predictions beside "
            "a run on new rows, run riskrun predict, and give both files as predictions=."
        )
    choice, columns = RunKeys.pick(keys), column_keys(keys)
    columns, choice.weighted = common_roles(runs.values(), columns, choice.weighted)
    try:
        _require_split(runs, choice.split)
        earlier, clip = losses_of_runs(runs, choice, loss, keys)
        is_regrouped = any(run.dataset_keys.get("group") != columns.group for run in runs.values())
        if columns.group and is_regrouped and any(risk.needs_groups for risk in chosen):
            grouping = {"group": columns.group, "cuts": columns.cuts}
            earlier = RunsAndFiles(runs, choice, grouping).join(earlier, loss)
        earlier.candidates, missing = candidates, ""
    except InputError as error:  # the new rows are still worth assessing
        earlier, clip, missing = None, False, f"There is no earlier period to compare with: {error}"

    settings, rules = _settings_of_runs(keys, clip), sum(run.has_rule() for run in runs.values())
    later, checks, losses, counts = {}, {}, {}, []
    seen = SeenRows.of(runs.values(), data, columns, SeenKeys.pick(keys))
    for name, run in runs.items():
        own = resolve_loss(run.loss(choice.checkpoint) if is_auto(loss) else loss, run.task)
        if run.has_model():
            model = RunModel.load(run, keys, loss=own, world=World.current())
            predictions = evaluate(
                model, data, columns=columns, weighted=choice.weighted, seen=seen
            )
        else:
            predictions = read_later_predictions(run, data, own, keys)
        later[name], losses[own.name] = predictions.score(own), own
        later[name].warnings = run.warnings()
        counts.append(predictions.candidates)
        if run.has_rule():
            share = replace(settings, delta=settings.delta / rules / predictions.candidates)
            target = target_column(run, columns)
            checks[name] = check_rule(run, predictions, own, chosen, share, target=target)
    if len(losses) > 1:
        raise InputError(f"These runs have different losses ({listing(losses)}). Set loss=.")
    share_groups(list(later.values()))

    count = joint_candidates(runs.values(), counts)
    groups = () if keys.get("group") else known_groups(runs.values())
    if earlier is None:
        (own,) = losses.values()
        table = LossTable(later, own.bound, count, loss=own.name, known_groups=groups)
        change = Change(pd.DataFrame(columns=COLUMNS), missing)
    else:  # a bound on the earlier losses holds for these too
        table = LossTable(later, earlier.bound, count, loss=earlier.loss, known_groups=groups)
        change = compare_periods(earlier, table, chosen, settings, settings.positive)
    table.caveats += seen.notes
    return table, _with_rules(change, checks, runs) if checks else change, settings


def _with_rules(change: Change, checks: dict[str, RuleCheck], runs: dict[str, Run]) -> Change:
    """``change`` with a row for each rule's risk, whose limit is its earlier upper bound."""
    rows = []
    for name, check in checks.items():
        overall, before = check.table.iloc[0], runs[name].control_table()["value"][0]
        ends = overall["lower"] - check.limit, overall["upper"]
        rows.append((name, check.risk_name, before, overall["value"], *ends, verdict(*ends)))
    tables = pd.concat({name: check.table for name, check in checks.items()}, names=["model"])
    return replace(
        change,
        risks=pd.concat([pd.DataFrame(rows, columns=COLUMNS), change.risks], ignore_index=True),
        rules=tables.reset_index(0).reset_index(drop=True),
        about_rules=[f"{name}: {check.sentence}" for name, check in checks.items()],
    )
