"""The files that a key names, a model's name for each, and what was decided about them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from riskrun.data.reading.reader import SUFFIXES, Table, read_table
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.files import array_files
from riskrun.evaluation.loss_table import check_model_count
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.data import ReadKeys
from riskrun.progress import log

_SUFFIXES = SUFFIXES + array_files.SUFFIXES
_ENDING = re.compile(f"({'|'.join(map(re.escape, _SUFFIXES))}){{1,2}}$", re.I)


def _entries(folder: Path) -> list[Path]:
    return [p for p in sorted(folder.iterdir()) if not p.name.startswith((".", "~$"))]


def tables_in(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_file() and _ENDING.search(path.name)]


def _in_folder(folder: Path, key: str) -> list[Path]:
    entries, found = _entries(folder), tables_in(folder)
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


def distinct_names(places: Sequence[Path]) -> list[str]:
    """The paths' last parts, or their folders', or else as much as tells them apart."""
    distinct = set(places)
    if len(distinct) > 1 and len({p.name for p in distinct}) == 1:
        places = [p.parent for p in places]
    if len({p.name for p in places}) == len(distinct):
        return [p.name for p in places]
    places = [p.absolute() for p in places]
    common = os.path.commonpath([p.parent for p in places])
    return [p.relative_to(common).as_posix() for p in places]


def model_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name without its ending, or its folder's if that is what tells them apart."""
    check_model_count(len(set(paths)))
    bare = [path.with_name(_ENDING.sub("", path.name) or path.name) for path in paths]
    twins = Counter(bare)
    return distinct_names([b if twins[b] == 1 else p for b, p in zip(bare, paths, strict=True)])


def read_file(path: Path, keys: ReadKeys) -> Table:
    if path.suffix.lower() in array_files.SUFFIXES:
        return array_files.read_arrays(path, outputs=isinstance(keys, PredictionKeys))
    return read_table(path, keys)


@contextmanager
def said_once(path: Path, said: dict[str, str]) -> Iterator[None]:
    """Collect in ``said`` what the reader says of the file, for :func:`announce`."""

    def hold_back(record: logging.LogRecord) -> bool:
        start, text = f"{path}: ", record.getMessage()
        if held := record.levelno == logging.INFO and text.startswith(start):
            said[str(path)] = f"{said.get(str(path), '')} {text.removeprefix(start)}".lstrip()
        return not held

    log.addFilter(hold_back)
    try:
        yield
    finally:
        log.removeFilter(hold_back)


def read_files(paths: Sequence[Path], keys: ReadKeys) -> Iterator[Table]:
    """The tables in turn. What the reader says of files that are alike is said once."""
    said: dict[str, str] = {}
    for path in paths:
        with said_once(path, said):
            table = read_file(path, keys)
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
