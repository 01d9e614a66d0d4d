"""Training a model under a risk."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from riskrun.data import Source
from riskrun.data.preprocessing import Wanted
from riskrun.data.sources.own import as_data
from riskrun.data.sources.table_source import TableSource
from riskrun.errors import InputError
from riskrun.files import AnyPath, full_path
from riskrun.jobs.results import TrainResult
from riskrun.jobs.run import Job
from riskrun.models import Architecture
from riskrun.options import takes
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.risks.catalog import Risks
from riskrun.runs import RunFolder
from riskrun.runs.config import parts
from riskrun.runs.configuration import dataset_defaults, inherited, without_unused
from riskrun.runs.migration import resumed_source
from riskrun.runs.parts import load_backbone, wanted_by, with_backbone
from riskrun.training.devices import returned_home
from riskrun.training.losses import Loss, LossFunction
from riskrun.training.settings import Settings


def warned(result: TrainResult) -> TrainResult:
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def _wanted(model: nn.Module | Architecture, source: Source, settings: Settings) -> Wanted:
    architecture = model if isinstance(model, Architecture) else None
    return wanted_by(architecture, settings.backbone, isinstance(source, TableSource), None)


@takes(Settings)
def train(
    model: nn.Module | Architecture | str,
    data: Any,
    test: Any = None,
    *,
    val: Any = None,
    objective: str | Risk = "mean",
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    select: str | None = None,
    output_dir: AnyPath | None = None,
    resume: bool = False,
    description: Mapping[str, Any] | None = None,
    **keys: Any,
) -> TrainResult:
    """Train ``model`` under ``objective``, evaluating ``risks`` at every epoch.

    ``model`` is a module, which is trained in place, or a built-in model by its name or from
    :mod:`riskrun.models`. ``data``, ``test`` and ``val`` are each ``(inputs, targets)``,
    ``(inputs, targets, weights)`` or a ``Dataset`` of pairs. Integer targets are classes, and
    floats are regressed. ``data`` may also be a dataset from :mod:`riskrun.data`, which brings the
    defaults that it has in the command, or what its ``load()`` gave, which does not. ``keys`` are
    those of ``riskrun train``.

    Nothing is written without ``output_dir``. With ``resume``, a run found there continues.
    ``description`` records in ``config.yaml`` what the parts were made from.
    """
    described, path = {}, None if output_dir is None else full_path(output_dir)
    if isinstance(model, str):
        model = parts.options_of("model", {"kind": model})
    if isinstance(model, Architecture):
        described["model"] = parts.describe("model", model)
    elif not isinstance(model, nn.Module):
        raise InputError(f"model must be an nn.Module or a name, not a {type(model).__name__}.")
    if resume and path and RunFolder(path).has_checkpoint():
        data = resumed_source(RunFolder(path).config(), data)
    if isinstance(data, Source):
        described["dataset"] = parts.describe("dataset", data)
        keys = dataset_defaults(described["dataset"]["kind"]) | keys
    settings = without_unused(
        Settings.build({**keys, "select": select}), described.get("model", {})
    )
    settings = with_backbone(settings, described.get("model", {}))
    fitted = inherited(settings, RunFolder(path) if resume and path else None)
    if isinstance(data, Source):
        data = data.load_for(fitted) if fitted else data.load(_wanted(model, data, settings))
    loaded = as_data(data, model, val=val, test=test)
    loaded = fitted.adopt(loaded) if fitted else loaded
    backbone = load_backbone(settings.backbone, loaded.task)
    if isinstance(model, Architecture):
        model = parts.make_model(model, loaded.task, settings.seed, fitted is not None, backbone)
    else:
        model = parts.with_features(model, loaded.task, backbone)
    job = Job(model, loaded, objective, loss, risks, settings, {**described, **(description or {})})
    with returned_home(model):
        return warned(job.run(path, resume))
