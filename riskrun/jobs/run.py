"""One run, from its parts to its finished folder.

A :class:`Job` is made from a configuration or from Python objects. Running it checks that the parts
fit together, claims the folder, continues from any checkpoint, trains, and records how it ended.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from riskrun import risks as risk_library
from riskrun.data import Source, TableSource
from riskrun.data.arrays import as_data, items_digest
from riskrun.data.catalog import restore_preprocessor
from riskrun.data.examples import FITTED, Data, fingerprint
from riskrun.data.holdout import with_val_split
from riskrun.data.inputs import digest
from riskrun.errors import InputError, RunFailed, listing
from riskrun.jobs.results import TrainResult, conclude
from riskrun.jobs.summary import write_run_page
from riskrun.models.architectures import Architecture
from riskrun.models.backbones import backbone_in
from riskrun.models.blend import Blend
from riskrun.models.hugging_face import FineTuned
from riskrun.models.pipeline import Pipeline
from riskrun.models.text import TextFeatures
from riskrun.models.zoo import fine_tuning_rate
from riskrun.progress import log, silenced
from riskrun.risks import Risk
from riskrun.runs.configuration import (
    DataCache,
    RunConfig,
    check_unchanged,
    fixed_settings,
    inherited_preprocessor,
    settings_for_model,
)
from riskrun.runs.defaults import (
    dataset_defaults,
    inherited_keys,
    model_defaults,
    modifiers_of,
    needs_val_split,
    open_parent,
)
from riskrun.runs.folder import check_unused
from riskrun.runs.lineage import dataset_record, parent_run, save_seen_examples, seen_by_backbone
from riskrun.runs.migration import resumed_source
from riskrun.runs.parts import (
    FROM_PYTHON,
    describe,
    describe_loss,
    describe_risk,
    load_backbone,
    make_loss,
    make_model,
    make_risk,
    options_of,
    selected_risk,
    stages_of,
    wanted_by,
    with_features,
)
from riskrun.runs.run import DatasetRecord, Run
from riskrun.runs.targets import has_target, locate, make_factory, opened_callbacks
from riskrun.training.caches import SharedFolder
from riskrun.training.callbacks import Callback
from riskrun.training.devices import World, local_rank
from riskrun.training.features import on_features
from riskrun.training.inferred_groups import InferredGroups
from riskrun.training.learnt import Learnt
from riskrun.training.losses import Loss, LossFunction, resolve_loss
from riskrun.training.metrics import ACCURACIES
from riskrun.training.probes import fit_head
from riskrun.training.runner import ModelRunner
from riskrun.training.settings import Modifiers, Settings, refuse_idle_keys
from riskrun.training.solver import Problem, choose_solver
from riskrun.training.trainer import Checkpoint, Identity, Trainer

#: The columns of ``metrics.csv`` whose names no risk may have.
_OTHER_COLUMNS = {"epoch", "split", "objective", *ACCURACIES}
_FIND_THE_DATA = "Point dataset.path or dataset.root at the original"


@dataclass
class Job:
    """A run's parts. ``risks`` are those to evaluate, or None for the default ones."""

    model: nn.Module
    data: Data
    objective: str | Risk
    loss: str | Loss | Modifiers | LossFunction
    risks: Sequence[str | Risk] | None
    settings: Settings
    #: For ``config.yaml``: the specs of those parts that were made from one.
    description: Mapping[str, Any] | None = None
    #: Called after the user's callback, as a search's pruning is.
    extra_callbacks: Sequence[Callback] = ()
    shared: SharedFolder | None = None
    #: What :meth:`prepare` found under ``infer_groups``.
    inferred: InferredGroups | None = field(default=None, init=False)

    @classmethod
    def of(cls, config: RunConfig, cache: DataCache | None = None, run: Run | None = None) -> "Job":
        """The job of a configuration. ``run`` is its folder, if it is to be resumed there."""
        data, spec, settings = config.load_data(cache, run), config.parts["model"], config.settings
        data = _with_decisions(data, spec.get("costs") if stages_of(spec) else None)
        if run is None:
            _require_val_to_select(data, settings)
        saved = settings.init is not None or (run is not None and run.has_checkpoint())
        backbone = load_backbone(settings.backbone, data.task, _origin(settings, run))
        model = make_model(spec, data.task, settings.seed, saved, backbone)
        parts = (config.objective, config.loss, config.risks, settings)
        return cls(model, data, *parts, config.plain())

    @classmethod
    def from_objects(
        cls,
        model: nn.Module | Architecture | str,
        data: Any,
        keys: Mapping[str, Any],
        run: Run | None,
        infer: bool | None,
        **held_out: Any,
    ) -> "Job":
        """The job of :func:`riskrun.train`'s arguments. ``run`` is as for :meth:`of`.

        ``keys`` also has the objective, the loss and the risks, as far as they were given.
        """
        specs: dict[str, Any] = {}
        given = options_of("model", {"kind": model}) if isinstance(model, str) else model
        architecture = given if isinstance(given, Architecture) else None
        if architecture is not None:
            specs["model"] = describe("model", architecture)
        elif not isinstance(given, nn.Module):
            raise InputError(f"model must be an nn.Module or a name, not a {type(model).__name__}.")
        resumed = run if run is not None and run.has_checkpoint() else None
        init = Settings.checked("init", keys.get("init"))
        defaults, earlier = {}, resumed or (open_parent(init) if init else None)

        if infer is not None and isinstance(data, Source | Data):
            raise InputError("infer= is for arrays. Set it on the dataset: TableSource(infer=...).")
        if isinstance(data, Source):
            data = resumed_source(resumed.config(), data) if resumed else data
            if earlier is not None and data.val_fraction is None:
                data = replace(data, val_fraction=earlier.dataset_keys.get("val_fraction"))
            specs["dataset"] = describe("dataset", data)
            defaults = dataset_defaults(specs["dataset"]["kind"])
        elif resumed and infer is None and not isinstance(data, Data):
            specs["dataset"] = resumed.config()["dataset"]
        elif not isinstance(data, Data):
            specs["dataset"] = {"kind": FROM_PYTHON, "infer": infer is None or bool(infer)}
        dataset = specs.get("dataset", {})

        if earlier is None:
            defaults |= model_defaults(specs.get("model", {}), keys)
        else:
            defaults |= inherited_keys(earlier, keys, resumed is not None)
            specs |= _kept_specs(earlier, defaults, resumed is not None)
        values = {"objective": "mean", "loss": "auto", "risks": None, **defaults, **keys}
        objective, loss, risks = map(values.pop, ("objective", "loss", "risks"))
        if isinstance(objective, Mapping):
            objective = make_risk(objective, "objective")
        if isinstance(loss, Mapping):
            loss = make_loss(loss if has_target(loss) else {"kind": "auto", **loss})
        if risks is not None and "risks" not in keys:
            risks = [make_risk(spec, "risks") for spec in risks]
        settings = settings_for_model(Settings.build(values), specs.get("model", {}))
        refuse_idle_keys(keys, [settings])

        fitted = inherited_preprocessor(settings, run)
        if isinstance(data, Source) and fitted:
            data = data.load_for(fitted)
        elif isinstance(data, Source):
            is_table = isinstance(data, TableSource)
            data = data.load(wanted_by(architecture, settings.backbone, is_table, None))
        data = as_data(data, given, bool(dataset.get("infer")), **held_out)
        data = _with_decisions(fitted.adopt(data), None) if fitted else data
        holds_out = needs_val_split(dataset, specs.get("model", {}), settings)
        if "val" in resumed.dataset().splits if resumed else holds_out:
            data = with_val_split(data, dataset.get("seed", 0))
        if resumed is None:
            _require_val_to_select(data, settings)

        backbone = load_backbone(settings.backbone, data.task, _origin(settings, run))
        if isinstance(given, Architecture):
            module = make_model(given, data.task, settings.seed, earlier is not None, backbone)
        else:
            module = with_features(given, data.task, backbone)
        return cls(module, data, objective, loss, risks, settings, specs)

    @cached_property
    def learnt(self) -> Learnt:
        return Learnt(self.loss, self.objective, self.model)

    def check(self) -> None:
        """Refuse now what :meth:`run` would, without computing features. Discard the job then."""
        self.start_from_init()
        self.prepare(dry_run=True)
        self.learnt.move(None)

    def prepare(self, dry_run: bool = False, resumed: Run | None = None) -> Trainer:
        """A trainer, after checking that the parts fit together.

        With ``dry_run`` it cannot train. ``resumed`` is the run whose checkpoint it will restore.
        """
        (objective,), settings = risk_library.resolve(self.objective), self.settings
        if isinstance(settings.callback, Mapping):
            locate(settings.callback, "callback")
        has_risks = not isinstance(self.risks, Sized) or len(self.risks)
        evaluated = risk_library.resolve(self.risks) if has_risks else []
        if self.learnt.parameters("objective"):  # a copy of it would not be trained
            evaluated = [objective if risk.name == objective.name else risk for risk in evaluated]
        if settings.select == "auto":
            settings = replace(settings, select="objective" if self._has_best_epoch() else None)
        if selected := selected_risk(settings.select or None, objective, evaluated):
            settings = replace(settings, select=selected.name)
        for risk in filter(None, [objective, selected]):
            if risk.name not in {other.name for other in evaluated}:
                evaluated.append(risk)
        _check_risk_names(evaluated, objective)
        if settings.lr == "auto":
            settings = replace(settings, lr=fine_tuning_rate(self.model))
            if not dry_run:
                log.info("lr=auto is %g for this network. A number overrules it.", settings.lr)

        task = self.data.task
        has_keys = isinstance(self.loss, Modifiers) and task.classes
        loss = resolve_loss("cross_entropy" if has_keys else self.loss, task)
        runner = ModelRunner(self.model, task, loss, settings, settings.compile)
        splits = {name: split.to(runner.device) for name, split in self.data.splits.items()}
        for split in () if settings.infer_groups else splits.values():
            risk_library.require_groups(evaluated, split.groups)
        problem = Problem(runner, splits, objective, settings, World.current(), shared=self.shared)
        with silenced() if dry_run else nullcontext():
            problem.modifiers = modifiers_of(self.loss, problem)
        problem.factories = {key: make_factory(x, key) for key, x in settings.own_parts.items()}
        problem.learnt = self.learnt
        if Pipeline.of(self.model).outputs and settings.init and "val" not in splits:
            saved = Run.open(settings.init).out_of_fold()
            problem.out_of_fold = None if saved is None else task.as_outputs(torch.tensor(saved))
        with runner.session():
            problem = on_features(problem, dry_run)
            if settings.infer_groups:
                self.inferred = self._inferred_groups(problem, dry_run, resumed)
                problem = self.inferred.for_training(problem)
            if resumed is None:
                fit_head(problem, dry_run)
            solver = choose_solver(problem)
        if self.learnt and solver.takes_steps and not dry_run:
            names = listing(self.learnt.trained)
            log.info("Also training %s. requires_grad_(False) would keep them fixed.", names)
        return Trainer(solver, evaluated)

    def _inferred_groups(
        self, problem: Problem, dry_run: bool, resumed: Run | None
    ) -> InferredGroups:
        """A resumed run keeps the groups that it began with, and a calibration its parent's."""
        if resumed is None and not Pipeline.of(self.model).outputs:
            return InferredGroups.find(problem, self.data, dry_run)
        origin = _origin(self.settings, resumed)
        assert origin is not None
        if (saved := InferredGroups.from_frame(origin.inferred_groups(), self.data)) is None:
            raise changed_data_error("run")
        return saved

    def _has_best_epoch(self) -> bool:
        """Whether ``select=auto`` selects. A blend and an exact fit are best at their end."""
        pipeline, settings = Pipeline.of(self.model), self.settings
        if "val" not in self.data.splits or pipeline.outputs or isinstance(pipeline.head, Blend):
            return False
        return settings.optimizer != "exact" or settings.patience is not None

    def run(self, path: Path | None = None, resume: bool = False) -> TrainResult:
        """Train, and write to ``path`` if there is one. With ``resume``, a run there continues."""
        resumed = Run(path) if resume and path is not None else None
        if resumed is not None and resumed.has_checkpoint():
            self._shape_for_checkpoint(resumed)
            trainer = self.prepare(resumed=resumed)
        else:
            self.start_from_init()
            trainer = self.prepare()
        config = self._config(trainer, resumed)
        record = self._dataset_record(trainer, config, resumed)
        identity = Identity(
            fixed_settings(config), fingerprint(record.splits), _labels_digest(self.data)
        )
        # Only the leading worker writes the folder and calls the callbacks.
        world = trainer.world
        folder = Run(path) if path is not None and world.leads else None
        callback = self.settings.callback if world.leads else None
        with ExitStack() as stack:
            stack.callback(self.learnt.track, True)  # the trainer leaves them frozen
            checkpoint = world.lead(lambda: _claim(folder, resume, stack) if folder else None)
            if checkpoint is not None and resumed is not None:
                self._check_resumable(checkpoint, resumed, identity, trainer)
                trainer.restore(checkpoint, folder)
                log.info("Resuming after epoch %d.", max(trainer.history.epoch, 0))
            extra_callbacks: Sequence[Callback] = ()
            if folder is not None:
                folder.begin(config, **_opening_facts(trainer))
                folder.write_dataset(record)
                save_seen_examples(folder, self.data, config)
                if self.inferred is not None:
                    folder.write_table("inferred_groups", self.inferred.frame())
                extra_callbacks = self.extra_callbacks
            with _recording_failure(folder, trainer):
                with opened_callbacks(callback, {"config": config, "output_dir": path}) as own:
                    trainer.run(folder, identity, [*own, *extra_callbacks])
                data = self.data if self.inferred is None else self.inferred.for_results()
                result = conclude(trainer, data, record, folder, path)
                if self.inferred is not None:
                    result.inferred_groups = self.inferred.frame()
                    result.remarks.append(self.inferred.remark(trainer.objective.needs_groups))
                if folder is not None:
                    write_run_page(folder.path, result, config)
            if folder is not None:
                folder.end("done", **_closing_facts(trainer, result))
        return result

    def start_from_init(self) -> None:
        """Load the weights of the parent run that ``init`` names, if it names one."""
        if self.settings.init is None:
            return
        parent, pipeline = Run.open(self.settings.init), Pipeline.of(self.model)
        # Other data would be split anew, and its val split would hold the parent's test examples.
        if pipeline.outputs and _has_other_examples(parent, self.data):
            raise InputError(
                f"Cannot calibrate: the data is not what {parent.path} was trained with. "
                f"{_FIND_THE_DATA}."
            )
        parent.load_weights(parent.choose("auto"), pipeline)
        self.learnt.load_state_dict(parent.learnt())

    def _shape_for_checkpoint(self, run: Run) -> None:
        """Load those stages that :meth:`prepare` needs, before the checkpoint is restored.

        A fine-tuned network and fitted text features get even their shapes from the saved weights.
        """
        pipeline = Pipeline.of(self.model)
        if self.settings.infer_groups and not run.config().get("infer_groups"):
            raise InputError("Cannot resume: the run began without infer_groups. Start a new run.")
        # A backbone's path may change when a run is resumed, but its weights may not.
        backbone, saved = backbone_in(pipeline.features), run.record().get("backbone")
        if backbone is not None and saved:
            backbone.set_extra_state(saved)
        elif backbone is not None or saved:
            began = f"with backbone={saved['name']}" if saved else "without a backbone"
            raise InputError(
                f"Cannot resume: the run began {began}. Keep that, or start a new run."
            )
        lacks_network = isinstance(pipeline.head, FineTuned) and pipeline.head.network is None
        if lacks_network and not pipeline.outputs and (checkpoint := run.checkpoint()):
            pipeline.head.load_state_dict(checkpoint.solver["model"])
        elif lacks_network or isinstance(pipeline.features, TextFeatures):
            self.start_from_init()
        if self.learnt and (checkpoint := run.checkpoint()):
            if "learnt" in checkpoint.solver:
                self.learnt.load_state_dict(checkpoint.solver["learnt"])
            else:  # the run began with them fixed
                self.learnt = Learnt()

    def _config(self, trainer: Trainer, resumed: Run | None) -> dict[str, Any]:
        """The content of ``config.yaml``."""
        loss, objective = trainer.runner.loss, trainer.objective
        modifiers = self.loss if isinstance(self.loss, Modifiers) else Modifiers()
        from_python = {
            "dataset": {"kind": FROM_PYTHON},
            "model": {"kind": FROM_PYTHON, "name": type(self.model).__name__},
            "objective": describe_risk(objective),
            "loss": describe_loss(loss, modifiers),
            "risks": [risk.name for risk in trainer.risks],
        }
        saved = resumed.config() if resumed and resumed.has_config() else {}
        for part, name in {"objective": objective.name, "loss": loss.name}.items():
            if saved.get(part) == {"kind": name} and not modifiers.given:
                from_python[part] = saved[part]  # up to format 3, Python's parts had only a name
        settings = trainer.settings
        if self.settings.select == "auto":  # it follows the objective of a run that inherits it
            settings = replace(settings, select="auto")
        return {**from_python, **(self.description or {}), **settings.plain()}

    def _dataset_record(
        self, trainer: Trainer, config: dict[str, Any], resumed: Run | None
    ) -> DatasetRecord:
        """The content of ``dataset.json``. It warns of examples that a parent run has seen."""
        data = self.data
        preprocessor = restore_preprocessor(data.task, data.preprocessing)
        record = dataset_record(preprocessor, data, config, resumed)
        reason = record.splits["test"].uncertified_reason if "test" in record.splits else None
        if parent_run(config) and reason not in (None, data.dependent.get("test")):
            log.warning("The test figures may be too good, because %s.", reason)
        if trainer.solver.facts().get("out_of_fold") and (seen := seen_by_backbone(data, config)):
            log.warning("The out-of-fold figures may be too good, because %s.", seen)
        record.splits[trainer.solver.fits_on].uncertified_reason = FITTED
        return record

    def _check_resumable(
        self, checkpoint: Checkpoint, run: Run, current: Identity, trainer: Trainer
    ) -> None:
        saved = checkpoint.identity
        reached = max(checkpoint.history.epoch, trainer.solver.epochs_begun(checkpoint.solver))
        check_unchanged(saved.settings, current.settings, reached, trainer.runner.has_batch_norm)
        if saved.data != current.data or not digest_matches(saved.labels, current.labels):
            raise changed_data_error("run")
        if saved.labels is None:
            check_data_against_files(self.data, run, "run")


