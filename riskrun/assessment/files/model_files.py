"""The files that a key names, a model's name for each, and what was decided about them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from riskrun.assessment.files import array_files
from riskrun.assessment.loss_table import check_model_count
from riskrun.data.reading.reader import SUFFIXES, Table, read_table
from riskrun.errors import InputError, MissingData, listing
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.data import ReadKeys
from riskrun.progress import log

_ENDING = re.compile(f"({'|'.join(map(re.escape, SUFFIXES + array_files.SUFFIXES))}){{1,2}}$", re.I)
#: lm-evaluation-harness writes ``<model>/samples_<task>_<date>.jsonl``.
_TASK_LOG = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")


def _latest(logs: list[Path]) -> list[Path]:
    """Without a task's earlier logs, unless every run in its folder had all the tasks."""
    runs: dict[Path, dict[str | None, list[Path]]] = {}
    for path in logs:
        runs.setdefault(path.parent, {}).setdefault(task_of(path), []).append(path)
    earlier = [
        path
        for tasks in runs.values()
        if len({tuple(p.name.rpartition("_")[2] for p in own) for own in tasks.values()}) > 1
        for own in tasks.values()
        for path in own[:-1]
    ]
    if earlier:
        log.warning("Not read, as their tasks were run again later: %s.", listing(earlier, 3))
    return [path for path in logs if path not in earlier]


def _in_folder(folder: Path, key: str) -> list[Path]:
    if logs := sorted(p for p in folder.rglob("samples_*.jsonl") if _TASK_LOG.fullmatch(p.name)):
        return _latest(logs)
    entries = [p for p in sorted(folder.iterdir()) if not p.name.startswith((".", "~$"))]
    found = [path for path in entries if path.is_file() and _ENDING.search(path.name)]
    if not found:  # a folder for each model, as riskrun predict leaves them
        entries = sorted(folder.glob(f"[!.]*/{key}.*"))
        found = [path for path in entries if _ENDING.search(path.name)]
    if not found:
        raise MissingData(
            f"{key}={folder} holds no table. Give a folder with a file for each model."
        )
    if others := [path.name for path in entries if path not in found]:
        log.warning("%s: not read, as they are no tables: %s.", folder, listing(others, 5))
    return found


def find_files(given: Path | Sequence[Path], key: str, without: Path | None = None) -> list[Path]:
    """The files, with each folder's in its place. A folder's file ``without`` is no model."""
    found: list[Path] = []
    for path in [given] if isinstance(given, Path) else given:
        found += [p for p in _in_folder(path, key) if p != without] if path.is_dir() else [path]
    if not found:
        raise InputError(f"{key} names no file.")
    return list(dict.fromkeys(found))


def task_of(path: Path | str) -> str | None:
    """The task that a language-model evaluation's log is named after."""
    match = _TASK_LOG.fullmatch(Path(path).name)
    return match and match["task"]


def model_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name without its ending, or its folder's if that is what tells them apart.

    Logs of several tasks in one folder are one model's, unless a task was run twice there.
    """
    runs = Counter((path.parent, task_of(path)) for path in paths)
    rerun = {folder for (folder, task), count in runs.items() if task and count > 1}

    def place(path: Path) -> Path:
        if match := _TASK_LOG.fullmatch(path.name):
            folder = path.absolute().parent
            return (
                folder.with_name(f"{folder.name} {match['date']}")
                if path.parent in rerun
                else folder
            )
        twins = runs[path.parent, None] > 1 and stems[path.parent, _ENDING.sub("", path.name)] > 1
        return path if twins else path.with_name(_ENDING.sub("", path.name) or path.name)

    stems = Counter((path.parent, _ENDING.sub("", path.name)) for path in paths)
    places = [place(path) for path in paths]
    distinct = set(places)
    check_model_count(len(distinct))
    if len(distinct) > 1 and len({p.name for p in distinct}) == 1:
        places = [p.parent for p in places]
    if len({p.name for p in places}) == len(distinct):
        return [p.name for p in places]
    common = os.path.commonpath([p.parent for p in places])
    return [p.relative_to(common).as_posix() for p in places]


def read_file(path: Path, keys: ReadKeys) -> Table:
    if path.suffix.lower() in array_files.SUFFIXES:
        return array_files.read_arrays(path, outputs=isinstance(keys, PredictionKeys))
    return read_table(path, keys)


def read_files(paths: Sequence[Path], keys: ReadKeys) -> Iterator[Table]:
    """The tables in turn. What the reader says of files that are alike is said once."""
    said: dict[str, str] = {}

    def hold_back(record: logging.LogRecord) -> bool:
        start, text = f"{path}: ", record.getMessage()
        if held := record.levelno == logging.INFO and text.startswith(start):
            said[str(path)] = f"{said.get(str(path), '')} {text.removeprefix(start)}".lstrip()
        return not held

    for path in paths:
        log.addFilter(hold_back)
        try:
            table = read_file(path, keys)
        finally:
            log.removeFilter(hold_back)
        if path == paths[-1]:
            announce(said)
        yield table


def announce(decisions: Mapping[str, str], level: str = "info") -> None:
    """Say what was decided about each file, once for all the files that are alike."""
    alike: dict[str, list[str]] = {}
    for source, text in decisions.items():
        if text:
            alike.setdefault(text, []).append(source)
    for text, (first, *others) in alike.items():
        more = f" and {len(others):,} more" if others else ""
        getattr(log, level)("%s%s: %s", first, more, text)
