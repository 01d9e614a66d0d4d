"""From a path to bytes or text: out of any archive, in UTF-8, and within the size limits.

Each limit is checked before the work that it guards against.
"""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from charset_normalizer import from_bytes

from riskrun.data.tables.dialect import Dialect
from riskrun.errors import InputError, TooLarge, explained, first_line, listing
from riskrun.progress import log

#: The most bytes of a table, after unpacking.
MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
#: The most numbers in a table, before or after encoding: 2 GB of float32.
MAX_CELLS = 500_000_000

#: How much is read at a time.
_CHUNK = 8 * 2**20
#: NumPy scans text in pieces of this size, which stay in the processor's cache.
CACHED_BYTES = 2**18

#: Each compression's first bytes, and the function that opens it.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
#: A workbook is a zip file too, with one of these in it.
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
#: Hidden files and documentation, which may lie beside the table in an archive.
_NO_TABLE = re.compile(
    r"\..*|(readme|licen[cs]e|index)(\.(txt|md))?|.*\.(md|pdf|names)", re.IGNORECASE
)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

#: The encodings that are recognised, each with its rank from the likeliest.
_ENCODINGS = {"utf_8": 1, "cp1252": 2, "utf_16": 3, "utf_32": 3, "utf_16_le": 3, "utf_16_be": 3}
#: Markdown's fence around a table that was copied from a page or a chat.
_FENCE = re.compile(rb"\A```.*|```\s*\Z")


def check_size(path: object, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is known to have at least this many bytes, rows or columns."""
    if size > MAX_BYTES:
        raise TooLarge(
            f"{path} holds more than {MAX_BYTES >> 20} MiB, the limit for a table. Use a sample."
        )
    if rows > MAX_ROWS:
        raise TooLarge(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    if columns > MAX_COLUMNS:
        raise TooLarge(f"{path} has more than {MAX_COLUMNS:,} columns, the limit. Remove some.")
    if rows * columns > MAX_CELLS:
        raise TooLarge(f"{path} has more than {MAX_CELLS:,} cells, the limit. Use a sample.")


def peek(file: IO[bytes], size: int = 512) -> bytes:
    """The first bytes of a file that is at its start, and is left there."""
    head = file.read(size)
    file.seek(0)
    return head


def read_all(path: Path, file: IO[bytes]) -> bytes:
    """All the file's bytes. It is refused as soon as it exceeds the size limit."""
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        check_size(path, size=content.tell() + len(chunk))
        content.write(chunk)
    return content.getvalue()


def count_of(character: str, source: bytes | memoryview) -> int:
    """``bytes.count``, several times faster, and also for a view."""
    text = np.frombuffer(source, np.uint8)
    parts = (text[start : start + CACHED_BYTES] for start in range(0, len(text), CACHED_BYTES))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


def count_lines(path: Path, file: IO[bytes]) -> tuple[int, int]:
    """The file's size and its number of lines, which must both be within the limits."""
    size = lines = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        lines += count_of("\n", chunk)
        check_size(path, size=size, rows=lines - 1)
    return size, lines


@contextmanager
def unpacked(path: Path, dialect: Dialect) -> Iterator[IO[bytes]]:
    """Open the file inside ``path``. Compression is detected from the content, not the name."""
    check_size(path, size=path.stat().st_size)
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        try:
            while len(dialect.notes) < 3 and (layer := _open_layer(path, file, stack)):
                note, file = layer
                dialect.notes.append(note)
            yield file
        except _DAMAGE as error:
            # A disk error, not bad content.
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise InputError(
                f"{path} is a truncated or damaged archive or Excel file: {first_line(error)}. "
                "Save or fetch it again."
            ) from None


def _open_layer(path: Path, file: IO[bytes], stack: ExitStack) -> tuple[str, IO[bytes]] | None:
    """A phrase for how ``file`` is packed, and the file in it. None if it is not packed."""
    head = peek(file)
    for name, (magic, unpack) in _COMPRESSIONS.items():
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
        with explained(RuntimeError, f"Cannot unpack {path}", "Unpack it."):  # as for a password
            return f"{name} in a zip file", stack.enter_context(archive.open(name))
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


def _only_table(path: Path, names: list[str]) -> str:
    """The name of the one table among an archive's files."""
    names = [name for name in names if not name.startswith("__MACOSX/")]
    tables = [name for name in names if not _NO_TABLE.fullmatch(PurePosixPath(name).name)]
    if len(tables) != 1:
        raise InputError(
            f"{path} must hold one table, and holds: {listing(tables, 5) or 'none'}. Unpack it, "
            "and name the file to read."
        )
    return tables[0]


def read_from_tar(path: Path, is_wanted: Callable[[Path], bool]) -> dict[Path, bytes]:
    """The contents of some files in a tar archive, by their paths in it."""
    damage = explained(_DAMAGE, f"{path} is truncated or damaged", "Fetch it again.")
    with damage, tarfile.open(path) as tar:
        wanted = ((Path(x.name), tar.extractfile(x)) for x in tar if is_wanted(Path(x.name)))
        return {name: file.read() for name, file in wanted if file}


def as_utf8(path: Path, raw: bytes, dialect: Dialect) -> bytes:
    """A text file's content in UTF-8, with ``\\n`` as its line end and no zero-width characters."""
    named, key = dialect.keys.encoding, dialect.key("encoding")
    try:
        "".encode(named or "utf-8"), b"\n".decode(named or "utf-8", errors="ignore")
    except (LookupError, UnicodeError):
        raise InputError(f"{key}={named} is not known. Use one such as cp1250.") from None
    encoding = named or _detect_encoding(raw)
    is_guess = not named and encoding == "cp1252"
    try:
        text = _recode(raw, encoding, "replace" if is_guess else "strict")
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"{path} is damaged {encoding} text: {reason}.") from None
    text = (_FENCE.sub(b"", text) if text.startswith(b"```") else text).rstrip(b"\x1a\0")
    if b"\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    if is_guess:
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252. %s= names another encoding.", path, key
        )
    if encoding != "utf-8":
        dialect.notes.append("Windows-1252" if is_guess else encoding)
    return text


def _detect_encoding(raw: bytes) -> str:
    """The likeliest encoding that fits. The library's ``best()`` suits prose, and garbles €5."""
    if raw.isascii() and b"\0" not in raw:  # UTF-16 has zeros
        return "utf-8"
    matches = from_bytes(raw, cp_isolation=[*_ENCODINGS], threshold=1.5, preemptive_behaviour=False)
    fitting = [name for match in matches for name in match.could_be_from_charset]
    return min(fitting, key=_ENCODINGS.__getitem__, default="cp1252").replace("_", "-")


def _recode(raw: bytes, encoding: str, errors: str) -> bytes:
    """Convert to UTF-8 in parts, since a whole file as one string can take four times its size."""
    if encoding == "utf-8" and raw.isascii() and b"\r" not in raw:
        return raw
    plain = io.BytesIO()
    with io.TextIOWrapper(io.BytesIO(raw), encoding, errors, newline=None) as file:
        while part := file.read(_CHUNK) + file.readline():
            part = part.replace("\ufeff", "").replace("\u200b", "")
            plain.write(unicodedata.normalize("NFC", part).encode())
    return plain.getvalue()
