"""A run: the folder that training writes, and the model and data that can be restored from it.

``Run.open(path)`` opens an existing run, and ``Run(path)`` names a folder that may not exist yet.
Files are read on demand, and pass through :mod:`riskrun.runs.migration`, so callers see only the
current format. ``docs/files.md`` lists the files.
"""

import copy
import io
import json
import os
import platform
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
import yaml
from torch import nn

from riskrun import __version__, files
from riskrun.data.catalog import restore_preprocessor
from riskrun.data.examples import SPLITS, Data, Examples, ModelLosses, SplitRecord
from riskrun.data.hashing import combine, hash_names
from riskrun.data.holdout import with_val_split
from riskrun.data.images.folder import ImageTable, find_image_tables
from riskrun.data.images.inputs import ImageInputs
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.source import Dependence
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.rows import EXACT_FLOATS
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.data.text_inputs import TextInputs
from riskrun.errors import InputError, first_line, last_line
from riskrun.files import AnyPath, read_tensors
from riskrun.models.pipeline import Pipeline
from riskrun.models.rule_stage import RuleStage
from riskrun.options import Hardware
from riskrun.progress import silenced
from riskrun.runs.folder import Folder, not_a_run
from riskrun.runs.migration import (
    FORMAT_VERSION,
    current_checkpoint,
    current_config,
    current_dataset,
)
from riskrun.runs.parts import (
    FROM_PYTHON,
    GIVEN,
    load_backbone,
    load_dataset,
    make_loss,
    make_model,
    options_of,
    stages_of,
    with_features,
)
from riskrun.runs.predictor import Predictor
from riskrun.runs.targets import add_import_paths
from riskrun.training.devices import local_rank
from riskrun.training.learnt import Learnt
from riskrun.training.losses import Loss, LossFunction
from riskrun.training.trainer import Best, Checkpoint, History, Identity

T = TypeVar("T")
Status = Literal["running", "done", "failed", "interrupted"]
#: The last epoch's model, or the one that ``select`` chose.
Which = Literal["final", "best"]
Learner = Literal["model", "rule"]

_SEEN = {"model": "fitted.npz", "rule": "rule_rows.npz"}
_WEIGHTS = {"final": "model.pt", "best": "best.pt"}
_LEARNT = {"final": "learnt.pt", "best": "best_learnt.pt"}
_LOSSES = {"final": "losses.npz", "best": "best_losses.npz"}
#: The packages whose versions ``run.json`` records.
_PACKAGES = ("torch", "torchvision", "numpy", "hydra-core")
#: The arrays ``<split>_<name>`` of ``examples.npz``. ``targets`` holds ``Examples.values``.
_EXAMPLE_ARRAYS = ("classes", "groups", "weights", "targets", "clusters", "times")


class DatasetRecord(NamedTuple):
    """The content of ``dataset.json``."""

    preprocessor: Preprocessor
    splits: dict[str, SplitRecord]
    #: How many models were evaluated on the test split in this run's parent runs.
    inherited: int = 0


@dataclass
class SeenExamples:
    """The content of ``fitted.npz``: the examples that a model was fitted or selected on."""

    #: A hash of each example. For an image file, it is a hash of the file's bytes.
    examples: np.ndarray
    #: A hash of each example's id.
    ids: np.ndarray
    #: A separate record for each text column that a network was fine-tuned on. If a later run uses
    #: that network as its backbone, those texts count as seen, even in rows that otherwise differ.
    texts: list["SeenExamples"] = field(default_factory=list)

    @classmethod
    def of(cls, examples: Examples, with_texts: bool = False) -> "SeenExamples":
        inputs, ids = examples.inputs, hash_names(examples.ids)
        of_files = inputs.file_hashes if isinstance(inputs, ImageInputs) else None
        columns = inputs.texts.T if with_texts and isinstance(inputs, TextInputs) else ()
        texts = [cls(hash_names(column), ids) for column in columns]
        return cls(examples.hashes() if of_files is None else of_files, ids, texts)

    @classmethod
    def in_data(cls, data: Data, with_texts: bool = False) -> "SeenExamples":
        """The examples of every split but ``test``."""
        splits = [split for name, split in data.splits.items() if name != "test"]
        return cls.joined([cls.of(split, with_texts) for split in splits])

    @classmethod
    def joined(cls, parts: list["SeenExamples"]) -> "SeenExamples":
        """Their union. An example that repeats with the same id is kept once."""
        examples = np.concatenate([part.examples for part in parts])
        ids = np.concatenate([part.ids for part in parts])
        first = np.unique(combine(examples, ids), return_index=True)[1]
        columns = zip_longest(*(part.texts for part in parts))
        texts = [cls.joined([*filter(None, column)]) for column in columns]
        return cls(examples[first], ids[first], texts)


