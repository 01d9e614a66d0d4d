"""Finding image files, and decoding them in parallel to bytes of one size.

A *deep* image has more than 8 bits, or signed values. All of a dataset's deep images are brought to
bytes by one linear map, so that their brightness stays comparable.
"""

import hashlib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from riskrun.data.inputs import digest
from riskrun.errors import InputError, first_line, listing
from riskrun.progress import Progress, log

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",  # listed so that it gives an error, and is not skipped, if Pillow lacks it
)
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
#: How many images are looked at to find the range of their values.
_DEPTH_SAMPLE = 2000


@dataclass
class ImageTransform:
    """Scale the shorter side to ``resize``, cut out the central ``crop``, and normalise."""

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: list[float] = field(default_factory=lambda: [0.485, 0.456, 0.406])
    std: list[float] = field(default_factory=lambda: [0.229, 0.224, 0.225])
    #: Rotate photographs as their EXIF tag says. Published ImageNet results do not.
    upright: bool = False
    #: ``squash`` scales both sides to ``resize``. ``border`` scales the longer one, and pads with
    #: the mean colour. ``pad`` is like ``center``, but adds a black margin if ``resize`` is less
    #: than ``crop``.
    fit: Literal["center", "squash", "border", "pad"] = "center"
    #: The values that become black and white, in images that are not plain bytes.
    depth: list[float] | None = None


class ImageRef(NamedTuple):
    """An image: a whole file, or ``size`` bytes at ``offset`` in a tar file."""

    name: str
    path: str
    offset: int = 0
    size: int = -1


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    return [folder / name for name in sorted(names)]  # paths ignore case on Windows


def list_images(folder: Path, base: Path) -> list[ImageRef]:
    """The images under ``folder``, named by their path from ``base``. Other files are reported."""
    images: list[ImageRef] = []
    others: list[ImageRef] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        prefix = Path(parent).relative_to(base).as_posix() + "/"
        for name in names:
            ref = ImageRef((prefix + name).removeprefix("./"), f"{parent}{os.sep}{name}")
            if is_hidden(name):
                continue
            (images if name.lower().endswith(SUFFIXES) else others).append(ref)
    if others:
        names_left_out = listing(sorted(ref.name for ref in others), 3)
        log.warning("Files in %s that are not images are left out: %s.", folder, names_left_out)
    return sorted(images)


def stamp(refs: Sequence[ImageRef]) -> str:
    """A hash of the files' locations, sizes and modification times, as a key for caches."""
    stats = {path: Path(path).stat() for path in {ref.path for ref in refs}}
    return digest(*(f"{r} {stats[r.path].st_size} {stats[r.path].st_mtime_ns}" for r in refs))


def hash_files(refs: Sequence[ImageRef]) -> np.ndarray:
    """A hash of each image's bytes, whatever its name and place."""
    found = []
    for ref in refs:
        with Path(ref.path).open("rb") as file:
            file.seek(ref.offset)
            found.append(hashlib.sha1(file.read(ref.size), usedforsecurity=False).digest()[:8])
    return np.frombuffer(b"".join(found), "<u8")


