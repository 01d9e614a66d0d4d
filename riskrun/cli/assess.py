"""``riskrun assess``."""

from collections.abc import Callable
from functools import partial
from typing import Any

from riskrun import api
from riskrun.api.pretrained import Lineup
from riskrun.assessment.compare import BETTER
from riskrun.assessment.loss_files import LossFile
from riskrun.cli import console
from riskrun.cli.arguments import Arguments
from riskrun.cli.compose import compose_keys, import_paths, own_objectives
from riskrun.cli.output import output_folder
from riskrun.config import targets
from riskrun.config.objectives import make_risk, with_own_risks
from riskrun.config.parts import as_spec, make_loss
from riskrun.data import ImageFolder, ImageNetVal
from riskrun.errors import InputError, listing
from riskrun.keys.assessment import AssessedImages, AssessSettings, Choice
from riskrun.keys.common import Hardware
from riskrun.options import check_keys
from riskrun.risks import Risk
from riskrun.training.losses import Loss
from riskrun.training.world import joined

_DATASETS = {"imagenet_val": ImageNetVal, "image_folder": ImageFolder}


def take_risks(keys: dict[str, Any], arguments: Arguments) -> list[str | Risk] | None:
    """The risks asked for. Those of the ``--config-dir`` are made, and the others stay names."""
    targets.add_import_paths(import_paths(arguments))
    if (listed := keys.pop("risks", None)) is None:
        return None
    specs = with_own_risks(listed, own_objectives(arguments))
    return [make_risk(spec, "risks") if isinstance(spec, dict) else str(spec) for spec in specs]


def take_loss_file(keys: dict[str, Any]) -> LossFile:
    return LossFile(**{key: keys.pop(key) for key in LossFile.keys() if key in keys})


def _source(keys: dict[str, Any], arguments: Arguments) -> Callable[..., api.Assessment]:
    """The function for the one source that is named. The keys that it leaves are shared ones."""
    named = {"losses=FILE": "losses" in keys, "run folders": bool(arguments.folders)}
    named["dataset= with models="] = "models" in keys or "dataset" in keys
    shared = [*AssessSettings.keys(), "risks", "output_dir"]
    if sum(named.values()) != 1:
        check_keys(
            keys,
            [
                *shared,
                *LossFile.keys(),
                *Lineup.keys(),
                *Hardware.keys(),
                *Choice.keys(),
                "dataset",
                "loss",
            ],
        )
        raise InputError(f"Give exactly one of: {listing(named)}. See riskrun assess --help.")
    if "losses" in keys:
        check_keys(keys, shared + LossFile.keys(), owner="a file of losses")
        file = take_loss_file(keys)
        AssessSettings.pick(keys).resolve_method(None)
        return lambda **rest: api.assess(file.read(), **rest)
    shared += [*Hardware.keys(), "loss"]
    keys["loss"] = make_loss(as_spec(keys.get("loss", "auto")))
    if arguments.folders:
        check_keys(keys, shared + Choice.keys(), owner="trained runs")
        return partial(api.assess_runs, arguments.folders)
    check_keys(keys, [*shared, *Lineup.keys(), "dataset"], owner="pretrained models")
    spec = as_spec(keys.pop("dataset", {}))
    if (kind := spec.pop("kind", "imagenet_val")) not in _DATASETS or not isinstance(
        keys["loss"], str | Loss
    ):
        raise InputError(
            f"Pretrained models are assessed on {' or '.join(_DATASETS)}, under a built-in loss. "
            "For other data, train with model=zoo, and assess the run."
        )
    check_keys(spec, AssessedImages.keys(), "dataset.", "an assessment")
    return partial(api.assess_models, keys.pop("models", []), _DATASETS[kind](**spec))


def _verdict(model: str, pairs: Any) -> str:
    """How a model stands against those ranked below it."""
    own = pairs[pairs["model_a"] == model]
    beaten = own["verdict"] == BETTER
    parts = [("better than", own["rank_b"][beaten]), ("cannot tell from", own["rank_b"][~beaten])]
    return "; ".join(
        f"{text} {listing((f'#{r}' for r in ranks), 6)}" for text, ranks in parts if len(ranks)
    )


def show_assessment(result: api.Assessment) -> None:
    columns, cohorts = result.table.columns, result.table.cohorts()
    if any(column.accuracy is not None for column in columns.values()):
        overview = [[n, f"{len(c.losses):,}", f"{c.accuracy or 0:.2%}"] for n, c in columns.items()]
        console.table(["model", "examples", "accuracy"], overview)
    for cohort in cohorts:
        rows = []
        for risk, values in result.risks[result.risks["model"].isin(cohort)].groupby(
            "risk", sort=False
        ):
            pairs = result.comparisons[result.comparisons["risk"] == risk]
            values = values.sort_values("value", kind="stable").assign(
                rank=values["value"].rank(method="min")
            )
            for at, row in enumerate(values.itertuples()):
                flag = (
                    row.note.partition(":")[0]
                    .replace("cannot tell", "no interval")
                    .replace("approximate", "")
                )
                remarks = "; ".join(filter(None, [_verdict(row.model, pairs), flag]))
                rows.append(
                    [
                        "" if at else risk,
                        f"#{row.rank:.0f}",
                        row.model,
                        row.value,
                        row.lower,
                        row.upper,
                        remarks,
                    ]
                )
        console.table(["risk", "rank", "model", "value", "lower", "upper", ""], rows, (0, 1, 2, 6))
    console.paragraph(result.statement)
    console.say(f"\nResults: {result.path}")


def run(arguments: Arguments) -> None:
    keys = compose_keys(arguments)
    risks, source = take_risks(keys, arguments), _source(keys, arguments)
    given = keys.pop("output_dir", None)
    with joined(Hardware.pick(keys).torch_device), output_folder(given, "assess") as path:
        show_assessment(source(risks=risks, output_dir=path, **keys))
