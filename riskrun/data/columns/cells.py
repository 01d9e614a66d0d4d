"""Typed values, from a frame or a format that has types, as a table's cells."""

import unicodedata
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np


class Stored(str):
    """The text of a value that was stored as a number, so that its decimal mark is a point."""


def clean(text: str) -> str:
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", "")).strip()


def as_cell(value: Any) -> str:
    """The text that a CSV file would hold. A missing value is the empty string."""
    if isinstance(value, str):
        return value if isinstance(value, Stored) else clean(str(value))
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, Real | Decimal):
        return Stored(str(value).removesuffix(".0")) if value == value else ""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if text == "NaT" else clean(text.removesuffix(" 00:00:00"))


def text_array(cells: Sequence[str]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


def as_column(values: Any) -> np.ndarray:
    """Floats and whole numbers as they are, and anything else as text."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.asarray(values)
    if isinstance(dtype, np.dtype) and dtype.kind == "M":
        values = np.asarray(values).astype("datetime64[us]").tolist()
    cells = values.tolist() if str(dtype) == "str" else list(values)
    kinds = set(map(type, cells))
    if all(issubclass(kind, Real) and not issubclass(kind, Integral) for kind in kinds):
        return np.array(cells, np.float32 if kinds == {np.float32} else np.float64)
    if kinds == {str}:
        cleaned = {cell: clean(cell) for cell in set(cells)}
        return text_array([cleaned[cell] for cell in cells])
    if kinds == {int} and max(map(abs, cells)) < 2**63:
        return np.array(cells, np.int64)
    return text_array([as_cell(cell) for cell in cells])
