"""A file's bytes, unpacked from gzip, bzip2, xz, zip or tar, and never more than the limit."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from riskrun.data.dialect import Dialect
from riskrun.data.limits import check_size
from riskrun.data.reading.shape import count_of
from riskrun.errors import InputError, first_line, listing

#: How much is read at a time.
CHUNK = 8 * 2**20

_STREAMS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
#: A workbook is a zip file too, with one of these in it.
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_ABOUT = re.compile(
    r"\..*|(readme|licen[cs]e|index)(\.(txt|md))?|.*\.(md|pdf|names)", re.IGNORECASE
)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def peek(file: IO[bytes], size: int = 512) -> bytes:
    head = file.read(size)
    file.seek(0)
    return head


def _only_table(path: Path, names: list[str]) -> str:
    names = [name for name in names if not name.startswith("__MACOSX/")]
    tables = [name for name in names if not _ABOUT.fullmatch(PurePosixPath(name).name)]
    if len(tables) != 1:
        raise InputError(
            f"{path} must hold one table, and holds: {listing(tables, 5) or 'none'}. Unpack it, "
            "and name the file to read."
        )
    return tables[0]


def _open_layer(path: Path, file: IO[bytes], stack: ExitStack) -> tuple[str, IO[bytes]] | None:
    """The name of the file's packing and what it holds, or None if it is not packed."""
    head = peek(file)
    for name, (magic, unpack) in _STREAMS.items():
        if re.match(magic, head):
            return name, stack.enter_context(unpack(file))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [member for member in archive.infolist() if not member.is_dir()]
        check_size(path, size=sum(member.file_size for member in members))
        if _WORKBOOK_PARTS & set(archive.namelist()):
            file.seek(0)
            return None
        name = _only_table(path, [member.filename for member in members])
        try:
            return f"{name} in a zip file", stack.enter_context(archive.open(name))
        except RuntimeError as error:  # a password, or an unusual method
            raise InputError(f"Cannot unpack {path}: {first_line(error)}. Unpack it.") from None
    if head[257:262] == b"ustar":
        tar = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))  # noqa: SIM115
        names = []
        for entry in tar:
            check_size(path, size=entry.offset_data + entry.size)
            names += [entry.name] if entry.isfile() else []
        inner = tar.extractfile(name := _only_table(path, names))
        assert inner is not None
        return f"{name} in a tar file", inner
    return None


@contextmanager
def unpacked(path: Path, dialect: Dialect) -> Iterator[IO[bytes]]:
    """The file that ``path`` holds. Its content tells how it is packed, and not its name."""
    check_size(path, size=path.stat().st_size)
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        try:
            while len(dialect.form) < 3 and (layer := _open_layer(path, file, stack)):
                dialect.form.append(layer[0])
                file = layer[1]
            yield file
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise InputError(
                f"{path} is a truncated or damaged archive or Excel file: {first_line(error)}. "
                "Save or fetch it again."
            ) from None


def read_all(path: Path, file: IO[bytes]) -> bytes:
    """All the bytes. Too many of them are refused as soon as that shows."""
    content = io.BytesIO()
    while chunk := file.read(CHUNK):
        check_size(path, size=content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()


def count_lines(path: Path, file: IO[bytes]) -> tuple[int, int]:
    """The file's size and its number of lines, which must both be within the limits."""
    size = lines = 0
    while chunk := file.read(CHUNK):
        size += len(chunk)
        lines += count_of("\n", chunk)
        check_size(path, size=size, rows=lines - 1)
    return size, lines
