"""Images as model inputs: kept as bytes or streamed, then augmented and normalised in batches."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from riskrun.data.hashing import hash_rows
from riskrun.data.images.decoding import (
    ImageRef,
    ImageTransform,
    as_pixels,
    decode_all,
    decode_batch,
    find_depth,
    hash_files,
    list_images,
    scaled,
)
from riskrun.data.inputs import Inputs, digest
from riskrun.data.keys import ReadKeys
from riskrun.data.preprocessor import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.data.randomness import derive, keyed_uniform
from riskrun.errors import InputError, MissingData
from riskrun.progress import log, silenced


def augment(pixels: Tensor, draws: Tensor, crop: bool | int, flip: bool) -> Tensor:
    """Shift square images ``[n, size, size, 3]``, reflecting at their edges, and mirror half.

    ``crop`` is the longest shift in pixels, or True for size/8. ``draws`` holds three uniform
    numbers for each image. All of it is one gather.
    """
    n, size = pixels.shape[:2]
    reach = size // 8 if crop is True else min(int(crop), size - 1)
    shifts = (draws[:, :2] * (2 * reach + 1)).long() - reach
    at = (torch.arange(size, device=pixels.device) + shifts[:, :, None]).abs()
    rows, columns = (size - 1 - (size - 1 - at).abs()).unbind(1)
    if flip:
        columns = torch.where(draws[:, 2:] < 0.5, columns.flip(1), columns)
    source = (rows[:, :, None] * size + columns[:, None, :]).view(n, -1, 1).expand(-1, -1, 3)
    return pixels.reshape(n, -1, 3).gather(1, source).view(pixels.shape)


@dataclass(kw_only=True)
class ImageInputs(Inputs):
    """Yields float32 batches of shape ``[n, 3, crop, crop]``, laid out channels-last."""

    preprocess: ImageTransform
    crop: bool | int = False
    flip: bool = False
    device: torch.device | str = "cpu"
    #: The images' files, if they came from files.
    refs: list[ImageRef] = field(default_factory=list)

    @abstractmethod
    def raw(self, index: Tensor) -> Tensor:
        """The images as uint8 of shape ``[n, size, size, 3]``."""

    @cached_property
    def file_hashes(self) -> np.ndarray | None:
        """A hash of each image's file, if the images came from files."""
        return hash_files(self.refs) if self.refs else None

    @cached_property
    def _affine(self) -> tuple[Tensor, Tensor]:
        mean, std = torch.tensor([self.preprocess.mean, self.preprocess.std], device=self.device)
        return 1 / (255 * std), -mean / std

    def _finish(self, pixels: Tensor) -> Tensor:
        scale, shift = self._affine
        batch = pixels.to(self.device).float().mul_(scale).add_(shift).permute(0, 3, 1, 2)
        if batch.shape[-1] == self.preprocess.crop:
            return batch
        return torch.nn.functional.interpolate(batch, self.preprocess.crop, mode="bilinear")

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        pixels = self.raw(index)
        if key is not None and (self.crop or self.flip):
            draws = keyed_uniform(derive(key, "augment"), index, 3)
            pixels = augment(pixels, draws, self.crop, self.flip)
        return self._finish(pixels)


@dataclass(kw_only=True)
class StoredImages(ImageInputs):
    """Images decoded once and kept on the device as bytes."""

    pixels: Tensor

    def hashes(self, count: int) -> np.ndarray:
        return hash_rows(self.pixels)

    def raw(self, index: Tensor) -> Tensor:
        return self.pixels.index_select(0, index)

    def take(self, rows: np.ndarray) -> "StoredImages":
        refs = self.refs and [self.refs[row] for row in rows]
        return replace(self, pixels=self.pixels[rows], refs=refs)

    def to(self, device: torch.device) -> "StoredImages":
        return replace(self, pixels=self.pixels.to(device), device=device)

    def digest(self) -> str:
        return digest(self.pixels)