class Run(Folder):
    """One training run's folder."""

    record_name = "run.json"
    required = {"status": str}  # noqa: RUF012

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        #: The dataset that was loaded last, by its description. See :func:`share_data`.
        self._loaded: dict[str, Data] = {}
        self._checked_splits: set[str] = set()
        self._tables: dict[str, Table] = {}

    @classmethod
    def open(cls, path: AnyPath) -> "Run":
        """The run at ``path``. Raises ``InputError`` if there is none, or if it cannot be read."""
        from riskrun.runs.sweep import SweepFolder  # a sweep opens its runs

        run = cls(files.full_path(path))
        if (sweep := SweepFolder(run.path)).exists():
            example = sweep.runs()[0].path
            raise InputError(f"{run.path} is a sweep. Choose one run, such as '{example}'.")
        if not run.exists():
            raise not_a_run(run.path)
        run.record()
        return run

    def _read(self, name: str, load: Callable[[Path], T], advice: str = "") -> T:
        """``load`` a file of the folder. ``advice`` says what to do if it is damaged."""
        path = self.path / name
        if not path.exists():
            done = self.exists() and self.record()["status"] == "done"
            advice = "" if done else f" Finish the run with: riskrun resume '{self.path}'"
            raise InputError(f"{path} is missing.{advice}")
        try:
            return load(path)
        except Exception as error:  # a damaged file can raise anything
            raise InputError(f"{path} is damaged: {first_line(error)}.{advice}") from None

    # Status and configuration

    def begin(self, config: dict[str, Any], **facts: Any) -> None:
        """Mark the run as running, and save its configuration. ``facts`` go into ``run.json``."""
        earlier = self.record() if self.exists() else {}
        record = {
            "format_version": FORMAT_VERSION,
            "status": "running",
            "error": None,
            "versions": {
                "riskrun": __version__,
                "python": platform.python_version(),
                **{package: version(package) for package in _PACKAGES},
            },
            "started": earlier.get("started") or time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "ended": None,
            "pid": os.getpid(),
            "timings": earlier.get("timings", {}),
            **self.paths_entry([config]),
        }
        # The record comes first: a folder that has one counts as a run, and can start afresh.
        files.write_json(self.path / self.record_name, {**record, **facts})
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        files.write_text(self.path / "config.yaml", text)

    def end(self, status: Status, error: str | None = None, **facts: Any) -> None:
        """Record how the run ended."""
        ended = {"status": status, "error": error, "ended": time.strftime("%Y-%m-%dT%H:%M:%S%z")}
        # On a full disk the error that stopped the run matters more than this one.
        with suppress(*([] if status == "done" else [OSError])):
            files.write_json(self.path / self.record_name, {**self.record(), **ended, **facts})

    def status(self) -> str:
        """The recorded status, or ``pending`` before the start. A killed run is interrupted."""
        if not self.exists():
            return "pending"
        status = self.record()["status"]
        return "interrupted" if status == "running" and not self.has_writer() else status

    def require_done(self) -> None:
        if (status := self.status()) != "done":
            raise InputError(
                f"{self.path} is {status}. Finish it with: riskrun resume '{self.path}'"
            )

    def warnings(self) -> list[str]:
        """The doubts about the model that training ended with. Every later command repeats them."""
        return self.record().get("warnings") or []

    def has_config(self) -> bool:
        return (self.path / "config.yaml").is_file()

    def config(self) -> dict[str, Any]:
        saved = self._read("config.yaml", lambda path: _parse_config(path.read_bytes()))
        return self.located(current_config(copy.deepcopy(saved)))

    def selects_by(self) -> str | None:
        """The figure by which the run keeps its best epoch. None if it keeps only its last."""
        select = self.config().get("select")
        return self.record().get("select") if select == "auto" else select

    def choose(self, which: Which | Literal["auto"]) -> Which:
        """Resolve the key ``checkpoint``: ``auto`` is the selected model if the run has one."""
        selects = bool(self.selects_by())
        if which == "best" and not selects:
            raise InputError(f"{self.path} selected no epoch on val, so it has no best model.")
        return ("best" if selects else "final") if which == "auto" else which

    # What the run records of its dataset

    def has_dataset(self) -> bool:
        return (self.path / "dataset.json").is_file()

    def write_dataset(self, record: DatasetRecord) -> None:
        saved = {
            "task": asdict(record.preprocessor.task),
            "preprocessing": record.preprocessor.saved,
            "splits": {name: asdict(split) for name, split in record.splits.items()},
            "inherited_candidates": record.inherited,
        }
        files.write_json(self.path / "dataset.json", saved)

    def dataset(self) -> DatasetRecord:
        def load(path: Path) -> DatasetRecord:
            saved = current_dataset(json.loads(path.read_bytes()))
            splits = {name: SplitRecord(**record) for name, record in saved["splits"].items()}
            preprocessor = restore_preprocessor(Task(**saved["task"]), saved["preprocessing"])
            return DatasetRecord(preprocessor, splits, saved["inherited_candidates"])

        return self._read("dataset.json", load)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.dataset().preprocessor

    @property
    def task(self) -> Task:
        return self.preprocessor.task

    def write_seen(self, seen: SeenExamples, by: Learner = "model") -> None:
        texts = {f"texts_{k}": np.stack([x.examples, x.ids]) for k, x in enumerate(seen.texts)}
        arrays = {"examples": seen.examples, "ids": seen.ids, **texts}
        files.write_arrays(self.path / _SEEN[by], arrays)

    def seen(self, by: Learner = "model") -> SeenExamples | None:
        """The examples that the model, or the rule, was fitted or selected on, if recorded."""
        try:
            with np.load(self.path / _SEEN[by]) as saved:
                columns = range(sum(name.startswith("texts_") for name in saved))
                texts = [SeenExamples(*saved[f"texts_{k}"]) for k in columns]
                return SeenExamples(saved["examples"], saved["ids"], texts)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None

    # Results

    @property
    def plots(self) -> Path:
        return self.path / "plots"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def write_log(self, name: str, text: str, append: bool) -> None:
        """Write to ``metrics.csv`` or ``theory.csv``."""
        (files.append_text if append else files.write_text)(self.path / f"{name}.csv", text)

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        files.write_frame(self.path / f"{name}.csv", frame)

    def inferred_groups(self) -> pd.DataFrame:
        """Each example's ``split``, and whether ``infer_groups`` found it ``atypical``."""
        columns = {"split": str, "atypical": bool}
        load = partial(pd.read_csv, usecols=list(columns), dtype=columns)
        return self._read("inferred_groups.csv", load)

    def has_metrics(self) -> bool:
        return (self.path / "metrics.csv").is_file()

    def metrics(self) -> pd.DataFrame:
        """The rows of ``metrics.csv`` so far. A finished run must have all of them."""
        record = self.record() if self.exists() else {}
        is_done = record.get("status") == "done"
        splits = len(self.dataset().splits) if is_done else 0

        def load(path: Path) -> pd.DataFrame:
            frame = parse_metrics(path.read_text("utf-8"))
            if is_done and len(frame) != (rows := (1 + record["last_epoch"]) * splits):
                raise ValueError(f"it has {len(frame):,} whole rows, and the run wrote {rows:,}")
            return frame

        advice = f" This writes it again: riskrun resume '{self.path}'"
        return self._read("metrics.csv", load, advice)

    def metrics_of(self, which: Which) -> pd.DataFrame:
        """One model's rows of :meth:`metrics`, one for each split."""
        metrics = self.metrics()
        epoch = self.record()["best_epoch"] if which == "best" else metrics["epoch"].max()
        return metrics[metrics["epoch"] == epoch]

    def baseline(self) -> pd.DataFrame | None:
        """The constant prediction's rows, as in :meth:`metrics`. None if the run has none."""
        if not (self.path / "baseline.csv").is_file():
            return None
        return self._read(
            "baseline.csv", lambda path: parse_metrics(path.read_text("utf-8"), by_epoch=False)
        )

    def control_table(self) -> pd.DataFrame:
        return self._read("control.csv", pd.read_csv)

    def write_losses(self, which: Which, splits: Mapping[str, ModelLosses]) -> None:
        """Save one model's losses on each split. For the final model, also save the examples."""
        of_model = {name: split.losses for name, split in splits.items()}
        of_examples: dict[str, np.ndarray] = {}
        for name, split in splits.items():
            examples = split.examples
            of_model |= _prefixed(name, ids=examples.ids, predictions=split.predictions)
            arrays = vars(examples) | {"targets": examples.values}
            of_examples |= _prefixed(name, **{key: arrays[key] for key in _EXAMPLE_ARRAYS})
        files.write_arrays(self.path / _LOSSES[which], of_model)
        if which == "final":
            files.write_arrays(self.path / "examples.npz", of_examples)

    def losses(self, which: Which = "final") -> dict[str, ModelLosses]:
        """One model's saved losses on each split. Their examples have no inputs."""
        arrays = self._read(_LOSSES[which], _load_arrays) | self._read("examples.npz", _load_arrays)
        records, found = self.dataset().splits, {}
        for name in (name for name in SPLITS if name in arrays):
            known: dict[str, Any] = {key: arrays.get(f"{name}_{key}") for key in _EXAMPLE_ARRAYS}
            if (values := known.pop("targets")) is not None:
                known["targets"] = torch.from_numpy(values)
            examples = Examples(arrays[f"{name}_ids"], identity=records[name].identity, **known)
            found[name] = ModelLosses(
                arrays[name],
                examples,
                predictions=arrays.get(f"{name}_predictions"),
                uncertified_reason=uncertified_reason(records[name], examples),
            )
        if which == "best":  # a stored run without a val split may have selected on test
            chooser = found.get("val") or found.get("test") or found["train"]
            chooser.examples.chosen_among = 1 + self.record().get("last_epoch", 0)
        return found

    def write_out_of_fold(self, predictions: np.ndarray) -> None:
        files.write_arrays(self.path / "out_of_fold.npz", {"train": predictions})

    def out_of_fold(self) -> np.ndarray | None:
        """A blend's logits or values for its training rows, from members that did not see them."""
        if (self.path / "out_of_fold.npz").is_file():
            return self._read("out_of_fold.npz", _load_arrays)["train"]
        if self.record().get("out_of_fold") and self.task.classes is None:
            return self.losses()["train"].predictions  # a regression keeps them in losses.npz
        return None

    # Checkpoints

    def has_checkpoint(self) -> bool:
        return (self.path / "checkpoint.pt").exists()

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        identity, solver, history = checkpoint
        state = {
            "format_version": FORMAT_VERSION,
            "identity": identity._asdict(),
            "stepper": solver,
            "history": vars(history) | {"best": history.best and vars(history.best)},
        }
        files.write_tensors(self.path / "checkpoint.pt", state)

    def checkpoint(self) -> Checkpoint | None:
        """The state to resume from, or None if the run has not reached its first checkpoint."""
        if not self.has_checkpoint():
            return None

        def load(path: Path) -> dict[str, Any]:
            if "format_version" not in (state := read_tensors(path)):
                raise ValueError("it is not a checkpoint of riskrun's")
            return state

        advice = " Nothing was changed. Restore it, or delete it to train again from epoch 0."
        state = self._read("checkpoint.pt", load, advice)
        state = current_checkpoint(state, self.path / "checkpoint.pt")
        best = state["history"]["best"]
        history = History(**state["history"] | {"best": best and Best(**best)})
        return Checkpoint(Identity(**state["identity"]), state["stepper"], history)

    # The trained model

    def write_weights(
        self, which: Which, state: dict[str, Any], learnt: Mapping[str, Any] | None = None
    ) -> None:
        """``learnt`` has any parameters of the loss and of the objective."""
        files.write_tensors(self.path / _WEIGHTS[which], state)
        if learnt:
            files.write_tensors(self.path / _LEARNT[which], learnt)

    def learnt(self, which: Which | Literal["auto"] = "auto") -> dict[str, Any]:
        """The trained parameters of the loss and of the objective, if they have any."""
        name = _LEARNT[self.choose(which)]
        return self._read(name, read_tensors) if (self.path / name).exists() else {}

    def weights(self, which: Which) -> dict[str, Any]:
        """One model's ``state_dict``."""
        return self._read(_WEIGHTS[which], read_tensors)

    def load_weights(self, which: Which, pipeline: Pipeline) -> None:
        """Load the trained weights into those stages of ``pipeline`` that this run has too."""
        state, stages = self.weights(which), stages_of(self.config()["model"])
        try:
            pipeline.take_over(state, [stage.name for stage in stages])
        except RuntimeError as error:
            cause = last_line(error)
            raise InputError(f"The weights in {self.path} do not fit the model: {cause}") from None

    def model(self, which: Which, head: nn.Module | None = None) -> nn.Module:
        """The trained model. ``head`` receives the weights if the model was a Python object."""
        config, task = self.config(), self.task
        has_features = head is not None and Pipeline.of(head).features is not None
        backbone = None if has_features else load_backbone(config.get("backbone"), task, self)
        if head is None:
            add_import_paths([*config.get("import_paths", []), str(Path.cwd())])
            model = make_model(config["model"], task, 0, saved=True, backbone=backbone)
        else:
            model = with_features(head, task, backbone)
            for stage in stages_of(config["model"])[len(Pipeline.of(model).outputs) :]:
                model = Pipeline.of(model).then(stage(task))
        self.load_weights(which, Pipeline.of(model))
        return model.eval()

    def hardware(self, keys: Mapping[str, Any]) -> Hardware:
        """The hardware keys among ``keys``.

        ``chunk_size`` defaults to the run's. If the run has a rule, ``precision`` defaults to the
        one at which the rule was certified.
        """
        own = {"chunk_size": self.config()["chunk_size"]}
        if precision := self.record().get("rule_precision"):
            own["precision"] = precision
        return Hardware.pick({**own, **keys})

    def predictor(self, which: Which, hardware: Hardware, head: nn.Module | None) -> Predictor:
        """The trained model with its preprocessing. ``head`` is as for :meth:`model`."""
        module = self.model(which, head)
        if head is None:  # the caller holds no reference, so the module can stay on the device
            module.to(hardware.torch_device(local_rank()))
        return Predictor(module, self.preprocessor, hardware)

    def has_model(self) -> bool:
        """False for a rule that was certified on another library's predictions."""
        return self.config()["dataset"].get("kind") != GIVEN

    def has_rule(self) -> bool:
        return RuleStage in stages_of(self.config()["model"])

    def rule(self) -> RuleStage:
        """The rule that ``control`` added, without the model."""
        stage = RuleStage(self.task)
        stage.set_extra_state(self.weights("final")[f"{stage.name}._extra_state"])
        return stage

    def loss(self, which: Which | Literal["auto"] = "auto") -> str | Loss | LossFunction:
        """The loss that the run was trained on: a built-in's name, or the user's own, remade.

        Any parameters of its own are as they were trained with the model ``which``.
        """
        config = self.config()
        add_import_paths(config.get("import_paths", []))
        if "_target_" not in config["loss"] and config["loss"]["kind"] != FROM_PYTHON:
            return self.record()["loss"]
        loss: Any = make_loss(config["loss"])
        Learnt(loss).restore(self.learnt(which))
        return loss

    # The run's data, read again from its source

    @cached_property
    def dataset_keys(self) -> dict[str, Any]:
        """The ``dataset.*`` keys, with any that were inferred. Empty for a user's ``_target_``."""
        spec = self.config()["dataset"]
        inferred = self.preprocessor.saved.get("inferred", {}) if self.has_dataset() else {}
        return {} if "_target_" in spec else spec | inferred

    def data(self, splits: Iterable[str] | None = None) -> Data:
        """The dataset, preprocessed as in training.

        Raises ``InputError`` if it is gone, or if one of ``splits`` (by default, any) has changed.
        """
        data, records = self._load_data(), self.dataset().splits
        for name in {*({*records, *data.splits} if splits is None else splits)}:
            if name in self._checked_splits:
                continue
            found, saved = data.splits.get(name), records.get(name)
            digests = found and (found.digest(), found.inputs.digest())
            if saved is None or digests != (saved.identity, saved.inputs):
                raise InputError(f"The data of {self.path} has changed since it was trained.")
            self._checked_splits.add(name)
        return data

    def _load_data(self) -> Data:
        config = self.config()
        if (spec := config["dataset"]).get("kind") == FROM_PYTHON:
            raise InputError(
                f"{self.path} was trained on Python objects, so only Python can give it "
                "examples: pass data=(inputs, targets), and model= if that was an object too."
            )
        has_val = "val" in self.dataset().splits
        if (key := repr([spec, self.preprocessor, has_val])) not in self._loaded:
            add_import_paths(config.get("import_paths", []))
            self._loaded.clear()
            self._checked_splits.clear()
            with silenced():  # training has already said how the data was read
                data = load_dataset(spec, self.preprocessor)
                self._loaded[key] = with_val_split(data, spec["seed"]) if has_val else data
        return self._loaded[key]

    def examples(self, split: str, with_table: bool = False) -> Examples:
        """One split of :meth:`data`. ``with_table`` also reads the table that lists it, if any."""
        examples = self.data([split]).splits[split]
        if with_table and self.dataset_keys.get("kind") == "table":
            return replace(examples, tables=[(self.table(split), examples.ids - 1)])
        for listed in self._image_tables if with_table else ():
            if (rows := listed.rows_of(examples.ids)) is not None:
                return replace(examples, tables=[(listed.table, rows)])
        return examples

    def table(self, split: str) -> Table:
        """The whole table that a split's rows come from, for a run with ``dataset=table``."""
        keys, fitted = self._source(), self.preprocessor
        assert isinstance(fitted, TablePreprocessor)
        reader, tables, saved = fitted.reader, self._tables, fitted.saved
        split = "test" if split == "test" and keys.test_path else "train"
        with silenced():
            if "train" not in tables:
                tables["train"] = reader.read_like(keys.path, (), keys, saved)
            if split not in tables:
                tables[split] = reader.read_test_file(keys.test_path, tables["train"], keys, saved)
        return tables[split]

    def metadata(self, split: str, ids: np.ndarray) -> Metadata:
        """The table rows behind a split's examples. Empty if the table is gone or has changed."""

        @cache
        def load() -> list[TableRows]:
            with suppress(InputError):
                if self.dataset_keys.get("kind") == "table":
                    return (self.examples(split).metadata or Metadata()).parts()
                for listed in self._image_tables:  # this avoids decoding the images
                    if (rows := listed.rows_of(ids)) is not None:
                        return listed.metadata(self._source(), rows).parts()
            return []

        return Metadata(load)

    def _source(self) -> Any:
        return options_of("dataset", self.dataset_keys)

    @cached_property
    def _image_tables(self) -> list[ImageTable]:
        """The tables that list the run's images, if it has any."""
        if self.dataset_keys.get("kind") != "image_folder":
            return []
        keys = self._source()
        with silenced():
            return find_image_tables(keys.root, keys) if keys.names_columns else []


