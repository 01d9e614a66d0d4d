"""Images of more than 8 bits, or signed ones: one linear map to bytes for a whole dataset."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

#: The formats that can hold such images.
SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm")
#: The ranges that such images are usually meant to fill.
_USUAL = ([0.0, 1.0], [0.0, 255.0], [0.0, 65535.0])
_SAMPLE_FORMAT, _UNSIGNED, _SIGNED = 339, 1, 2


def _sample_format(image: Image.Image) -> int | None:
    """What a TIFF file says its values are. Pillow's modes do not tell in every case."""
    tags = getattr(image, "tag_v2", None)
    return None if tags is None else int(np.ravel(tags.get(_SAMPLE_FORMAT, _UNSIGNED))[0])


def is_deep(image: Image.Image) -> bool:
    is_signed = image.mode == "L" and _sample_format(image) == _SIGNED
    return is_signed or image.mode == "F" or image.mode.startswith("I")


def values_of(image: Image.Image) -> np.ndarray:
    values = np.asarray(image)
    if image.mode == "L":
        return values.view(np.int8)
    return (
        values.view(np.uint32)
        if image.mode == "I" and _sample_format(image) == _UNSIGNED
        else values
    )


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


def as_bytes(image: Image.Image, ends: list[float]) -> Image.Image:
    low, high = ends
    shares = np.nan_to_num((values_of(image).astype(np.float64) - low) / (high - low))
    return Image.fromarray((255 * shares.clip(0, 1)).round().astype(np.uint8))
