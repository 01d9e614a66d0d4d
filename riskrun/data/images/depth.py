"""Images of more than 8 bits, or signed ones: one linear map to bytes for a whole dataset."""

import io
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from riskrun.errors import InputError

#: The formats that can hold such images.
SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm")
#: The ranges that such images are usually meant to fill.
_USUAL = ([0.0, 1.0], [0.0, 255.0], [0.0, 65535.0])
_BITS, _ORIENTATION, _SAMPLE_FORMAT = 258, 274, 339
_UNSIGNED, _SIGNED = 1, 2


def _sample_format(image: Image.Image) -> int | None:
    """What a TIFF file says its values are. Pillow's modes do not tell in every case."""
    tags = getattr(image, "tag_v2", None)
    return None if tags is None else int(np.ravel(tags.get(_SAMPLE_FORMAT, _UNSIGNED))[0])


def _layout(tile: Any) -> str:
    """How Pillow will unpack a part of the image, such as ``RGB;16B``."""
    return str(tile.args if isinstance(tile.args, str) else (tile.args or [""])[0])


def _set_byte_order(image: Any, order: str) -> None:
    for at, tile in enumerate(image.tile):
        layout = re.sub(r"(?<=;\d\d)[BLN]", order, _layout(tile))
        args = layout if isinstance(tile.args, str) else (layout, *tile.args[1:])
        image.tile[at] = tile._replace(args=args)


def _is_deep_colour(image: Image.Image) -> bool:
    """Only an image whose pixels have not been read yet still tells."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return False
    if _layout(tiles[0]) == "R" and getattr(image, "tag_v2", {}).get(_BITS, (8,))[0] > 8:
        raise InputError("its 16-bit colours are stored as separate planes")
    return bool(re.fullmatch(r"RGB[AX]?;16[BLN]", _layout(tiles[0])))


def _reopened(image: Any) -> Any:
    image.fp.seek(0)
    return Image.open(io.BytesIO(image.fp.read()))


def is_deep(image: Image.Image) -> bool:
    is_signed = image.mode == "L" and _sample_format(image) == _SIGNED
    return is_signed or image.mode == "F" or image.mode.startswith("I") or _is_deep_colour(image)


def values_of(image: Image.Image) -> np.ndarray:
    """The grey or colour values, without any transparency."""
    if _is_deep_colour(image):
        # Pillow keeps each value's upper byte. Told of the other byte order, it gives the lower.
        upper, lower = _reopened(image), _reopened(image)
        order = _layout(lower.tile[0])[-1].replace("N", sys.byteorder[0].upper())
        _set_byte_order(lower, "B" if order == "L" else "L")
        return (np.asarray(upper).astype(np.uint16) << 8 | np.asarray(lower))[..., :3]
    if any(tile.codec_name == "libtiff" for tile in getattr(image, "tile", ())):
        _set_byte_order(image, "N")  # libtiff has swapped the bytes, and Pillow would again
    values = np.asarray(image)
    if image.mode == "L":
        return values.view(np.int8)
    is_unsigned = image.mode == "I" and _sample_format(image) == _UNSIGNED
    return values.view(np.uint32) if is_unsigned else values


def find_range(images: Iterable[np.ndarray]) -> list[float] | None:
    """The values that become black and white, or None if there are no images."""
    ends, samples = [], []
    for values in images:
        if len(values := values[np.isfinite(values)].astype(np.float64)):
            ends += [values.min(), values.max()]
            samples.append(values[:: len(values) // 2000 | 1])
    if not ends:
        return None
    low, high = float(min(ends)), float(max(ends))
    bulk = np.quantile(np.concatenate(samples), [0.002, 0.998]).tolist()
    if 0 < bulk[1] - bulk[0] < (high - low) / 16:  # a few wild pixels would flatten all others
        low, high = bulk
    for usual in _USUAL:
        if usual[0] <= low and high <= usual[1] and (high - low > usual[1] / 4 or low == high):
            return list(usual)
    return [low, max(high, low + abs(low) * 1e-9, low + 1e-300)]


def scaled(values: np.ndarray, ends: list[float]) -> np.ndarray:
    low, high = ends
    shares = np.nan_to_num((values.astype(np.float64) - low) / (high - low))
    return (255 * shares.clip(0, 1)).round().astype(np.uint8)


def as_bytes(image: Image.Image, ends: list[float]) -> Image.Image:
    """The image in 8 bits, with its transparency and its orientation."""
    plain = Image.fromarray(scaled(values_of(image), ends))
    image = _reopened(image) if _is_deep_colour(image) else image  # the caller's stays unread
    if image.mode == "RGBA":
        plain.putalpha(image.getchannel("A"))
    if _ORIENTATION in (exif := image.getexif()):
        plain.getexif()[_ORIENTATION] = exif[_ORIENTATION]
    return plain
