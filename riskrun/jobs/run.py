"""One run, from its parts to its finished folder."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from riskrun import risks as risk_library
from riskrun.data.examples import FITTED, Data, fingerprint
from riskrun.data.inputs import digest
from riskrun.data.preprocessing import restore_preprocessor
from riskrun.data.sources.own import items_digest
from riskrun.errors import InputError, RunFailed
from riskrun.jobs.results import TrainResult, conclude
from riskrun.models.backbones.frozen import backbone_in
from riskrun.models.fine_tuned import FineTuned
from riskrun.models.heads import fine_tuning_rate
from riskrun.models.pipeline import Pipeline
from riskrun.models.text.features import TextFeatures
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.runs.configuration import DataCache, RunConfig, check_unchanged, fixed_settings
from riskrun.runs.folder import check_unused
from riskrun.runs.lineage import dataset_record, parent_run, save_seen_examples, seen_by_backbone
from riskrun.runs.loading import load_stages
from riskrun.runs.parts import FROM_PYTHON, describe_risk, find_risk
from riskrun.runs.run import Run
from riskrun.runs.sweep import open_run
from riskrun.runs.targets import check_callback, opened_callbacks
from riskrun.training.caches import SharedFolder
from riskrun.training.devices import World, local_rank
from riskrun.training.features import on_features
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.metrics import ACCURACIES
from riskrun.training.runner import ModelRunner
from riskrun.training.settings import Settings
from riskrun.training.solver import Problem, choose_solver
from riskrun.training.trainer import Callback, Checkpoint, Identity, Trainer


@dataclass
class Job:
    """A run's parts. ``description`` is the configuration of those that were made from one.

    ``watchers`` are riskrun's own callbacks, which come after the user's.
    """

    model: nn.Module
    data: Data
    objective: str | Risk
    loss: str | Loss | LossFunction
    risks: Sequence[str | Risk] | None
    settings: Settings
    description: Mapping[str, Any] | None = None
    watchers: Sequence[Callback] = ()
    shared: SharedFolder | None = None

    @classmethod
    def of(cls, config: RunConfig, cache: DataCache | None = None, run: Run | None = None) -> "Job":
        """``run`` is the job's folder, if it may have begun there."""
        data = config.deciding(config.load_data(cache, run))
        model = config.make_model(data.task, saved=run is not None and run.has_checkpoint())
        parts = (config.objective, config.loss, config.risks, config.settings)
        return cls(model, data, *parts, config.plain())

    def _evaluated(self, objective: Risk) -> tuple[list[Risk], Risk | None]:
        """The risks to evaluate, and the one among them that ``select`` names."""
        listed = self.risks is None or len(self.risks)
        evaluated = risk_library.resolve(self.risks) if listed else []
        name = self.settings.select
        selected = find_risk(name, [objective, *evaluated]) if name else None
        for risk in filter(None, [objective, selected]):
            if risk.name not in {other.name for other in evaluated}:
                evaluated.append(risk)
        if taken := {risk.name for risk in evaluated} & {
            "epoch",
            "split",
            "objective",
            *ACCURACIES,
        }:
            raise InputError(f"A risk cannot be named {taken.pop()}. Give it another name=.")
        losses = torch.linspace(0, 1, 101, dtype=torch.float64) ** 2
        probe = risk_library.Sample(losses, groups=torch.arange(101) // 20)
        for risk in evaluated:
            if risk.name == objective.name and not torch.allclose(risk(probe), objective(probe)):
                raise InputError(
                    f"The objective is not the risk {risk.name}. Give it another name=."
                )
        return evaluated, selected

    def prepare(self, trial: bool = False) -> Trainer:
        """A trainer, if all the parts fit together. That of a ``trial`` is not for use."""
        (objective,), task = risk_library.resolve(self.objective), self.data.task
        check_callback(self.settings.callback)
        evaluated, selected = self._evaluated(objective)
        settings = replace(self.settings, select=selected.name) if selected else self.settings
        if settings.lr == "auto":
            settings = replace(settings, lr=fine_tuning_rate(self.model))
            if not trial:
                log.info("lr=auto is %g for this network. A number overrules it.", settings.lr)
        loss = resolve_loss(self.loss, task)
        runner = ModelRunner(self.model, task, loss, settings, settings.compile)
        splits = {name: split.to(runner.device) for name, split in self.data.splits.items()}
        for split in splits.values():
            risk_library.require_groups(evaluated, split.groups)
        with runner.session():
            problem = Problem(runner, splits, objective, settings, World.current())
            problem.shared = self.shared
            solver = choose_solver(on_features(problem, trial))
        return Trainer(solver, evaluated)

    def start_from_init(self) -> None:
        if self.settings.init is not None:
            earlier = open_run(self.settings.init)
            pipeline = Pipeline.of(self.model)
            if pipeline.outputs:
                check_own_data(self.data, earlier)
            load_stages(earlier, earlier.choose("auto"), pipeline)

    def _ready_to_resume(self, run: Run) -> None:
        """Some stages are needed before the checkpoint is restored, and have no shape till then."""
        pipeline = Pipeline.of(self.model)
        is_hollow = isinstance(pipeline.head, FineTuned) and pipeline.head.network is None
        if is_hollow and not pipeline.outputs and (saved := run.checkpoint()):
            pipeline.head.load_state_dict(saved.solver["model"])
        elif is_hollow or isinstance(pipeline.features, TextFeatures):
            self.start_from_init()

    def _config(self, trainer: Trainer) -> dict[str, Any]:
        described = {
            "dataset": {"kind": FROM_PYTHON},
            "model": {"kind": FROM_PYTHON, "name": type(self.model).__name__},
            "objective": describe_risk(trainer.objective),
            "loss": {"kind": trainer.runner.loss.name},
            "risks": [risk.name for risk in trainer.risks],
        }
        return {**described, **(self.description or {}), **trainer.settings.plain()}

    def run(self, path: Path | None = None, resume: bool = False) -> TrainResult:
        """Train, and write to ``path`` if there is one. With ``resume``, a run there continues."""
        earlier = Run(path) if resume and path is not None else None
        if not (earlier and earlier.has_checkpoint()):
            self.start_from_init()
        else:
            check_same_backbone(self.model, earlier)
            self._ready_to_resume(earlier)
        trainer, data = self.prepare(), self.data
        config = self._config(trainer)
        preprocessor = restore_preprocessor(data.task, data.preprocessing)
        record = dataset_record(preprocessor, data, config, earlier)
        test = record.splits.get("test")
        if (
            parent_run(config)
            and test
            and test.uncertified_reason not in (None, data.dependent.get("test"))
        ):
            log.warning("The test figures may be too good, because %s.", test.uncertified_reason)
        if trainer.solver.facts().get("out_of_fold") and (seen := seen_by_backbone(data, config)):
            log.warning("The out-of-fold figures may be too good, because %s.", seen)
        record.splits[trainer.solver.fits_on].uncertified_reason = FITTED
        identity = Identity(fixed_settings(config), fingerprint(record.splits), labels_digest(data))
        folder = Run(path) if path is not None and trainer.world.leads else None
        with ExitStack() as stack:
            saved = trainer.world.lead(lambda: _claim(folder, resume, stack) if folder else None)
            if saved is not None:
                _check_resumable(saved, identity, trainer)
                if saved.identity.labels is None and earlier is not None:
                    check_against_folder(data, earlier, "run")
                trainer.restore(saved, folder)
                log.info("Resuming after epoch %d.", max(trainer.history.epoch, 0))
            callback = self.settings.callback if trainer.world.leads else None
            opened = opened_callbacks(callback, {"config": config, "output_dir": path})
            if folder is None:
                with opened as callbacks:
                    trainer.run(callbacks=callbacks)
                return conclude(trainer, data, record, None, path)
            _begin(folder, trainer, config)
            folder.write_dataset(record)
            save_seen_examples(folder, data, config)
            try:
                with opened as callbacks:
                    trainer.run(folder, identity, [*callbacks, *self.watchers])
                result = conclude(trainer, data, record, folder, path)
            except Exception as error:
                explained = isinstance(error, InputError | RunFailed)
                message = str(error) if explained else f"{type(error).__name__}: {error}"
                folder.end("failed", message, timings=trainer.history.timings)
                raise
            except BaseException:
                folder.end("interrupted", timings=trainer.history.timings)
                raise
            facts = {"best_epoch": result.best_epoch, "guarantee": result.statement, **result.facts}
            facts |= {"warnings": result.warnings, "last_epoch": trainer.history.epoch}
            if trainer.history.stopped:
                facts["stopped"] = trainer.history.stopped
            if (
                trainer.history.out_of_bounds is not None
            ):  # disproved, so assess must not inherit it
                facts["loss_bound"] = trainer.runner.loss.bound
            folder.end("done", timings=trainer.history.timings, **facts)
        return result


def run_configured(
    config: RunConfig,
    path: Path,
    resume: bool,
    cache: DataCache | None = None,
    shared: SharedFolder | None = None,
) -> TrainResult:
    config.settings.torch_device(local_rank())
    job = Job.of(config, cache, Run(path) if resume else None)
    return replace(job, shared=shared).run(path, resume)


def _claim(folder: Run, resume: bool, stack: ExitStack) -> Checkpoint | None:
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


def _check_resumable(saved: Checkpoint, identity: Identity, trainer: Trainer) -> None:
    reached = max(saved.history.epoch, trainer.solver.epochs_begun(saved.solver))
    has_batch_norm = trainer.runner.has_batch_norm
    check_unchanged(saved.identity.settings, identity.settings, reached, has_batch_norm)
    check_same_data(saved.identity, identity)


def _begin(folder: Run, trainer: Trainer, config: dict[str, Any]) -> None:
    runner, asked = trainer.runner, trainer.settings.epochs
    on_cuda = runner.device.type == "cuda"
    folder.begin(
        config,
        objective=trainer.objective.name,
        loss=runner.loss.name,
        loss_bound=trainer.loss_bound,
        epochs=trainer.solver.epochs if asked == "auto" else asked,
        device=str(runner.device),
        gpu=torch.cuda.get_device_name(runner.device) if on_cuda else None,
        threads=torch.get_num_threads(),
        workers=trainer.world.size,
        **backbone_facts(trainer.whole.model),
    )


_ADVICE = "Point dataset.path or dataset.root at the original"


def _labels(data: Data) -> str:
    """A hash of what sorts the examples without being an input or a target."""
    return digest(
        *(
            "" if labels is None else "\n".join(map(str, labels.tolist()))
            for split in data.splits.values()
            for labels in (split.groups, split.clusters, split.times)
        )
    )


def _with_items(found: str, data: Data) -> str:
    """The fingerprint covers only a Dataset's first items, so a hash of all follows a ``+``."""
    return f"{found}+{items}" if (items := items_digest(data)) else found


def labels_digest(data: Data) -> str:
    """A hash of what the fingerprint leaves out."""
    return _with_items(_labels(data), data)


def whole_digest(data: Data) -> str:
    return _with_items(digest(data.fingerprint(), _labels(data)), data)


def agrees(saved: str | None, current: str | None) -> bool:
    """Whether a saved hash fits, as far as it goes. Earlier releases saved less, or none."""
    return saved in (None, current, str(current).partition("+")[0])


def changed_data(what: str) -> InputError:
    return InputError(
        f"Cannot continue: the data is not what the {what} began with. {_ADVICE}, or start a new "
        f"{what}."
    )


def check_same_data(saved: Identity, current: Identity) -> None:
    if saved.data != current.data or not agrees(saved.labels, current.labels):
        raise changed_data("run")


def backbone_facts(model: nn.Module) -> dict[str, Any]:
    """What ``run.json`` says of a model's backbone, if it has one."""
    backbone = backbone_in(Pipeline.of(model).features)
    return {} if backbone is None else {"backbone": backbone.get_extra_state()}


def check_same_backbone(model: nn.Module, run: Run) -> None:
    """A backbone may move between two sittings, but its weights must stay."""
    backbone, saved = backbone_in(Pipeline.of(model).features), run.record().get("backbone")
    if backbone is not None and saved:
        backbone.set_extra_state(saved)
    elif backbone is not None or saved:
        began = f"with backbone={saved['name']}" if saved else "without a backbone"
        raise InputError(f"Cannot resume: the run began {began}. Keep that, or start a new run.")


def _has_other_examples(run: Run, data: Data) -> bool:
    return fingerprint(run.dataset().splits) != data.fingerprint()


def check_against_folder(data: Data, run: Run, what: str) -> None:
    """The same from a run's files, for format 1, whose checkpoints and plans hold less."""
    if run.has_dataset() and _has_other_examples(run, data):
        raise changed_data(what)
    for name, saved in run.splits().items() if run.status() == "done" else ():
        if not np.array_equal(saved.groups, data.splits[name].groups):  # type: ignore[arg-type]
            raise changed_data(what)


def check_own_data(data: Data, run: Run) -> None:
    """Other data would be split anew, and its ``val`` would hold the run's test examples."""
    if _has_other_examples(run, data):
        raise InputError(
            f"Cannot calibrate: the data is not what {run.path} was trained with. {_ADVICE}."
        )
