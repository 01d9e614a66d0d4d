"""The work of ``monitor``: a folder whose state each call takes one step further.

A call waits for any other, adds its new rows to the ledger, and replaces the state in one step. A
call that is killed before that step has counted nothing. A long file is taken in parts, so that
memory does not grow with it. The table and the page are made afresh from the state.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd
from filelock import FileLock

from riskrun import files
from riskrun.analysis.control.constraint import monotone_risk
from riskrun.analysis.monitor.inputs import moved_inputs
from riskrun.analysis.monitor.keys import CallKeys, WatchKeys
from riskrun.analysis.monitor.reading import Rows, RunReader, read_losses
from riskrun.analysis.monitor.state import COLUMNS, STATE, Intake, State
from riskrun.data.arrays import on_host
from riskrun.data.keys import ReadKeys
from riskrun.data.preprocessor import is_path
from riskrun.data.tables.parts import Part, parts_of
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.errors import InputError
from riskrun.options import Hardware, as_typed, check_keys
from riskrun.progress import log
from riskrun.reports.monitor import monitor_summary, write_monitor_page
from riskrun.reports.report import Section
from riskrun.runs.draft import updating
from riskrun.runs.folder import FolderTaken, check_unused
from riskrun.runs.moved import new_places, relative_paths, relocated
from riskrun.runs.run import Run

#: How a loss function of the user's is saved, by its name. It cannot be made again from that.
_OWN = "own "
_OF_THE_MODEL = ["model", "backbone", *Hardware.keys()]
_NEED_A_RUN = ["loss", "positive", "costs", "checkpoint", "target", *_OF_THE_MODEL]


def is_monitor(path: Path) -> bool:
    return (path / STATE).is_file()


class Monitor:
    """What :func:`riskrun.monitor` returns. Its state is in ``path``, or else is temporary."""

    def __init__(self, run: Path | None, path: Path | None, keys: Mapping[str, Any]) -> None:
        if path is None:
            self._temporary = TemporaryDirectory(prefix="riskrun-", ignore_cleanup_errors=True)
        self.path, self._folder, self._keys = path, path or Path(self._temporary.name), dict(keys)
        try:
            check_unused(self._folder)
        except FolderTaken:
            if not is_monitor(self._folder):
                raise
        self._state = State.load(self._folder)
        if run is None and (saved := self._state.record.run):
            known = {saved["path"]: saved["relative"]}
            run = Path(relocated({"init": saved["path"]}, self._folder, lambda: known)["init"])
        self.has_run = run is not None
        self._reader = None if run is None else RunReader(Run.open(run))
        self._run = None if run is None else _describe_run(run, self._folder)
        #: ``inputs.csv``: how the last table's inputs differ from training's. None without a table.
        self.inputs: pd.DataFrame | None = None
        #: What the command prints.
        self.summary: list[Section] = []

    @property
    def alarm(self) -> bool:
        """Whether the limit has been shown to be broken, in any group and at any call."""
        return self._state.alarm

    @property
    def table(self) -> pd.DataFrame:
        """``monitor.csv``: a row for each call and group."""
        return self._state.table()

    def __repr__(self) -> str:
        return f"Monitor(examples={self._state.ledger.size}, alarm={self.alarm})"

    def update(self, data: Any, **keys: Any) -> Self:
        """Take the next rows: a path, a frame or arrays. Without a run, they are losses.

        ``keys`` apply to this call. ``cluster`` and ``time`` may hold a value for each row.
        """
        named = {n: keys.get(n) for n in ("cluster", "time")}
        arrays = {n: on_host(x) for n, x in named.items() if not isinstance(x, str | None)}
        keys = {name: x for name, x in keys.items() if name not in arrays}
        file = files.full_path(data) if is_path(data) else None
        given = self._all_keys(keys, State.load(self._folder))
        # A table of images names them by paths from its own folder.
        has_images = self._reader is not None and self._reader.run.preprocessor.images is not None
        if file is not None and file.is_file() and not (arrays or has_images):
            try:
                parts = parts_of(file, ReadKeys.pick(given))
                if first := [*islice(parts, 1)]:
                    return self._take(self._read_parts(chain(first, parts), given), keys, file)
            except InputError as error:  # the whole file may be fine, or else shows the real fault
                log.debug("%s is read whole, and not in parts: %s", file, error)
        self.inputs = None
        rows = None if data is None else self._read(file or on_host(data), given, arrays)
        return self._take(iter([rows] if rows else []), keys, file, is_whole=True)

    def _take(
        self, parts: Iterator[Rows], keys: dict[str, Any], file: Path | None, is_whole: bool = False
    ) -> Self:
        first = [*islice(parts, 1)]  # most mistakes show before a folder is made
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            state = State.load(self._folder)  # another call may have come between
            given = self._all_keys(keys, state)
            state.record.run, call = self._run, CallKeys.pick(given)
            if not state.tracks:
                state.record.keys = _plain(given)
            source = None
            if first and file and file.is_file():  # another sheet or column of it has other rows
                reading = [first[0].outcome, *ReadKeys.pick(given).plain().values()]
                source = file, repr([str(file.resolve()), *reading])
            watch = WatchKeys.pick(given)
            intake = state.add(chain(first, parts), watch, source, call.all_new, is_whole)
            state.save()
            self._state, self.summary = state, monitor_summary(state, intake, self.inputs)
            if self.path is not None:
                self._write_results(intake, file, call.plots)
        return self

    def _all_keys(self, keys: Mapping[str, Any], state: State) -> dict[str, Any]:
        """A call's keys, over the object's and the folder's. A change of the test is refused."""
        if state.tracks and (state.record.run or {}).get("model") != (self._run or {}).get("model"):
            raise InputError(
                f"{self._folder} has been watching another model, or other losses. Start another "
                "monitor with a new output_dir."
            )
        saved, given = state.record.keys, {**self._keys, **keys}
        given = {name: value for name, value in given.items() if value is not None}
        usable = [*WatchKeys.keys(), *CallKeys.keys(), *ReadKeys.keys(), *_OF_THE_MODEL]
        unused = ["value"] if self.has_run else _NEED_A_RUN
        owner = f"a monitor of {'a run' if self.has_run else 'losses'}"
        check_keys(given, [name for name in usable if name not in unused], owner=owner)
        fixed = WatchKeys().plain() | saved
        for name, value in _plain(given).items() if state.tracks else ():
            if name in WatchKeys.keys() and value != fixed[name]:
                was = f"no {name}" if fixed[name] is None else f"{name}={as_typed(fixed[name])}"
                raise InputError(
                    f"This monitor began with {was}, and one test covers all its rows. Leave "
                    f"{name} out, or start another monitor with a new output_dir."
                )
        if str((merged := saved | given).get("loss")).startswith(_OWN):
            raise InputError(f"Give the monitor's {merged['loss']} again, as loss=.")
        if not self.has_run and "limit" not in merged:
            raise InputError("Give a run, or losses= and their limit=. See riskrun monitor --help.")
        return merged

    def _read_parts(self, parts: Iterator[Part], keys: dict[str, Any]) -> Iterator[Rows]:
        for part in parts:
            with part.in_messages():
                rows = self._read(part.path, keys | part.keys, {})
            if rows is not None:
                keys = rows.guessed | keys
                yield rows

    def _read(self, data: Any, keys: dict[str, Any], arrays: dict[str, Any]) -> Rows | None:
        """The labelled rows, or None if there are no labels. Also sets ``inputs``."""
        if (reader := self._reader) is None:
            return read_losses(data, keys, arrays)
        rows = None
        try:
            with new_places(backbone=keys.get("backbone")):
                rows = reader.read(data, keys, arrays)
            table = rows.table
        except InputError:
            if (table := reader.unlabelled(data, keys)) is None:
                raise
        if table is not None and isinstance(reader.run.preprocessor, TablePreprocessor):
            self.inputs = moved_inputs(reader.run, table)
        return rows

    def _write_results(self, intake: Intake | None, file: Path | None, plots: bool) -> None:
        for leftover in self._folder.glob(".*.partial"):
            leftover.unlink()
        with updating(self._folder) as draft:
            table = files.csv_text([COLUMNS, *self._state.record.table])
            files.write_text(draft / "monitor.csv", table)
            if self.inputs is not None:
                files.write_frame(draft / "inputs.csv", self.inputs)
            sources = [x for x in (self._run and self._run["path"], file) if x]
            write_monitor_page(draft, self._state, intake, self.inputs, sources, plots)


def _describe_run(run: Path, folder: Path) -> dict[str, str]:
    with (run / "model.pt").open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    path = os.fspath(run)
    relative = relative_paths({"init": path}, folder).get(path, path)
    return {"path": path, "relative": relative, "model": digest}


def _plain(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that later calls keep, checked and in types that JSON can hold."""
    plain: dict[str, Any] = {}
    for options in (WatchKeys, CallKeys, ReadKeys):
        plain |= {name: x for name, x in options.pick(keys).plain().items() if name in keys}
    if "risk" in plain:
        plain["risk"] = monotone_risk(plain["risk"]).name
    if not isinstance(loss := plain.get("loss", ""), str):
        name = getattr(loss, "name", None) or getattr(loss, "__name__", type(loss).__name__)
        plain["loss"] = name if getattr(loss, "task", "any") != "any" else _OWN + name
    return plain
