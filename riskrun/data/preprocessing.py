"""A run's fitted preprocessing: new rows, images or arrays in, a model's inputs out."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from riskrun.data.arrays import as_batch, in_order
from riskrun.data.encoding.encoder import Encoder, Numeric
from riskrun.data.images.decoding import ImageRef, Preprocess, as_pixels, find_depth, list_images
from riskrun.data.images.depth import scaled
from riskrun.data.images.pixels import StoredImages, StreamedImages
from riskrun.data.reading.new_rows import id_columns, read_new_rows
from riskrun.data.reading.reader import read_table
from riskrun.data.rules import RULES, Rules
from riskrun.data.split import Data, Inputs, SeveralInputs, Task, TensorInputs, named_parts
from riskrun.errors import InputError, MissingData, first_line, listing
from riskrun.files import full_path
from riskrun.keys.data import ReadKeys
from riskrun.progress import log


@dataclass(frozen=True)
class KeepMissing:
    """Asks for a table's missing numbers as NaN, which trees can split on."""


#: How a model wants its inputs, if it has a preference.
Wanted = Preprocess | KeepMissing | None


def for_images(wanted: Wanted) -> Preprocess | None:
    return wanted if isinstance(wanted, Preprocess) else None


class Encoded(NamedTuple):
    """A model's inputs, and the columns that identify them. The first is ``row`` or ``file``."""

    inputs: Inputs
    ids: dict[str, Any]

    @property
    def size(self) -> int:
        return len(next(iter(self.ids.values())))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _existing(source: Any) -> Path:
    if not (path := full_path(source)).exists():
        raise MissingData(f"input={path} does not exist.")
    return path


def _numbered(count: int) -> dict[str, Any]:
    return {"row": np.arange(1, count + 1)}


@dataclass
class Preprocessor:
    """``saved`` is a dataset's ``preprocessing``. Only this package knows what it holds."""

    task: Task
    saved: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def encoder(self) -> Encoder | None:
        return Encoder.restore(self.saved["table"]) if "table" in self.saved else None

    @cached_property
    def images(self) -> Preprocess | None:
        return Preprocess(**self.saved["images"]) if "images" in self.saved else None

    @property
    def rules(self) -> Rules:
        """Format 1 saved a table's delimiter, but not the rules that it was read by."""
        return RULES[self.saved.get("rules", 1 if "delimiter" in self.saved else 2)]

    def axes(self) -> list[tuple[str, float, float]] | None:
        """Each input's name, mean and scale, if the inputs are plain numbers."""
        if self.encoder is None:
            return [(f"input {k + 1}", 0, 1) for k in range(self.task.input_shape[0])]
        numeric = [f for f in self.encoder.features if isinstance(f, Numeric)]
        if len(numeric) < len(self.encoder.features):
            return None
        return [(f.name, f.mean, f.std or 1) for f in numeric]

    def adopt(self, data: Data) -> Data:
        """``data`` under this task, if a model that was trained for it can take the data."""
        for what in ("input_shape", "classes", "target_width"):
            if (ours := getattr(self.task, what)) != (theirs := getattr(data.task, what)):
                raise InputError(
                    f"The trained model has {what} {str(ours)[:200]}, and this dataset has "
                    f"{str(theirs)[:200]}."
                )
        if data.preprocessing.get("table") != self.saved.get("table"):
            raise InputError(
                "This data is not encoded as the trained model's table was. Give the table as a "
                "TableSource, without calling load()."
            )
        return replace(data, task=self.task)

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        """``source`` is a path, or examples in memory. ``dtype`` is the model's float type."""
        if self.images is not None:
            return self._pictures(source, self.images)
        if self.encoder is not None:
            return self._rows(source, self.encoder, reading)
        if _is_path(source):
            source = _read_numbers(_existing(source), reading)
        return self._arrays(in_order(source, self.saved.get("columns", [])), dtype)

    def _pictures(self, source: Any, preprocess: Preprocess) -> Encoded:
        many = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        if not (items := list(source) if many else [source]):
            raise InputError("The input has no images.")
        if all(map(_is_path, items)):
            refs = [ref for item in items for ref in _image_files(_existing(item))]
            unscaled = preprocess.depth is None and self.saved.get("rules") == 2
            if unscaled and (ends := find_depth(refs)):
                log.warning("Training saw only 8-bit images, so these are scaled by their range.")
                preprocess = replace(preprocess, depth=ends)
            images = StreamedImages(refs=refs, preprocess=preprocess)
            return Encoded(images, {"file": [ref.name for ref in refs]})
        pixels = torch.from_numpy(
            np.stack([as_pixels(_image(x, preprocess), preprocess) for x in items])
        )
        return Encoded(StoredImages(pixels=pixels, preprocess=preprocess), _numbered(len(items)))

    def _rows(self, source: Any, encoder: Encoder, reading: ReadKeys) -> Encoded:
        source = _existing(source) if _is_path(source) else source
        names = [feature.name for feature in encoder.features]
        table = read_new_rows(source, names, reading, self.rules, self.saved)
        inputs = TensorInputs(encoder.encode(table))
        return Encoded(inputs, _numbered(len(table)) | id_columns(table, names, self.saved))

    def _arrays(self, source: Any, dtype: torch.dtype) -> Encoded:
        task = self.task
        batch = as_batch(source, dtype, None if task.parts is None else -1)
        given, shapes = named_parts(batch), task.parts or {"": task.input_shape}
        if set(shapes) - set(given):
            form = f"the inputs {listing(shapes)}" if task.parts else "one array"
            found = listing(given) or "one array"
            raise InputError(f"This model takes {form}, and was given {found}.")
        parts = {}
        for name, shape in shapes.items():
            part, label = given[name], f"input {name}".strip()
            # Several inputs are often padded sequences, whose length is free.
            fits = part.ndim == len(shape) + 1 if task.parts else list(part.shape[1:]) == shape
            if not (fits and part.ndim and len(part)):
                raise InputError(
                    f"Each {label} must have shape {shape}, and the whole has {list(part.shape)}."
                )
            if len(bad := (~part.isfinite()).nonzero()):
                raise InputError(f"Row {int(bad[0, 0]) + 1} of the {label} has NaN or infinity.")
            parts[name] = part if task.integers is None or name in task.integers else part.to(dtype)
        if len(lengths := {len(part) for part in parts.values()}) > 1:
            raise InputError(f"The inputs need one length, and have {listing(sorted(lengths))}.")
        if isinstance(batch, Tensor):
            return Encoded(TensorInputs(parts[""]), _numbered(len(batch)))
        several = SeveralInputs(parts if isinstance(batch, dict) else tuple(parts.values()))
        return Encoded(several, _numbered(lengths.pop()))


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


def _read_numbers(path: Path, reading: ReadKeys) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        table = read_table(path, reading)
        return np.stack([table.strict_numbers(name) for name in table.columns], 1)
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a plain array: {first_line(error)}") from None
