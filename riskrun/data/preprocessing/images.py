"""New images, as files or in memory, sized and scaled as the training images were."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from riskrun.data.images.decoding import ImageRef, Preprocess, as_pixels, find_depth, list_images
from riskrun.data.images.depth import scaled
from riskrun.data.images.pixels import StoredImages, StreamedImages
from riskrun.data.preprocessing.base import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.errors import InputError, MissingData
from riskrun.keys.data import ReadKeys
from riskrun.progress import log


class ImagePreprocessor(Preprocessor):
    @cached_property
    def images(self) -> Preprocess:
        return Preprocess(**self.saved["images"])

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        preprocess = self.images
        many = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        if not (items := list(source) if many else [source]):
            raise InputError("The input has no images.")
        if all(map(is_path, items)):
            refs = [ref for item in items for ref in _image_files(existing(item))]
            unscaled = preprocess.depth is None and self.saved.get("scales_depth", False)
            if unscaled and (ends := find_depth(refs)):
                log.warning("Training saw only 8-bit images, so these are scaled by their range.")
                preprocess = replace(preprocess, depth=ends)
            images = StreamedImages(refs=refs, preprocess=preprocess)
            return Encoded(images, {"file": [ref.name for ref in refs]})
        pixels = torch.from_numpy(
            np.stack([as_pixels(_image(x, preprocess), preprocess) for x in items])
        )
        return Encoded(StoredImages(pixels=pixels, preprocess=preprocess), numbered(len(items)))


def _image_files(path: Path) -> list[ImageRef]:
    if not (refs := list_images(path, path) if path.is_dir() else [ImageRef(path.name, str(path))]):
        raise MissingData(f"{path} holds no images.")
    return refs


def _image(item: Any, preprocess: Preprocess) -> Image.Image:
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
