"""Inspect's two file formats: one JSON object, or a zip file of them that ends in ``.eval``."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile  # the standard one reads Zstandard from Python 3.14

from riskrun.data.dialect import Dialect
from riskrun.data.limits import check_size
from riskrun.data.reading.formats.packing import peek, read_all, unpacked
from riskrun.errors import InputError, first_line
from riskrun.evaluation.files.logs.log import dig, parse_json

#: A run that is under way, or was killed, has only the second.
_HEADERS = ("header.json", "_journal/start.json")
#: A long sample is a folder of parts.
_SAMPLE = re.compile(r"samples/(?P<name>.+_epoch_\d+)(/sample)?\.json")
_EVAL = re.compile(rb'"eval"\s*:\s*\{')
_HEAD = 4096
_DAMAGE = (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _DAMAGE as error:
        raise InputError(
            f"{path} is no complete Inspect log: {first_line(error)}. Copy it again."
        ) from None


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    """One of the archive's objects, or None if it has none of that name."""
    try:
        member = archive.getinfo(name)
    except KeyError:
        return None
    source = f"{name} in {archive.filename}"
    check_size(source, size=member.file_size)
    return parse_json(archive.read(member), source)


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return False
    if path.suffix.lower() == ".eval":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name in _HEADERS for name in archive.namelist())
    except _DAMAGE:  # the table reader says what is wrong with it
        return False


def _start(raw: bytes) -> bytes:
    return raw[:_HEAD].replace(b"\0", b"")  # UTF-16 pads ASCII with zeros


def _json_object(path: Path) -> bytes:
    """The unpacked bytes if they start as a JSON object does, and else none."""
    with suppress(InputError), unpacked(path, Dialect()) as file:  # the table reader tells of it
        if re.match(rb"[^\w\[]*\{", _start(peek(file, _HEAD))):
            return read_all(path, file)
    return b""


def read_whole(path: Path) -> dict[str, Any] | None:
    """A log in JSON, or None if the file is something else."""
    raw = b"" if ".jsonl" in path.name.lower() else _json_object(path)
    head = _start(raw)
    if not (_EVAL.search(head) or _EVAL.search(raw)):  # other files are not parsed twice
        return None
    try:
        found = parse_json(raw, path)
    except InputError:
        if _EVAL.search(head) and b'"version"' in head:
            raise
        return None
    is_log = dig(found, "eval", "task") and dig(found, "eval", "model")
    return found if is_log and found.keys() & {"version", "status"} else None


def read_header(path: Path) -> dict[str, Any]:
    with _opened(path) as archive:
        header = _member(archive, _HEADERS[0]) or _member(archive, _HEADERS[1])
    if not isinstance(dig(header, "eval"), dict):
        raise InputError(f"{path} is no Inspect log: its header describes no evaluation.")
    return header


def read_reductions(path: Path) -> Any:
    with _opened(path) as archive:
        return _member(archive, "reductions.json")


def read_samples(path: Path) -> Iterator[dict[str, Any]]:
    """One at a time, as their transcripts can be long. Of two with one name, the later counts."""
    with _opened(path) as archive:
        for name in dict.fromkeys(archive.namelist()):
            if match := _SAMPLE.fullmatch(name):
                sample = _member(archive, name)
                if metadata := _member(archive, f"samples/{match['name']}/metadata.json"):
                    sample["metadata"] = metadata
                yield sample