def _as_rgb(image: Image.Image) -> Image.Image:
    """The image in RGB.

    ``convert`` alone would clip deep greyscale, and turn a transparent background black.
    """
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = Image.fromarray(np.asarray(image) * 255)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def opened(ref: ImageRef) -> Iterator[Image.Image]:
    """The image, whose pixels are read when they are needed. Content decides the format."""
    try:
        with Path(ref.path).open("rb") as file:
            file.seek(ref.offset)
            yield Image.open(file if ref.size < 0 else io.BytesIO(file.read(ref.size)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        where = ref.path if ref.size < 0 else f"{ref.name} in {ref.path}"
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "not a known image format" if unknown else first_line(error)
        if unknown and ref.name.lower().endswith((".tif", ".tiff")):
            cause = "a TIFF file must hold 8- or 16-bit colour, or grey such as float32 or uint16"
        raise InputError(f"Cannot read the image {where}: {cause}. Replace or remove it.") from None


def find_depth(refs: Sequence[ImageRef]) -> list[float] | None:
    """The values that become black and white in the deep images. None if there are none."""
    refs = [ref for ref in refs if ref.name.lower().endswith(_DEEP_SUFFIXES)]

    def deep() -> Iterator[np.ndarray]:
        for ref in refs[:: len(refs) // _DEPTH_SAMPLE + 1]:
            with opened(ref) as image:
                if _is_deep(image):
                    yield _deep_values(image)

    if ends := find_range(deep()):
        log.info("Images of more than 8 bits are scaled so that %g is black and %g white.", *ends)
    return ends


def decode(ref: ImageRef, preprocess: ImageTransform) -> np.ndarray:
    """One image as uint8 of shape ``[crop, crop, 3]``."""
    with opened(ref) as image:
        return as_pixels(image, preprocess)


def _scaled_size(size: tuple[int, int], preprocess: ImageTransform) -> tuple[int, ...]:
    if preprocess.fit == "squash":
        return preprocess.resize, preprocess.resize
    if preprocess.fit == "border":
        return tuple(max(1, round(side / (max(size) / preprocess.resize))) for side in size)
    return tuple(int(side * preprocess.resize / min(size)) for side in size)


def as_pixels(image: Image.Image, preprocess: ImageTransform) -> np.ndarray:
    """An open image, scaled and cut to uint8 of shape ``[crop, crop, 3]``."""
    if preprocess.depth is not None and _is_deep(image):
        image = _as_bytes(image, preprocess.depth)
    if preprocess.upright:
        image = ImageOps.exif_transpose(image)
    image, crop = _as_rgb(image), preprocess.crop
    width, height = _scaled_size(image.size, preprocess)
    image = image.resize((width, height), Image.Resampling[preprocess.interpolation.upper()])
    left, top = (round((side - crop) / 2) for side in image.size)
    if preprocess.fit == "center" or min(image.size) >= crop:
        return np.asarray(image.crop((left, top, left + crop, top + crop)))
    colour = [round(255 * mean) if preprocess.fit == "border" else 0 for mean in preprocess.mean]
    canvas = Image.new("RGB", (crop, crop), tuple(colour))
    x = (crop - width) // 2 if width < crop else -left
    y = (crop - height) // 2 if height < crop else -top
    canvas.paste(image, (x, y))
    return np.asarray(canvas)


def decode_batch(refs: Sequence[ImageRef], preprocess: ImageTransform) -> np.ndarray:
    """Images as uint8 of shape ``[n, crop, crop, 3]``, on as many threads as torch uses."""
    pixels = np.empty((len(refs), preprocess.crop, preprocess.crop, 3), np.uint8)
    # Decoding tiny images is mostly Python overhead, so threads would only contend for the GIL.
    threads = torch.get_num_threads() if preprocess.crop > 32 else 1

    def fill(first: int) -> None:
        for row in range(first, len(refs), threads):
            pixels[row] = decode(refs[row], preprocess)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(threads)))
    return pixels


def decode_all(refs: Sequence[ImageRef], preprocess: ImageTransform) -> np.ndarray:
    """:func:`decode_batch` for a whole dataset, with progress."""
    pixels = np.empty((len(refs), preprocess.crop, preprocess.crop, 3), np.uint8)
    with Progress("Decoding", len(refs), "images") as progress:
        for start in range(0, len(refs), 256):
            pixels[start : start + 256] = decode_batch(refs[start : start + 256], preprocess)
            progress.advance(min(256, len(refs) - start))
    return pixels


#: The formats that can hold deep images.
_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm")
#: The ranges that deep images are usually meant to fill.
_USUAL = ([0.0, 1.0], [0.0, 255.0], [0.0, 65535.0])
_BITS, _ORIENTATION, _SAMPLE_FORMAT = 258, 274, 339
_UNSIGNED, _SIGNED = 1, 2


def _sample_format(image: Image.Image) -> int | None:
    """A TIFF file's SampleFormat tag. Pillow's modes do not always reveal the values' type."""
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
    """Whether it has 16-bit colour. Pillow forgets that once the pixels have been read."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return False
    if _layout(tiles[0]) == "R" and getattr(image, "tag_v2", {}).get(_BITS, (8,))[0] > 8:
        raise InputError("its 16-bit colours are stored as separate planes")
    return bool(re.fullmatch(r"RGB[AX]?;16[BLN]", _layout(tiles[0])))


def _reopened(image: Any) -> Any:
    image.fp.seek(0)
    return Image.open(io.BytesIO(image.fp.read()))


def _is_deep(image: Image.Image) -> bool:
    is_signed = image.mode == "L" and _sample_format(image) == _SIGNED
    return is_signed or image.mode == "F" or image.mode.startswith("I") or _is_deep_colour(image)


def _deep_values(image: Image.Image) -> np.ndarray:
    """The grey or colour values, without any transparency."""
    if _is_deep_colour(image):
        # Pillow keeps only each value's upper byte. Given the opposite byte order, it keeps the
        # lower one.
        upper, lower = _reopened(image), _reopened(image)
        order = _layout(lower.tile[0])[-1].replace("N", sys.byteorder[0].upper())
        _set_byte_order(lower, "B" if order == "L" else "L")
        return (np.asarray(upper).astype(np.uint16) << 8 | np.asarray(lower))[..., :3]
    if any(tile.codec_name == "libtiff" for tile in getattr(image, "tile", ())):
        _set_byte_order(image, "N")  # libtiff has already swapped the bytes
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
    if 0 < bulk[1] - bulk[0] < (high - low) / 16:  # a few outlying pixels would flatten the rest
        low, high = bulk
    for usual in _USUAL:
        if usual[0] <= low and high <= usual[1] and (high - low > usual[1] / 4 or low == high):
            return list(usual)
    return [low, max(high, low + abs(low) * 1e-9, low + 1e-300)]


def scaled(values: np.ndarray, ends: list[float]) -> np.ndarray:
    low, high = ends
    shares = np.nan_to_num((values.astype(np.float64) - low) / (high - low))
    return (255 * shares.clip(0, 1)).round().astype(np.uint8)


def _as_bytes(image: Image.Image, ends: list[float]) -> Image.Image:
    """The image in 8 bits, with its transparency and its orientation."""
    plain = Image.fromarray(scaled(_deep_values(image), ends))
    image = _reopened(image) if _is_deep_colour(image) else image  # leave the caller's image unread
    if image.mode == "RGBA":
        plain.putalpha(image.getchannel("A"))
    if _ORIENTATION in (exif := image.getexif()):
        plain.getexif()[_ORIENTATION] = exif[_ORIENTATION]
    return plain
