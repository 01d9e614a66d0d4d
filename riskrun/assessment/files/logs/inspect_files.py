"""Inspect's two file formats: one JSON object, or a zip file of them that ends in ``.eval``."""

import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile  # the standard one reads Zstandard from Python 3.14

from riskrun.assessment.files.logs.log import dig, parse_json, read_json
from riskrun.data.limits import check_size
from riskrun.errors import InputError, first_line

#: A run that is under way, or was killed, has only the second.
_HEADERS = ("header.json", "_journal/start.json")
#: A long sample is a folder of parts.
_SAMPLE = re.compile(r"samples/(?P<name>.+_epoch_\d+)(/sample)?\.json")
_EVAL = re.compile(rb'"eval"\s*:\s*\{')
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
    if not _head(path).startswith(b"PK"):
        return False
    if path.suffix.lower() == ".eval":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name in _HEADERS for name in archive.namelist())
    except _DAMAGE:  # the table reader says what is wrong with it
        return False


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"")  # UTF-16 pads ASCII with zeros


def _mentions_an_eval(path: Path) -> bool:
    """A search of the bytes, which spares other large files from being parsed twice."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        return bool(_EVAL.search(whole))


def read_whole(path: Path) -> dict[str, Any] | None:
    """A log in JSON, or None if the file is something else."""
    head = _head(path)
    if path.suffix.lower() == ".jsonl" or not re.match(rb"[^\w\[]*\{", head):
        return None
    if not (_EVAL.search(head) or _mentions_an_eval(path)):
        return None
    try:
        found = read_json(path)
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
