"""Showing where a model fails."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskrun import __version__, files
from riskrun.analysis.control.promise import is_monotone
from riskrun.analysis.explain.explanation import Explanation, Losses, explain_losses
from riskrun.analysis.rates import among
from riskrun.commands.explained_runs import ExplainedRuns
from riskrun.commands.paths import AnyPath, as_paths, holds_output_dir, unused_path
from riskrun.commands.sources import gather
from riskrun.data.arrays import on_host
from riskrun.errors import InputError
from riskrun.evaluation.loss_table import LossTable
from riskrun.evaluation.scoring.predictions import AnyLoss, is_auto
from riskrun.keys.assessment import LossFileKeys, PredictionKeys
from riskrun.keys.common import Hardware, WhichModel
from riskrun.keys.explaining import ExplainKeys
from riskrun.options import Options, check_keys, takes
from riskrun.reports import explanation_text
from riskrun.risks import Risk, resolve
from riskrun.runs import FORMAT_VERSION, find_runs
from riskrun.training.losses import with_decision_keys

#: The keys that name a source of losses, and what its rows are called.
_SOURCES = {"predictions": "the predictions", "losses": "the losses", "scores": "the scores"}


def _risk(given: str | Risk) -> Risk:
    (risk,) = resolve(given if isinstance(given, Risk) else str(given))
    if risk.needs_groups or not is_monotone(risk):
        raise InputError(
            f"risk={risk} cannot judge a slice. Use a risk of the losses alone that never falls "
            "when one rises, such as mean, cvar_0.2 or value_at_risk_0.1."
        )
    return risk


def _names(*others: type[Options]) -> list[str]:
    return list(dict.fromkeys(ExplainKeys.keys() + [k for own in others for k in own.keys()]))


def _check_keys(has_run: bool, data: Any, keys: dict[str, Any]) -> None:
    """A key that the source has no use for is refused, since a figure might rest on it."""
    own: list[type[Options]] = [PredictionKeys, WhichModel, Hardware]
    named, owner = [name for name in _SOURCES if name in keys], "a run"
    if not has_run:
        check_keys(keys, _names(*own, LossFileKeys))
        if len(named) != 1 or data is not None:
            raise InputError(
                "Give a run, with any data=; or else one of predictions=FILE, losses=FILE and "
                "scores=FILE. See riskrun explain --help."
            )
        own, owner = [PredictionKeys if "predictions" in keys else LossFileKeys], named[0]
        if owner != "predictions" and not is_auto(keys.get("loss", "auto")):
            raise InputError(
                f"loss= is for runs and predictions. Name {owner}' column with value=."
            )
    check_keys(keys, _names(*own), owner=f"explain of {owner}")


def _of_files(loss: AnyLoss, keys: dict[str, Any]) -> Losses:
    """Under ``auto``, a classifier's errors are explained."""
    kind = next(name for name in _SOURCES if name in keys)
    others = {name: value for name, value in keys.items() if name != "losses"}
    table = gather(keys.get("losses"), None, loss, Hardware(), {}, others, prefers_errors=True)
    return Losses(table, _SOURCES[kind])


def _as_judged(losses: Losses, keys: ExplainKeys) -> Losses:
    """Without weights if so asked, and for a rate, with only the classes that it is about."""
    table = losses.table
    if not keys.weighted:
        columns = table.columns.items()
        bare = {n: replace(c, examples=replace(c.examples, weights=None)) for n, c in columns}
        table = replace(table, columns=bare)
    counted = replace(losses, table=among(table, keys.positive))
    return replace(counted, inputs=None, by_truth=True) if len(counted) < len(losses) else counted


def _left_out(keys: dict[str, Any]) -> list[str]:
    """The columns that make no slices. No cluster is among both the searched and the held rows."""
    cluster, drop = keys.get("cluster"), PredictionKeys.checked("drop", keys.get("drop"))
    return [*(drop or []), *([cluster] if isinstance(cluster, str) else [])]


def _explain_runs(
    runs: ExplainedRuns, risk: Risk, settings: ExplainKeys, keys: dict[str, Any]
) -> Explanation:
    if runs.clips and "clip" not in keys and "loss_bound" not in keys:
        settings = replace(settings, clip=True)
    held, searched = _as_judged(runs.held(), settings), runs.searched()
    searched = None if searched is None else _as_judged(searched, settings)
    result = explain_losses(held, searched, risk, settings, _left_out(keys))
    if settings.importance and len(result.models) == 1 and not runs.pools:
        result.importance = runs.first.importance(result, held.table)
    return result


def _input_files(*given: Any) -> list[Path]:
    lists = (own if isinstance(own, list | tuple) else [own] for own in given)
    return as_paths([item for own in lists for item in own if isinstance(item, str | os.PathLike)])


def _write(path: Path, result: Explanation, inputs: list[Path]) -> None:
    from riskrun.reports.explanation_page import write_explanation_page

    for name, frame in result.frames().items():
        files.write_frame(path / f"{name}.csv", frame)
    table: LossTable = result.held.table
    used = {"risk": result.risk.name, "loss": table.loss or None, "loss_bound": table.bound}
    record = {
        "format_version": FORMAT_VERSION,
        "riskrun": __version__,
        "models": result.models,
        "answers": result.answers,
        "notes": result.notes,
        "settings": result.keys.plain() | used | {"candidates": table.candidates},
    }
    files.write_json(path / "explanation.json", record)
    write_explanation_page(path, result, inputs)


@takes(ExplainKeys, PredictionKeys, LossFileKeys, WhichModel, Hardware)
@holds_output_dir
def explain(
    run: AnyPath | Sequence[AnyPath] | None = None,
    data: Any = None,
    *,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Explanation:
    """The slices of the rows in which a model is shown to be worse than elsewhere, or than another.

    ``run`` is a run's folder, or a list of two. Its test split is explained, unless ``data`` has
    other labelled rows; ``model=`` receives its weights if its model was a Python object. Or it is
    left out, and ``predictions``, ``losses`` or ``scores`` has files or frames as
    :func:`riskrun.assess` takes them, whose other columns describe the rows.

    ``keys`` are those of ``riskrun explain``. Nothing is written without ``output_dir``.
    """
    keys = on_host({name: value for name, value in keys.items() if value is not None})
    listed = run if isinstance(run, list | tuple) else [run]
    if run is not None and not (listed and all(isinstance(x, str | os.PathLike) for x in listed)):
        raise InputError(
            f"explain takes a run's folder, not a {type(run).__name__}. A result has that as "
            ".path. Give a frame as losses= or predictions=."
        )
    _check_keys(run is not None, data, keys)
    settings, path = ExplainKeys.pick(keys), unused_path(output_dir)
    risk, loss = _risk(settings.risk), with_decision_keys(settings.loss, settings)
    if run is None:
        held = _as_judged(_of_files(loss, keys), settings)
        result = explain_losses(held, None, risk, settings, _left_out(keys))
    else:
        runs = ExplainedRuns.of(find_runs(as_paths(run)), on_host(data), loss, keys)
        result = _explain_runs(runs, risk, settings, keys)
    result.answers, result.notes = explanation_text.answers(result), explanation_text.notes(result)
    if path is not None:
        result.path = path
        _write(path, result, _input_files(run, data, *map(keys.get, [*_SOURCES, "truth"])))
    return result