def run_configured(
    config: RunConfig,
    path: Path,
    resume: bool,
    cache: DataCache | None = None,
    shared: SharedFolder | None = None,
) -> TrainResult:
    """Make a configuration's job and run it."""
    config.settings.torch_device(local_rank())  # refuses a missing GPU before the data is read
    job = Job.of(config, cache, Run(path) if resume else None)
    return replace(job, shared=shared).run(path, resume)


def _kept_specs(earlier: Run, inherited: Mapping[str, Any], resumes: bool) -> dict[str, Any]:
    """The specs of those ``inherited`` parts that the objects made from them would not give back.

    They are a user's targets, and on a resume all others too, such as ``loss=auto``.
    """
    saved = earlier.config()
    parts = {name: saved[name] for name in ("objective", "loss") if name in inherited}
    if inherited.get("risks") == saved["risks"]:
        parts["risks"] = saved["risks"]
    kept = {name: spec for name, spec in parts.items() if resumes or has_target(spec)}
    return kept | ({"import_paths": saved.get("import_paths", [])} if has_target(kept) else {})


def _with_decisions(data: Data, costs: list[list[float]] | None) -> Data:
    """A parent run's costs or cut-off came with its preprocessing. Only this run's own apply."""
    return replace(data, task=replace(data.task, costs=costs, cut_off=None))


