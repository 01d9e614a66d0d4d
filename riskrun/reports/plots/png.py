"""Pixels as a PNG file.

Pillow tries five filters on every row. A plot is mostly white, so that triples the time and saves
no space.
"""

import struct
import zlib

import numpy as np

_SIGNATURE, _RGBA, _INCH = b"\x89PNG\r\n\x1a\n", 6, 0.0254


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(pixels: np.ndarray, dpi: float) -> bytes:
    """``pixels`` are bytes ``[height, width, 4]``."""
    (height, width, _), per_metre = pixels.shape, round(dpi / _INCH)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # a first 0 stands for no filter
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, _RGBA, 0, 0, 0),
        b"pHYs": struct.pack(">IIB", per_metre, per_metre, 1),
        b"IDAT": zlib.compress(rows.data, 1),
        b"IEND": b"",
    }
    return _SIGNATURE + b"".join(_chunk(kind, data) for kind, data in chunks.items())
