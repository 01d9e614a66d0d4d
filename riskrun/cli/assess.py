"""``riskrun assess``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from riskrun import api
from riskrun.cli import console
from riskrun.cli.arguments import CommandLine
from riskrun.cli.compose import import_paths, own_objectives
from riskrun.commands.pretrained import Lineup
from riskrun.data import ImageFolder, ImageNetVal, Texts
from riskrun.errors import InputError
from riskrun.evaluation.files.loss_files import LossFile
from riskrun.jobs.compose import compose_keys
from riskrun.jobs.output import output_folder
from riskrun.keys.assessment import AssessedImages, AssessSettings, Choice, PredictionKeys
from riskrun.keys.control import NewData
from riskrun.options import Hardware, check_keys
from riskrun.reports import assessment_tables as views
from riskrun.reports import change_tables
from riskrun.reports.assessment_answers import Focus
from riskrun.reports.group_tables import by_group
from riskrun.risks import Risk
from riskrun.runs.config import targets
from riskrun.runs.parts import as_spec, make_loss, make_risk, with_own_risks
from riskrun.training.devices import joined
from riskrun.training.losses import Loss

#: About how many lines the table of risks may take, and how many rows a shorter table.
LINES, TOP = 16, 8
_MODEL = "column_of_models"
_DATASETS: dict[str, type[ImageNetVal | ImageFolder | Texts]] = {
    "imagenet_val": ImageNetVal,
    "image_folder": ImageFolder,
    "table": Texts,
}


def take_risks(keys: dict[str, Any], arguments: CommandLine) -> list[str | Risk] | None:
    """The risks asked for. Those of the ``--config-dir`` are made, and the others stay names."""
    targets.add_import_paths(import_paths(arguments))
    if (listed := keys.pop("risks", None)) is None:
        return None
    specs = with_own_risks(listed, own_objectives(arguments))
    return [make_risk(spec, "risks") if isinstance(spec, dict) else str(spec) for spec in specs]


def compose_file_keys(arguments: CommandLine) -> dict[str, Any]:
    """Here ``model`` names a column, and Hydra would take it for its group of models."""
    renamed = {_MODEL if k == "model" else k: v for k, v in arguments.overrides.items()}
    keys = compose_keys(replace(arguments, overrides=renamed))
    return {"model" if name == _MODEL else name: value for name, value in keys.items()}


def take_loss_file(keys: dict[str, Any]) -> LossFile:
    return LossFile(**{key: keys.pop(key) for key in LossFile.keys() if key in keys})


def _source(keys: dict[str, Any], arguments: CommandLine) -> Callable[..., api.Assessment]:
    """The function for the one source that is named. The keys that it leaves are shared ones."""
    named = {
        "predictions=FILE or run folders, or both": "predictions" in keys
        or bool(arguments.folders),
        "losses=FILE": "losses" in keys,
        "scores=FILE": "scores" in keys,
        "dataset= with models=": "models" in keys or "dataset" in keys,
    }
    shared = [*AssessSettings.keys(), "risks", "output_dir"]
    if sum(named.values()) != 1:
        every = (LossFile, PredictionKeys, Lineup, Hardware, Choice, NewData)
        check_keys(keys, [*shared, *(k for each in every for k in each.keys()), "dataset", "loss"])
        raise InputError(f"Give exactly one of: {'; '.join(named)}. See riskrun assess --help.")
    if "losses" in keys or "scores" in keys:
        check_keys(keys, [*shared, *LossFile.keys(), "data"], owner="a file of losses or scores")
        return api.assess
    keys["loss"] = make_loss(as_spec(keys.get("loss", "auto")))
    if "predictions" in keys and not arguments.folders:
        check_keys(keys, [*shared, *PredictionKeys.keys(), "loss", "data"], owner="predictions")
        return api.assess
    shared += [*Hardware.keys(), "loss"]
    if arguments.folders:
        check_keys(
            keys, [*shared, *Choice.keys(), *PredictionKeys.keys(), "data"], owner="trained runs"
        )
        return partial(api.assess_runs, arguments.folders)
    check_keys(keys, [*shared, *Lineup.keys(), "dataset"], owner="pretrained models")
    spec = as_spec(keys.pop("dataset", {}))
    if (kind := spec.pop("kind", "imagenet_val")) not in _DATASETS or not isinstance(
        keys["loss"], str | Loss
    ):
        raise InputError(
            "Pretrained models are assessed on imagenet_val or image_folder under a built-in loss, "
            "or on a table of texts. For other data, train with model=zoo, and assess the run."
        )
    if kind != "table":
        check_keys(spec, AssessedImages.keys(), "dataset.", "an assessment of images")
    dataset = _DATASETS[kind].build(spec, f"an assessment on dataset={kind}")
    return partial(api.assess_models, keys.pop("models", []), dataset)


def _show_risks(focus: Focus, kind: str) -> None:
    count = len(focus.compared(kind)[2])
    top = max(LINES // len(focus.risks), 3)
    table = views.as_one(
        views.rankings(focus, kind, focus.risks, top), console.wrapped(focus.scope())
    )
    notes = [views.ABOUT_METHODS] if kind == "method" else []
    notes += [f"These are the best {top} of {count} {kind}s."] if count > top else []
    notes += [focus.about_rest] if focus.about_rest and kind == focus.kinds[-1] else []
    console.titled(replace(table, notes=[" ".join(notes)] if notes else []))


def show_assessment(result: api.Assessment) -> None:
    focus, change = Focus(result), result.periods
    console.answers(focus.answers(TOP // 2))
    for warning in focus.warnings():
        console.paragraph(warning)
    changes = change_tables.first_changes(change, focus.risks, focus.units, LINES) if change else []
    for table in changes:
        console.titled(table)
    for kind in () if focus.is_in_change else focus.kinds:
        _show_risks(focus, kind)
    groups = by_group(focus, TOP, 4)[: 1 if focus.units.binary else 2]  # a risk, and the accuracy
    for table in [*views.accuracies(focus, TOP), *groups]:
        console.titled(table)
    console.paragraph(result.statement)
    console.say(f"\nResults: {result.path}")


def run(arguments: CommandLine) -> None:
    keys = compose_file_keys(arguments)
    risks, source = take_risks(keys, arguments), _source(keys, arguments)
    given = keys.pop("output_dir", None)
    with joined(Hardware.pick(keys).torch_device), output_folder(given, "assess") as path:
        show_assessment(source(risks=risks, output_dir=path, **keys))