def _require_val_to_select(data: Data, settings: Settings) -> None:
    """For a new run. A stored one that began by selecting on its test split may finish so."""
    if settings.select not in (None, "", "auto") and "val" not in data.splits:
        raise InputError(
            "select needs held-out examples other than the test split. Set "
            "dataset.val_fraction=0.2, or select=null to keep the last epoch."
        )


def _check_risk_names(evaluated: list[Risk], objective: Risk) -> None:
    """Refuse a risk named like another column of ``metrics.csv``.

    Also refuse an objective that has the name of a different risk.
    """
    if taken := {risk.name for risk in evaluated} & _OTHER_COLUMNS:
        raise InputError(f"A risk cannot be named {taken.pop()}. Give it another name=.")
    losses = torch.linspace(0, 1, 101, dtype=torch.float64) ** 2
    probe = risk_library.Sample(losses, groups=torch.arange(101) // 20)
    for risk in evaluated:
        if risk.name == objective.name and not torch.allclose(risk(probe), objective(probe)):
            raise InputError(f"The objective is not the risk {risk.name}. Give it another name=.")


def _claim(folder: Run, resume: bool, stack: ExitStack) -> Checkpoint | None:
    """Lock the folder until ``stack`` closes. Returns any checkpoint to continue from."""
    continues = resume and folder.exists()
    if not continues:
        check_unused(folder.path)
    stack.enter_context(folder.writing())
    if not continues:
        check_unused(folder.path)  # another process may have used it since the first check
        return None
    folder.record()  # refuses a damaged run.json
    return folder.checkpoint()


def _origin(settings: Settings, resumed: Run | None) -> Run | None:
    """The run whose weights a job goes on from, if any."""
    if resumed is not None and resumed.has_checkpoint():
        return resumed
    return None if settings.init is None else Run(settings.init)


def _opening_facts(trainer: Trainer) -> dict[str, Any]:
    """What ``run.json`` says from the start."""
    runner, epochs = trainer.runner, trainer.settings.epochs
    facts = {
        "objective": trainer.objective.name,
        "loss": runner.loss.name,
        "loss_bound": trainer.loss_bound,
        "select": trainer.settings.select,
        "epochs": trainer.solver.epochs if epochs == "auto" else epochs,
        "device": str(runner.device),
        "gpu": torch.cuda.get_device_name(runner.device) if runner.device.type == "cuda" else None,
        "threads": torch.get_num_threads(),
        "workers": trainer.world.size,
    }
    backbone = backbone_in(Pipeline.of(trainer.whole.model).features)
    return facts if backbone is None else facts | {"backbone": backbone.get_extra_state()}


def _closing_facts(trainer: Trainer, result: TrainResult) -> dict[str, Any]:
    """What ``run.json`` gains when the run is done."""
    history = trainer.history
    facts = {
        "timings": history.timings,
        "best_epoch": result.best_epoch,
        "guarantee": result.statement,
        **result.facts,
        "warnings": result.warnings,
        "last_epoch": history.epoch,
    }
    if history.stopped:
        facts["stopped"] = history.stopped
    if history.out_of_bounds is not None:  # the user's bound was wrong, so assess must not use it
        facts["loss_bound"] = trainer.runner.loss.bound
    return facts


@contextmanager
def _recording_failure(folder: Run | None, trainer: Trainer) -> Iterator[None]:
    """Record an error or an interruption in ``run.json``, and re-raise it."""
    try:
        yield
    except BaseException as error:
        if folder is not None and isinstance(error, Exception):
            is_explained = isinstance(error, InputError | RunFailed)
            message = str(error) if is_explained else f"{type(error).__name__}: {error}"
            folder.end("failed", message, timings=trainer.history.timings)
        elif folder is not None:
            folder.end("interrupted", timings=trainer.history.timings)
        raise


# Whether the data is what a run, or a sweep, began with


def data_digest(data: Data) -> str:
    """A hash of everything in ``data``, which a sweep saves for each job."""
    return _with_items(digest(data.fingerprint(), _groupings_digest(data)), data)


def _labels_digest(data: Data) -> str:
    """A hash of what ``data.fingerprint()`` leaves out, which a checkpoint saves beside that."""
    return _with_items(_groupings_digest(data), data)


def _groupings_digest(data: Data) -> str:
    return digest(
        *(
            "" if labels is None else "\n".join(map(str, labels.tolist()))
            for split in data.splits.values()
            for labels in (split.groups, split.clusters, split.times)
        )
    )


def _with_items(hashed: str, data: Data) -> str:
    """``hashed``, then ``+`` and a hash of all items of any torch ``Dataset``.

    The fingerprint covers only its first items.
    """
    return f"{hashed}+{items}" if (items := items_digest(data)) else hashed


def digest_matches(saved: str | None, current: str | None) -> bool:
    """Whether a saved hash matches. It may be missing, or may lack the part from the ``+`` on."""
    return saved in (None, current, str(current).partition("+")[0])


def check_data_against_files(data: Data, run: Run, what: str) -> None:
    """Compare ``data`` with a run's files, if the run or sweep (``what``) saved no hash of it."""
    if run.has_dataset() and _has_other_examples(run, data):
        raise changed_data_error(what)
    for name, saved in run.losses().items() if run.status() == "done" else ():
        if not np.array_equal(saved.examples.groups, data.splits[name].groups):  # type: ignore[arg-type]
            raise changed_data_error(what)


def _has_other_examples(run: Run, data: Data) -> bool:
    return fingerprint(run.dataset().splits) != data.fingerprint()


def changed_data_error(what: str) -> InputError:
    """``what`` is ``"run"`` or ``"sweep"``."""
    return InputError(
        f"Cannot continue: the data is not what the {what} began with. {_FIND_THE_DATA}, or start "
        f"a new {what}."
    )
