"""One training run's folder."""

import io
import json
import os
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from zipfile import ZipFile

import numpy as np
import torch
import yaml

from riskrun import __version__, files
from riskrun.data.preprocessing import restore_preprocessor
from riskrun.data.split import FITTED, SPLITS, SplitRecord, Task
from riskrun.errors import InputError, first_line
from riskrun.runs.folder import FORMAT_VERSION, Folder, check_version
from riskrun.runs.migration import current_config
from riskrun.runs.records import DatasetRecord, SavedSplit
from riskrun.training.trainer import Best, Checkpoint, History, Identity

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Status = Literal["running", "done", "failed", "interrupted"]
#: The last epoch's model, or the one that ``select`` chose.
Which = Literal["final", "best"]

_WEIGHTS = {"final": "model.pt", "best": "best.pt"}
_LOSSES = {"final": "losses.npz", "best": "best_losses.npz"}
_OUT_OF_FOLD = "out_of_fold.npz"
_PACKAGES = ("torch", "torchvision", "numpy", "hydra-core")
#: A ``SavedSplit``'s fields, as ``<split>_<field>`` beside the losses and in ``examples.npz``.
_OF_MODEL = ("ids", "predictions")
_OF_EXAMPLES = ("classes", "groups", "weights", "targets", "clusters", "times")
#: The fields of ``Identity``, ``History`` and ``Best`` in a checkpoint.
_IDENTITY = ("settings", "data", "labels")
_HISTORY: tuple[str, ...] = ("epoch", "logs", "first_objective", "out_of_bounds", "timings")
_HISTORY += ("least", "improved", "stopped")
_BEST = ("epoch", "value", "weights", "losses", "predictions")


def parse_metrics(text: str, by_epoch: bool = True) -> "pd.DataFrame":
    """The rows of ``metrics.csv``, without a last line that a crash cut short."""
    import pandas as pd

    from riskrun.data.reading.blocks import EXACTLY

    labels = {"epoch": int, "split": str} if by_epoch else {"split": str}
    types = defaultdict(lambda: float, labels)
    frame = pd.read_csv(io.StringIO(text[: text.rfind("\n") + 1]), dtype=types, **EXACTLY)
    if not {*labels, "objective"} <= set(frame):
        raise ValueError(f"it lacks the columns {', '.join(labels)} and objective")
    frame = frame.astype({name: types[name] for name in frame})  # a file of no rows has no types
    return frame.rename(columns=files.from_cell)


def last_epoch(record: dict[str, Any]) -> int:
    """Where a finished run ended. In format 1, that was always the epoch asked for."""
    return record.get("last_epoch", record["epochs"])


def load_tensors(path: Path) -> Any:
    with ZipFile(path) as archive:  # torch.load does not verify the checksums that it wrote
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
    return torch.load(path, map_location="cpu", weights_only=True)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def _load_dataset(path: Path) -> DatasetRecord:
    saved = json.loads(path.read_bytes())
    for record in saved["splits"].values():
        if "unearned" in record:
            record["uncertified_reason"] = record.pop("unearned")
    splits = {name: SplitRecord(**record) for name, record in saved["splits"].items()}
    for record in splits.values():  # format 1 gives no reasons
        if "train" in splits and record.identity == splits["train"].identity:
            record.uncertified_reason = record.uncertified_reason or FITTED
    preprocessor = restore_preprocessor(Task(**saved["task"]), saved["preprocessing"])
    return DatasetRecord(preprocessor, splits, saved.get("inherited_candidates", 0))


def _arrays_of(splits: dict[str, SavedSplit], fields: tuple[str, ...]) -> dict[str, np.ndarray]:
    return {
        f"{name}_{field}": values
        for name, split in splits.items()
        for field in fields
        if (values := getattr(split, field)) is not None
    }


