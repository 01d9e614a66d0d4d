"""A file's bytes as plain text: UTF-8 with one kind of line end, and nothing invisible."""

import io
import re
import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from riskrun.data.dialect import Dialect
from riskrun.data.reading.formats.packing import CHUNK
from riskrun.errors import InputError
from riskrun.progress import log

#: The encodings that are recognised, the likeliest first, with the names that users know.
_LIKELY = {"utf_8": "utf-8", "cp1252": "Windows-1252"}
_KNOWN = _LIKELY | {e: e.replace("_", "-") for e in ("utf_16", "utf_32", "utf_16_le", "utf_16_be")}
_FENCE = re.compile(rb"\A```.*|```\s*\Z")


def _find_encoding(raw: bytes) -> str:
    """A table is no prose, so of the encodings that fit, the likeliest beats the best-ranked."""
    matches = from_bytes(raw, cp_isolation=[*_KNOWN], threshold=1.5, preemptive_behaviour=False)
    found = [name for match in matches for name in match.could_be_from_charset]
    return _KNOWN[next((name for name in [*_LIKELY, *found] if name in found), "cp1252")]


def _told_encoding(dialect: Dialect) -> str | None:
    if (told := dialect.keys.encoding) is not None:
        try:
            "".encode(told), b"\n".decode(told, errors="ignore")
        except (LookupError, UnicodeError):
            key = dialect.key("encoding")
            raise InputError(f"{key}={told} is not known. Use one such as cp1250.") from None
    return told


def _recoded(raw: bytes, encoding: str, errors: str) -> bytes:
    """A part at a time, since a whole file as one string can take four times its size."""
    plain = io.BytesIO()
    with io.TextIOWrapper(io.BytesIO(raw), encoding, errors, newline=None) as file:
        while part := file.read(CHUNK) + file.readline():
            part = part.replace("\ufeff", "").replace("\u200b", "")
            plain.write(unicodedata.normalize("NFC", part).encode())
    return plain.getvalue()


def plain_text(path: Path, raw: bytes, dialect: Dialect) -> bytes:
    """The file's text in UTF-8, whatever it was saved in."""
    told = _told_encoding(dialect)
    encoding = told or _find_encoding(raw)
    is_guess = not told and encoding == _KNOWN["cp1252"]
    try:
        text = _recoded(raw, encoding, "replace" if is_guess else "strict")
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"{path} is damaged {encoding} text: {reason}.") from None
    text = (_FENCE.sub(b"", text) if text.startswith(b"```") else text).rstrip(b"\x1a\0")
    if b"\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    if is_guess:
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252. %s= names another encoding.",
            path,
            dialect.key("encoding"),
        )
    dialect.form += [] if encoding == "utf-8" else [encoding]
    return text
