"""``riskrun assess``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from riskrun import api
from riskrun.api.pretrained import Lineup
from riskrun.assessment.files.loss_files import LossFile
from riskrun.cli import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.compose import compose_keys, import_paths, own_objectives
from riskrun.cli.output import output_folder
from riskrun.config import targets
from riskrun.config.objectives import make_risk, with_own_risks
from riskrun.config.parts import as_spec, make_loss
from riskrun.data import ImageFolder, ImageNetVal, Texts
from riskrun.errors import InputError
from riskrun.keys.assessment import AssessedImages, AssessSettings, Choice, PredictionKeys
from riskrun.keys.common import Hardware
from riskrun.keys.control import NewData
from riskrun.options import check_keys
from riskrun.reports import assessment_tables as views
from riskrun.reports import change_tables
from riskrun.reports.text_tables import TextTable, loss_label
from riskrun.risks import Risk
from riskrun.training.losses import Loss
from riskrun.training.world import joined

#: About how many lines the table of risks may take, and how many rows a shorter table.
LINES, TOP = 56, 8
_MODEL = "column_of_models"
_DATASETS: dict[str, type[ImageNetVal | ImageFolder | Texts]] = {
    "imagenet_val": ImageNetVal,
    "image_folder": ImageFolder,
    "table": Texts,
}


def take_risks(keys: dict[str, Any], arguments: Arguments) -> list[str | Risk] | None:
    """The risks asked for. Those of the ``--config-dir`` are made, and the others stay names."""
    targets.add_import_paths(import_paths(arguments))
    if (listed := keys.pop("risks", None)) is None:
        return None
    specs = with_own_risks(listed, own_objectives(arguments))
    return [make_risk(spec, "risks") if isinstance(spec, dict) else str(spec) for spec in specs]


def compose_file_keys(arguments: Arguments) -> dict[str, Any]:
    """Here ``model`` names a column, and Hydra would take it for its group of models."""
    renamed = {_MODEL if k == "model" else k: v for k, v in arguments.overrides.items()}
    keys = compose_keys(replace(arguments, overrides=renamed))
    return {"model" if name == _MODEL else name: value for name, value in keys.items()}


def take_loss_file(keys: dict[str, Any]) -> LossFile:
    return LossFile(**{key: keys.pop(key) for key in LossFile.keys() if key in keys})


def _source(keys: dict[str, Any], arguments: Arguments) -> Callable[..., api.Assessment]:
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


def _show_risks(tables: list[TextTable], title: str, notes: list[str]) -> None:
    """The tables of single risks, as one."""
    if tables:
        rows = [["" if at else t.title, *row] for t in tables for at, row in enumerate(t.rows)]
        header = ["risk", *tables[0].header]
        console.titled(TextTable(title, header, rows, notes=notes, left=(0, 1, 2, len(header) - 1)))


def show_assessment(result: api.Assessment) -> None:
    models, count = len(result.table.columns), result.risks["risk"].nunique()
    if (overview := views.overview(result, 2 * TOP)) is not None:
        console.titled(overview)
    top = min(2 * TOP, max(LINES // count, 3 if models <= 6 else 0))
    is_in_change = result.periods is not None and models == 1 and len(result.periods.risks) >= count
    if (top >= min(models, 4) or models <= 6) and not is_in_change:
        title = f"Risks of the {loss_label(result.table.loss)}. Lower is better."
        cut = [f"These are the best {top} of {models} models. The files have all."]
        _show_risks(views.by_risk(result, top), title, cut if models > top else [])
    for table in views.by_group(result, TOP, 4):
        console.titled(table)
    if result.compares_methods:
        tables = views.by_method(result, max(LINES // count, 2))
        _show_risks(tables, "Methods, over their seeds", [views.ABOUT_METHODS])
    console.paragraph(result.statement)
    for kind, answers in views.answers(result).items():
        console.say(f"\nThe best {kind} (lower is better)")
        width = max(map(len, answers))
        for risk, text in answers.items():
            console.say(console.wrapped(text, f"  {risk:<{width}}  "))
    for warning in views.warnings(result):
        console.paragraph(warning)
    if result.periods is not None:
        console.titled(change_tables.change_table(result.periods, 3 * TOP))
        for sentence in change_tables.answers(result.periods, TOP):
            console.paragraph(sentence)
    console.say(f"\nResults: {result.path}")


def run(arguments: Arguments) -> None:
    keys = compose_file_keys(arguments)
    risks, source = take_risks(keys, arguments), _source(keys, arguments)
    given = keys.pop("output_dir", None)
    with joined(Hardware.pick(keys).torch_device), output_folder(given, "assess") as path:
        show_assessment(source(risks=risks, output_dir=path, **keys))
