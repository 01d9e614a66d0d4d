"""Paths, and writing files so that a crash or a full disk leaves the earlier version whole.

Every ``--help`` imports this module, so NumPy and torch are imported only where they are used.
"""

import csv
import io
import json
import math
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from zipfile import ZipFile

if TYPE_CHECKING:
    import numpy as np

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|-inf|[+-]")
#: How a formula starts, after any apostrophes that guard it already.
_FORMULA = re.compile(r"'*[-+=@\t\r]")
#: The seconds to wait before each further try at a file that is in use.
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0)

AnyPath = str | os.PathLike[str]
T = TypeVar("T")


def full_path(path: str | os.PathLike[str]) -> Path:
    """An absolute path with ``~`` expanded. Unlike pathlib, it keeps an unknown ``~user``."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def as_paths(folders: AnyPath | Sequence[AnyPath]) -> list[Path]:
    """One path or several, as a list of full paths."""
    many = [folders] if isinstance(folders, str | os.PathLike) else folders
    return [full_path(folder) for folder in many]


def files_among(*given: Any) -> list[str]:
    """The existing paths among arguments that are paths, lists or mappings of paths, or data."""
    found = []
    for item in given:
        parts = list(item.values()) if isinstance(item, Mapping) else item
        for part in parts if isinstance(parts, list | tuple) else [parts]:
            # A list of classes is text too, and Path.exists raises on some text.
            if not isinstance(part, str | os.PathLike) or not os.path.exists(part):  # noqa: PTH110
                break
            found.append(os.fspath(part))
    return found


def cache_dir() -> Path:
    """Where downloads, decoded images and finished inference are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "riskrun"
    return Path(os.environ.get("RISKRUN_CACHE") or default).expanduser()


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Call ``action``, retrying for a few seconds while it raises ``PermissionError``.

    Windows refuses to replace a file while another process reads it, and the reverse.
    """
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` only once it is completely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        retry_while_in_use(lambda: partial.replace(path))
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="replace"))


def append_text(path: Path, text: str) -> None:
    """Add all of ``text`` to a file, or none of it."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), text.encode()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, "np.ndarray"]) -> None:
    """An ``.npz`` file. Unlike ``numpy.savez``, this takes any name, ``file`` included."""
    import numpy as np

    with atomic(path) as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def write_tensors(path: Path, value: Any) -> None:
    """``torch.save``, but a full disk raises ``OSError``."""
    import torch

    with atomic(path) as file:
        try:
            torch.save(value, file)
        except RuntimeError as error:  # torch hides a failed write behind its own error
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_tensors(path: Path) -> Any:
    """What :func:`write_tensors` wrote, on the CPU. No code in the file is run."""
    import torch

    with ZipFile(path) as archive:  # torch.load does not verify the checksums that it wrote
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
    return torch.load(path, map_location="cpu", weights_only=True)


def as_cell(value: Any) -> Any:
    """A CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, float):
        return "" if math.isnan(value) else value
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return f"'{value}" if needs_guard(value) else value
    return "" if value is None else value


def needs_guard(text: str) -> bool:
    """Whether :func:`as_cell` puts an apostrophe before this text."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text.lstrip("'"))


def from_cell(text: str) -> str:
    """The text that :func:`as_cell` was given."""
    return text[1:] if text.startswith("'") and needs_guard(text) else text


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows as CSV, each value written by :func:`as_cell`."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(as_cell, row) for row in rows)
    return buffer.getvalue()


def write_frame(path: Path, frame: Any) -> None:
    """A pandas frame as CSV, without its index."""
    columns = ([name, *column.tolist()] for name, column in frame.items())
    write_text(path, csv_text(zip(*columns, strict=True)))
