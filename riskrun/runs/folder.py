"""Folders of results: choosing an unused one, and locking it against other processes.

Results are never overwritten. :class:`Folder` is the base of a run's and a sweep's folder.
"""

import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from riskrun.errors import InputError, explained
from riskrun.files import retry_while_in_use
from riskrun.runs.migration import current_record
from riskrun.runs.moved import relative_paths, relocated

#: How the names of drafts start. See :mod:`riskrun.runs.draft`.
DRAFT = ".riskrun-draft"


class FolderTaken(InputError):
    """A folder that holds results, or that another process is writing."""


def safe_name(text: str) -> str:
    """``text`` as a file name that any system accepts."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f\s]+', "_", text).strip("._")
    return name.encode()[:120].decode(errors="ignore") or "run"


def output_names(label: str) -> Iterator[Path]:
    """Endless names for a new folder under ``outputs/``."""
    stem = Path("outputs").absolute() / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{safe_name(label)}"
    if os.path.lexists(stem.parent) and not stem.parent.is_dir():
        raise InputError(f"{stem.parent} is not a folder. Set output_dir.")
    for attempt in itertools.count(1):
        if not (path := stem if attempt == 1 else Path(f"{stem}_{attempt}")).exists():
            yield path


def _holds_results(path: Path) -> bool:
    """Whether a folder holds results.

    Hidden files do not count, nor does the ``run.json`` of a run that was killed as it began.
    """
    shown = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
    if shown == ["run.json"]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((path / "run.json").read_bytes())
            return not ("riskrun" in record["versions"] and record["status"] == "running")
    return bool(shown)


def locked(file: Path, folder: Path, timeout: float) -> AbstractContextManager[Any]:
    """Take the lock ``file``, until a ``with`` block on the result ends."""
    try:
        return FileLock(file).acquire(timeout)
    except Timeout:
        message = f"Another process is writing to {folder}. Wait for it, or stop it."
        raise FolderTaken(message) from None


def check_unused(path: Path) -> None:
    """Refuse a folder that holds results, or that cannot be written."""
    if path.is_dir() and _holds_results(path):
        resumable = (path / "run.json").exists() or (path / "sweep.json").exists()
        advice = f" If it was interrupted, continue with: riskrun resume '{path}'" * resumable
        raise FolderTaken(
            f"output_dir={path} is not empty, and results are never overwritten. Choose another "
            f"folder.{advice}"
        )
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"output_dir={path} cannot be made: {nearest} is not a writable folder.")


class Folder:
    """A folder that is described by the JSON file ``record_name``."""

    record_name: ClassVar[str]
    #: The entries that the record must have, with their types.
    required: ClassVar[dict[str, type]]

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def exists(self) -> bool:
        return (self.path / self.record_name).is_file()

    def record(self) -> dict[str, Any]:
        """The content of the folder's JSON file, in the current format."""
        path = self.path / self.record_name
        faults = (OSError, ValueError, KeyError, TypeError, AttributeError)
        with explained(faults, f"{path} is damaged or not riskrun's"):
            record = current_record(json.loads(retry_while_in_use(path.read_bytes)), path)
            for key, kind in self.required.items():
                if not isinstance(record[key], kind):
                    raise TypeError(f"{key} is not a {kind.__name__}")
        return record

    def paths_entry(self, configs: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """The record's entry by which :meth:`located` finds these configurations' files again."""
        folder, paths = self.path.parent if self.path.name == DRAFT else self.path, self._paths()
        for config in configs:
            paths |= relative_paths(config, folder)
        return {"relative_paths": paths}

    def located(self, config: dict[str, Any]) -> dict[str, Any]:
        """A configuration that this folder has saved, with its paths as they are now."""
        return relocated(config, self.path, self._paths)

    def _paths(self) -> dict[str, str]:
        return self.record().get("relative_paths", {}) if self.exists() else {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the folder for writing. The system frees the lock when a process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", self.path, timeout=0.2):
            for leftover in [*self.path.glob(".*.partial"), *self.path.glob("plots/.*.partial")]:
                leftover.unlink(missing_ok=True)
            yield

    def has_writer(self) -> bool:
        """Whether a process holds the lock of :meth:`writing`."""
        try:
            with FileLock(self.path / ".lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only folder
            return False


def not_a_run(path: Path) -> InputError:
    """The error for a path that should have been a run's or a sweep's folder."""
    if not path.exists():
        return InputError(f"{path} does not exist. Give the folder of a run or a sweep.")
    return InputError(f"{path} is not a run or a sweep: it has no run.json or sweep.json.")