def share_data(runs: Iterable[Run]) -> None:
    """Give these runs one shared cache, which keeps only the dataset that was loaded last."""
    loaded: dict[str, Data] = {}
    for run in runs:
        run._loaded = loaded


def uncertified_reason(record: SplitRecord, examples: Examples) -> str | None:
    """Why a split gets no interval of any kind, or None if it gets one.

    Having clusters or times is not such a reason, since the bootstrap still works with them.
    """
    dependent = examples.dependent and Dependence(examples.times, examples.clusters).reason
    return None if record.uncertified_reason == dependent else record.uncertified_reason


def parse_metrics(text: str, by_epoch: bool = True) -> pd.DataFrame:
    """The rows of ``metrics.csv``, without a last line that a crash cut short."""
    labels = {"epoch": int, "split": str} if by_epoch else {"split": str}
    types = defaultdict(lambda: float, labels)
    frame = pd.read_csv(io.StringIO(text[: text.rfind("\n") + 1]), dtype=types, **EXACT_FLOATS)
    if not {*labels, "objective"} <= set(frame):
        raise ValueError(f"it lacks the columns {', '.join(labels)} and objective")
    frame = frame.astype({name: types[name] for name in frame})  # a file of no rows has no types
    return frame.rename(columns=files.from_cell)


@lru_cache(maxsize=256)
def _parse_config(text: bytes) -> dict[str, Any]:
    """Parsing YAML is slow, and a command asks for a run's configuration many times."""
    return dict(yaml.safe_load(text))


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def _prefixed(split: str, **arrays: np.ndarray | None) -> dict[str, np.ndarray]:
    return {f"{split}_{name}": array for name, array in arrays.items() if array is not None}