class RunFolder(Folder):
    record_name = "run.json"
    required = {"status": str}  # noqa: RUF012

    def _read(self, name: str, load: Callable[[Path], T], advice: str = "") -> T:
        path = self.path / name
        if not path.exists():
            done = self.exists() and self.record()["status"] == "done"
            advice = "" if done else f" Finish the run with: riskrun resume '{self.path}'"
            raise InputError(f"{path} is missing.{advice}")
        try:
            return load(path)
        except Exception as error:  # a damaged file can raise anything
            raise InputError(f"{path} is damaged: {first_line(error)}.{advice}") from None

    def _save(self, name: str, value: Any) -> None:
        with files.atomic(self.path / name) as file:
            try:
                torch.save(value, file)
            except RuntimeError as error:  # torch hides a failed write behind its own error
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def begin(self, config: dict[str, Any], **facts: Any) -> None:
        """Mark the run as running, and note where and with what."""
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
        }
        # The record comes first: a folder that has one counts as a run, and can start afresh.
        files.write_json(self.path / self.record_name, {**record, **facts})
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        files.write_text(self.path / "config.yaml", text)

    def end(self, status: Status, error: str | None = None, **facts: Any) -> None:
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

    def has_config(self) -> bool:
        return (self.path / "config.yaml").is_file()

    def config(self) -> dict[str, Any]:
        saved = self._read("config.yaml", lambda path: dict(yaml.safe_load(path.read_bytes())))
        return current_config(saved)

    def write_dataset(self, record: DatasetRecord) -> None:
        saved = {
            "task": asdict(record.preprocessor.task),
            "preprocessing": record.preprocessor.saved,
            "splits": {name: asdict(split) for name, split in record.splits.items()},
            "inherited_candidates": record.inherited,
        }
        files.write_json(self.path / "dataset.json", saved)

    def has_dataset(self) -> bool:
        return (self.path / "dataset.json").is_file()

    def dataset(self) -> DatasetRecord:
        return self._read("dataset.json", _load_dataset)

    def write_log(self, name: str, text: str, append: bool) -> None:
        """Write to ``metrics.csv`` or ``theory.csv``."""
        (files.append_text if append else files.write_text)(self.path / f"{name}.csv", text)

    def has_metrics(self) -> bool:
        return (self.path / "metrics.csv").is_file()

    def metrics(self) -> "pd.DataFrame":
        """The rows so far. Those of a finished run are checked to be all of them."""
        record = self.record() if self.exists() else {}
        is_done = record.get("status") == "done"
        splits = len(self.dataset().splits) if is_done else 0

        def load(path: Path) -> "pd.DataFrame":
            frame = parse_metrics(path.read_text("utf-8"))
            if is_done and len(frame) != (rows := (1 + last_epoch(record)) * splits):
                raise ValueError(f"it has {len(frame):,} whole rows, and the run wrote {rows:,}")
            return frame

        advice = f" This writes it again: riskrun resume '{self.path}'"
        return self._read("metrics.csv", load, advice)

    def write_table(self, name: str, frame: "pd.DataFrame") -> None:
        files.write_frame(self.path / f"{name}.csv", frame)

    def baseline(self) -> "pd.DataFrame | None":
        """The constant prediction's rows, as in :meth:`metrics`. None if the run has none."""
        if not (self.path / "baseline.csv").is_file():
            return None
        return self._read(
            "baseline.csv", lambda path: parse_metrics(path.read_text("utf-8"), False)
        )

    def control_table(self) -> "pd.DataFrame":
        import pandas as pd

        return self._read("control.csv", pd.read_csv)

    def write_splits(self, which: Which, splits: dict[str, SavedSplit]) -> None:
        losses = {name: split.losses for name, split in splits.items()}
        files.write_arrays(self.path / _LOSSES[which], losses | _arrays_of(splits, _OF_MODEL))
        if which == "final":
            files.write_arrays(self.path / "examples.npz", _arrays_of(splits, _OF_EXAMPLES))

    def splits(self, which: Which = "final") -> dict[str, SavedSplit]:
        """A finished run's losses and examples."""
        arrays = self._read(_LOSSES[which], _load_arrays) | self._read("examples.npz", _load_arrays)
        return {
            name: SavedSplit(
                arrays[name],
                **{f: arrays.get(f"{name}_{f}") for f in _OF_MODEL + _OF_EXAMPLES},  # type: ignore[arg-type]
            )
            for name in SPLITS
            if name in arrays
        }

    def write_out_of_fold(self, predictions: np.ndarray) -> None:
        files.write_arrays(self.path / _OUT_OF_FOLD, {"train": predictions})

    def out_of_fold(self) -> np.ndarray | None:
        """A blend's logits or values for its training rows, from members that did not see them."""
        if not (self.path / _OUT_OF_FOLD).is_file():
            return None
        return self._read(_OUT_OF_FOLD, _load_arrays)["train"]

    def write_weights(self, which: Which, state: dict[str, Any]) -> None:
        self._save(_WEIGHTS[which], state)

    def weights(self, which: Which) -> dict[str, Any]:
        return self._read(_WEIGHTS[which], load_tensors)

    def choose(self, which: Which | Literal["auto"]) -> Which:
        """``auto`` is the selected model if the run has one."""
        selects = bool(self.config().get("select"))
        if which == "best" and not selects:
            raise InputError(f"{self.path} was trained without select=, so it has no best model.")
        return ("best" if selects else "final") if which == "auto" else which

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        identity, solver, history = checkpoint
        best = history.best and {field: getattr(history.best, field) for field in _BEST}
        state = {
            "format_version": FORMAT_VERSION,
            "identity": {field: getattr(identity, field) for field in _IDENTITY},
            "stepper": solver,
            "history": {field: getattr(history, field) for field in _HISTORY} | {"best": best},
        }
        self._save("checkpoint.pt", state)

    def has_checkpoint(self) -> bool:
        return (self.path / "checkpoint.pt").exists()

    def checkpoint(self) -> Checkpoint | None:
        """The saved state, or None if the run has not reached its first checkpoint."""
        if not self.has_checkpoint():
            return None

        def load(path: Path) -> tuple[int, dict[str, Any]]:
            state = load_tensors(path)
            return state["format_version"], state

        advice = " Nothing was changed. Restore it, or delete it to train again from epoch 0."
        found, state = self._read("checkpoint.pt", load, advice)
        check_version(found, self.path / "checkpoint.pt")
        best = state["history"]["best"]
        history = History(**state["history"] | {"best": best and Best(**best)})
        return Checkpoint(Identity(**state["identity"]), state["stepper"], history)

    @property
    def plots(self) -> Path:
        return self.path / "plots"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"
