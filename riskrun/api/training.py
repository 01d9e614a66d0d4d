"""Training a model under a risk."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Unpack

import torch
from torch import nn

from riskrun import risks as risk_library
from riskrun.api.config import FROM_PYTHON, describe_risk, find_risk
from riskrun.api.keys import AnyPath, Risks, TrainKeys
from riskrun.api.results import TrainResult, conclude
from riskrun.api.resuming import check_unchanged, fixed_settings
from riskrun.data.own import as_split, infer_task
from riskrun.data.split import Data
from riskrun.errors import InputError, RunFailed
from riskrun.files import full_path
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.runs import RunFolder, check_unused
from riskrun.training.learner import Learner
from riskrun.training.loop import Trainer
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.settings import Settings


def as_data(data: Any, model: nn.Module, **others: Any) -> Data:
    if isinstance(data, Data):
        if any(other is not None for other in others.values()):
            raise InputError("A Data object has its own splits. Leave out test and val.")
        return data
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    given = {"train": data, **others}
    splits = {name: as_split(part, dtype) for name, part in given.items() if part is not None}
    return Data(splits, infer_task(splits, getattr(data, "classes", None)))


def prepare(
    model: nn.Module,
    data: Data,
    objective: str | Risk,
    loss: str | Loss | LossFunction,
    risks: Risks,
    settings: Settings,
) -> Trainer:
    """A trainer, if all the parts fit together."""
    (objective,) = risk_library.resolve(objective)
    evaluated = risk_library.resolve(risks) if risks is None or len(risks) else []
    extra = [
        objective,
        *([find_risk(settings.select, [objective, *evaluated])] if settings.select else []),
    ]
    evaluated += [r for r in dict.fromkeys(extra) if r.name not in {e.name for e in evaluated}]
    if taken := {risk.name for risk in evaluated} & {"epoch", "split", "objective", "accuracy"}:
        raise InputError(f"A risk cannot be named {taken.pop()}. Give it another name=.")
    probe = torch.linspace(0, 1, 101, dtype=torch.float64) ** 2
    for risk in evaluated:
        if risk.name == objective.name and not torch.allclose(risk(probe), objective(probe)):
            raise InputError(f"The objective is not the risk {risk.name}. Give it another name=.")
    settings = replace(settings, select=extra[-1].name if settings.select else None)
    settings = settings.resolved(len(data.splits["train"]))
    learner = Learner(model, data.task, resolve_loss(loss, data.task), settings, settings.compile)
    return Trainer(learner, data, objective, evaluated, settings)


def train(
    model: nn.Module,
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
    **keys: Unpack[TrainKeys],
) -> TrainResult:
    """Train ``model`` in place under ``objective``, evaluating ``risks`` at every epoch.

    ``data``, ``test`` and ``val`` are each ``(inputs, targets)``, ``(inputs, targets, weights)``
    or a ``Dataset`` of pairs. Integer targets are classes, and floats are regressed. ``data`` may
    also be what a dataset in :mod:`riskrun.data` loads. ``keys`` are those of ``riskrun train``.

    Nothing is written without ``output_dir``. With ``resume``, a run found there continues.
    ``description`` is how the command records in ``config.yaml`` what the parts were made from.
    """
    loaded = as_data(data, model, val=val, test=test)
    trainer = prepare(
        model, loaded, objective, loss, risks, Settings.build({**keys, "select": select})
    )
    config = {**(description or _describe(trainer)), **trainer.settings.plain()}
    path = None if output_dir is None else full_path(output_dir)
    identity = {"settings": fixed_settings(config), "data": path and loaded.fingerprint()}
    folder = RunFolder(path) if path is not None and trainer.world.leads else None
    with ExitStack() as stack:
        state = trainer.world.lead(lambda: _claim(folder, resume, stack) if folder else None)
        if state is not None:
            _check_resumable(state, identity, trainer)
            trainer.restore(state, folder)
            log.info("Resuming after epoch %d.", max(trainer.history.epoch, 0))
        if folder is None:
            trainer.run(None, identity)
            return conclude(trainer, loaded, None, path)
        _begin(folder, trainer, loaded, config)
        try:
            trainer.run(folder, identity)
            result = conclude(trainer, loaded, folder, path)
        except Exception as error:
            explained = isinstance(error, InputError | RunFailed)
            message = str(error) if explained else f"{type(error).__name__}: {error}"
            folder.end("failed", message, timings=trainer.history.timings)
            raise
        except BaseException:
            folder.end("interrupted", timings=trainer.history.timings)
            raise
        facts: dict[str, Any] = {"best_epoch": result.best_epoch, "guarantee": result.statement}
        if trainer.history.out_of_bounds is not None:  # disproved, so assess must not inherit it
            facts["loss_bound"] = trainer.learner.loss.bound
        folder.end("done", timings=trainer.history.timings, **facts)
    return result


def _describe(trainer: Trainer) -> dict[str, Any]:
    return {
        "dataset": {"kind": FROM_PYTHON},
        "model": {"kind": FROM_PYTHON, "name": type(trainer.learner.model).__name__},
        "objective": describe_risk(trainer.objective),
        "loss": {"kind": trainer.learner.loss.name},
        "risks": [risk.name for risk in trainer.risks],
    }


def _claim(folder: RunFolder, resume: bool, stack: ExitStack) -> dict[str, Any] | None:
    """Become the folder's writer, and return the checkpoint to continue from, if any."""
    continues = resume and folder.exists()
    if not continues:
        check_unused(folder.path)
    stack.enter_context(folder.writing())
    if not continues:
        check_unused(folder.path)  # another process may have come and gone since the first look
        return None
    folder.record()
    return folder.checkpoint()


def _check_resumable(state: dict[str, Any], identity: dict[str, Any], trainer: Trainer) -> None:
    reached = -(-state["stepper"]["step"] // trainer.stepper.per_epoch)
    saved = state["identity"]
    check_unchanged(
        saved["settings"], identity["settings"], reached, trainer.learner.has_batch_norm
    )
    if saved["data"] != identity["data"]:
        raise InputError(
            "Cannot resume: the data is not what the run began with. Point dataset.path or "
            "dataset.root at the original, or start a new run."
        )


def _begin(folder: RunFolder, trainer: Trainer, data: Data, config: dict[str, Any]) -> None:
    learner = trainer.learner
    on_cuda = learner.device.type == "cuda"
    folder.begin(
        config,
        objective=trainer.objective.name,
        loss=learner.loss.name,
        loss_bound=trainer.loss_bound,
        epochs=trainer.epochs,
        device=str(learner.device),
        gpu=torch.cuda.get_device_name(learner.device) if on_cuda else None,
        threads=torch.get_num_threads(),
        workers=trainer.world.size,
    )
    splits = {
        name: {"size": len(s), "identity": s.identity(), "inputs": s.inputs.digest()}
        for name, s in data.splits.items()
    }
    folder.write_dataset(
        {"task": asdict(data.task), "preprocessing": data.preprocessing, "splits": splits}
    )
