"""Assessing a table of losses, wherever it came from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskrun import __version__, files
from riskrun import risks as risk_library
from riskrun.analysis.classifiers import among, confidence_table
from riskrun.analysis.comparisons import assess_groups, compare, compare_periods, shortlist
from riskrun.analysis.complexity import Complexity, measure_complexity
from riskrun.analysis.intervals import Intervals, estimate
from riskrun.analysis.methods import compare_methods
from riskrun.analysis.result import Assessment, Change
from riskrun.analysis.tail import describe_tail, warn_of_small_groups
from riskrun.bounds.approximate import MAX_RESAMPLES, resamples_needed
from riskrun.commands.sources import gather, is_model, losses_table
from riskrun.data.arrays import on_host
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable, check_model_count
from riskrun.files import AnyPath, files_among
from riskrun.jobs.output import holds_output_dir, unused_path
from riskrun.keys.assessment import AssessSettings, ComplexitySettings, LossFileKeys, PredictionKeys
from riskrun.options import Hardware, Options, check_keys, takes
from riskrun.risks import Risk
from riskrun.risks.catalog import Risks
from riskrun.runs.migration import FORMAT_VERSION
from riskrun.training.devices import World, returned_home
from riskrun.training.losses import RATES, Loss, LossFunction, with_decision_keys
from riskrun.training.metrics import WORST_GROUP

__all__ = ["Assessment", "assess", "assess_table", "complexity", "split_keys"]


def split_keys(
    keys: Mapping[str, Any], *others: type[Options], **hardware: Any
) -> tuple[AssessSettings, Hardware]:
    """Check an assessment's keys, which may include the ``others``. ``hardware`` holds defaults."""
    declared: list[type[Options]] = [AssessSettings, Hardware, *others]
    known = [name for options in declared for name in options.keys()]
    check_keys(keys, list(dict.fromkeys(known)))
    return AssessSettings.pick(keys), Hardware.pick({**hardware, **keys})


@takes(AssessSettings, Hardware, LossFileKeys, PredictionKeys)
@holds_output_dir
def assess(
    losses: Any = None,
    data: Any = None,
    *,
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    weights: Any = None,
    groups: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """Every risk of every model, with intervals, the comparison of each pair, and a shortlist.

    ``losses`` is a mapping or frame of per-example losses by model, an array with a column per
    model, or files. With held-out ``data``, as :func:`riskrun.train` takes it, it is instead a
    model or a mapping of models, which are run on the data under ``loss``: modules, or fitted
    models with a ``predict`` method. In its place, ``scores`` takes the same where higher is
    better, and ``predictions`` takes files or a mapping of frames or arrays. With any of
    those three, ``data`` is the same for a later period, which is assessed and compared with them.

    ``keys`` are those of ``riskrun assess``. ``truth``, ``cluster`` and ``time`` may also hold a
    value for each example. Nothing is written without ``output_dir``.
    """
    settings, hardware = split_keys(keys, LossFileKeys, PredictionKeys)
    chosen, path = risk_library.resolve(risks), unused_path(output_dir)
    given = on_host({"weights": weights, "groups": groups})
    models = losses.values() if isinstance(losses, Mapping) else [losses]
    loss = with_decision_keys(loss, settings)
    losses, data, keys = map(on_host, (losses, data, keys))
    read = files_among(losses, *map(keys.get, ("scores", "predictions", "truth")), data)
    if data is None or any(map(is_model, models)):
        with returned_home(*models):
            table = gather(losses, data, loss, hardware, given, keys)
        return assess_table(replace(table, sources=read), chosen, settings, path)
    if any(value is not None for value in (weights, groups, keys.get("truth"))):
        raise InputError(
            "With data= as a later period, each period needs its own targets, weights and groups. "
            "Give them as columns of both."
        )
    earlier = gather(losses, None, loss, hardware, dict(given), keys)
    replaced = {kind: data for kind in ("scores", "predictions") if keys.get(kind) is not None}
    later = gather(None if replaced else data, None, loss, hardware, given, keys | replaced)
    change = compare_periods(earlier, later, chosen, settings)
    return assess_table(replace(later, sources=read), chosen, settings, path, change=change)


def assess_table(
    table: LossTable,
    chosen: list[Risk],
    settings: AssessSettings,
    path: Path | None,
    methods: Mapping[str, Mapping[Any, str]] | None = None,
    change: Change | None = None,
) -> Assessment:
    """``methods`` has the names of each method's models, by their seeds."""
    check_model_count(len(table.columns))
    table = among(table, settings.positive)
    intervals = estimate(table, chosen, settings, compare=True)
    columns, values, pairs = intervals.table.columns, intervals.frame(), compare(intervals)
    tail = describe_tail(columns, "model", chosen, settings.tail, settings.positive)
    result = Assessment(
        values, pairs, tail, intervals.statement(), table, path, shortlist=shortlist(values, pairs)
    )
    result.periods, result.delta = change, settings.delta
    result.confidence = confidence_table(table, settings.delta)
    if "groups" in tail:
        warn_of_small_groups(next(c for c in columns.values() if c.examples.groups is not None))
        tail["groups"], result.group_comparisons, promise = assess_groups(
            intervals, tail["groups"], settings
        )
        tail["groups"] = tail["groups"][sorted(tail["groups"], key=RATES.__contains__)]
        result.statement = f"{result.statement} {promise}".rstrip()
    if methods:
        runs = {m: {seed: columns[n] for seed, n in own.items()} for m, own in methods.items()}
        count = max(settings.resamples, min(resamples_needed(settings.delta), MAX_RESAMPLES))
        found = compare_methods(
            runs, chosen, settings.delta, count, settings.seed, bound=intervals.bound
        )
        result.methods, result.method_comparisons = found.values, found.comparisons
        result.members = {method: list(own.values()) for method, own in methods.items()}
    if path is not None and World.current().leads:
        _write(path, result, intervals, settings)
    return result


def _write(path: Path, result: Assessment, intervals: Intervals, settings: AssessSettings) -> None:
    from riskrun.reports.assessment_answers import Focus
    from riskrun.reports.assessment_page import write_assessment_page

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
    focus, pictures = Focus(result), []
    if settings.plots:
        from riskrun.reports.assessment_figures import plot_assessment

        pictures = plot_assessment(path / "plots", focus, intervals)
    write_assessment_page(path, focus, pictures)


@takes(ComplexitySettings)
@holds_output_dir
def complexity(
    losses: Any,
    *,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Complexity:
    """Complexity measures and generalisation bounds of ``losses``, given as to :func:`assess`."""
    settings = ComplexitySettings.build(keys)
    chosen, path = risk_library.resolve(risks), unused_path(output_dir)
    result = measure_complexity(losses_table(on_host(losses)), chosen, settings)
    frames = {"complexity": result.measures, "bounds": result.bounds, "risk_bounds": result.risks}
    for name, frame in frames.items():
        if path is not None and len(frame):
            files.write_frame(path / f"{name}.csv", frame)
    return result