@dataclass(kw_only=True)
class StreamedImages(ImageInputs):
    """Images decoded whenever they are needed, so that memory does not grow with their number."""

    resident = False

    def raw(self, index: Tensor) -> Tensor:
        refs = [self.refs[row] for row in index.tolist()]
        return torch.from_numpy(decode_batch(refs, self.preprocess))

    def batches(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        """Decodes the next batch while the caller works on this one."""
        with ThreadPoolExecutor(1) as reader:
            pending = None
            for index in indices:
                ready, pending = pending, reader.submit(self.raw, index)
                if ready is not None:
                    yield self._finish(ready.result())
            if pending is not None:
                yield self._finish(pending.result())

    def take(self, rows: np.ndarray) -> "StreamedImages":
        return replace(self, refs=[self.refs[row] for row in rows])

    def to(self, device: torch.device) -> "StreamedImages":
        return replace(self, device=device)

    def digest(self) -> str:
        sizes = [ref.size if ref.size >= 0 else Path(ref.path).stat().st_size for ref in self.refs]
        return digest(np.array(sizes))

    def hashes(self, count: int) -> np.ndarray:
        assert self.file_hashes is not None
        return self.file_hashes

    def stored(self) -> StoredImages:
        pixels = torch.from_numpy(decode_all(self.refs, self.preprocess))
        return StoredImages(pixels=pixels, **{x.name: getattr(self, x.name) for x in fields(self)})


class ImagePreprocessor(Preprocessor):
    """Sizes and scales new images, as files or in memory, as the training images were."""

    @cached_property
    def images(self) -> ImageTransform:
        return ImageTransform(**self.saved["images"])

    def check_depth(self, refs: Sequence[ImageRef]) -> None:
        """Refuse images of more than 8 bits, if training had none to fit their scale on."""
        has_no_scale = self.images.depth is None and self.saved.get("scales_depth")
        with silenced():
            if has_no_scale and not self.saved.get("guesses_depth") and find_depth(refs):
                raise InputError(
                    "Some of these images have more than 8 bits, and the model saw only 8-bit "
                    "images, so it has no scale for them. Convert them to 8 bits as its training "
                    "images were, or train on the originals."
                )

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        preprocess = self.images
        many = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        if not (items := list(source) if many else [source]):
            raise InputError("The input has no images.")
        if all(map(is_path, items)):
            refs = [ref for item in items for ref in _image_files(existing(item))]
            self.check_depth(refs)
            unscaled = preprocess.depth is None and self.saved.get("guesses_depth", False)
            if unscaled and (ends := find_depth(refs)):
                log.warning("Training saw only 8-bit images, so these are scaled by their range.")
                preprocess = replace(preprocess, depth=ends)
            images = StreamedImages(refs=refs, preprocess=preprocess)
            return Encoded(images, {"file": [ref.name for ref in refs]})
        arrays = [as_pixels(_image(item, preprocess), preprocess) for item in items]
        pixels = torch.from_numpy(np.stack(arrays))
        return Encoded(StoredImages(pixels=pixels, preprocess=preprocess), numbered(len(items)))


def _image_files(path: Path) -> list[ImageRef]:
    if not (refs := list_images(path, path) if path.is_dir() else [ImageRef(path.name, str(path))]):
        raise MissingData(f"{path} holds no images.")
    return refs


def _image(item: Any, preprocess: ImageTransform) -> Image.Image:
    if isinstance(item, Image.Image):
        return item
    array = np.asarray(item)
    is_deep = array.ndim == 2 or (array.dtype == np.uint16 and array.shape[2:] == (3,))
    if preprocess.depth is not None and is_deep and array.dtype != np.uint8:
        return Image.fromarray(scaled(array, preprocess.depth))
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not (is_picture and array.size and array.dtype.kind in "iu"):
        raise InputError(
            "An image must be a path, a PIL image, or whole numbers of shape [height, width, 3], "
            f"and this has shape {list(array.shape)} and type {array.dtype}."
        )
    if not 0 <= array.min() <= array.max() <= 255:
        raise InputError("An image's array must hold values from 0 to 255.")
    grey = array.ndim == 3 and array.shape[2] == 1
    return Image.fromarray((array[..., 0] if grey else array).astype(np.uint8))
