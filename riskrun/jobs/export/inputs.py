"""An exported model's first steps, from raw columns, pixels or arrays to the model's inputs."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Container
from datetime import timedelta, timezone
from itertools import accumulate, islice
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskrun.data.images.inputs import StoredImages
from riskrun.data.inputs import Batch
from riskrun.data.keys import ReadKeys
from riskrun.data.preprocessor import Preprocessor
from riskrun.data.tables.dates import DAY, calendar
from riskrun.data.tables.dialect import Dialect
from riskrun.data.tables.encoder import Calendar, Categorical, Numeric
from riskrun.data.tables.familiar import Limits, as_numbers, training_range
from riskrun.data.tables.labels import Spellings
from riskrun.data.tables.numbers import to_number
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.errors import InputError
from riskrun.progress import silenced

#: Some inputs in two forms: for ``predict``, and for onnxruntime.
Trial = tuple[Any, dict[str, np.ndarray]]


class RawInputs(ABC):
    """The inputs of an exported model. ``schema`` has an entry for each."""

    schema: list[dict[str, Any]]
    #: How far an output may be from that of ``predict``, as a share of the target's spread.
    tolerance: ClassVar[float] = 1e-4
    trials_are: ClassVar[str]

    @abstractmethod
    def example(self) -> list[Tensor]:
        """The tensors with which :meth:`batch` is traced."""

    @abstractmethod
    def batch(self, *raw: Tensor) -> Batch:
        """The model's inputs."""

    @abstractmethod
    def trials(self, rng: np.random.Generator) -> list[Trial]:
        """Made-up inputs, so that checking needs no data."""

    def columns(self, *raw: Tensor) -> dict[str, Tensor]:
        """The outputs that depend on the inputs alone."""
        return {}


def raw_inputs(preprocessor: Preprocessor, dtype: torch.dtype = torch.float32) -> RawInputs:
    """``dtype`` is the model's float type."""
    if isinstance(preprocessor, TablePreprocessor):
        return Columns(preprocessor)
    return Arrays(preprocessor, dtype) if preprocessor.images is None else Pixels(preprocessor)


#: Each part of a date repeats after so many steps of so many seconds.
_CYCLES = {"month": (146_097, DAY), "weekday": (7, DAY), "hour": (24, 3600.0)}


class Columns(RawInputs):
    """A table. torch gets one matrix ``[rows, inputs]``, in the form of :func:`as_numbers`.

    After the table's columns come the offsets from UTC of any dates that had some in training.
    ``codes`` has the number for each string that a column of categories knows. Categories and the
    parts of dates then go through tables, which the encoder itself fills.
    """

    tolerance = 1e-5
    trials_are = "rows, with gaps, unseen categories and far values"

    def __init__(self, preprocessor: TablePreprocessor) -> None:
        self.preprocessor, self.features = preprocessor, preprocessor.encoder.features
        self.schema = [*map(self._describe, self.features, preprocessor.limits)]
        self._zoned = preprocessor.saved.get("zoned", [])
        for date in self._zoned:
            name = unused_name(f"{date}_offset", [entry["name"] for entry in self.schema])
            entry = {"name": name, "kind": "offset", "type": "float64", "shape": ["rows"]}
            self.schema.append(entry | {"of": date})
        self._gaps = Dialect(ReadKeys(missing=preprocessor.saved.get("missing"))).gaps
        self.codes = {x.name: self._codes(x) for x in self.features if isinstance(x, Categorical)}
        markers = (to_number(cell, ".") for cell in sorted(self._gaps))
        self._markers = [*filter(np.isfinite, markers)]

    def _describe(self, feature: Any, limits: Limits) -> dict[str, Any]:
        entry = {"name": feature.name, "kind": "category", "type": "string", "shape": ["rows"]}
        if isinstance(feature, Categorical):
            entry["categories"] = [label for label in feature.categories if label]
            entry["rare"] = round(feature.unnamed_share, 2)
        else:
            entry |= {"kind": "number" if isinstance(feature, Numeric) else "date"}
            entry |= {"type": "float64", "range": training_range(feature, self.preprocessor.saved)}
            entry["familiar"] = [limits.low, limits.high]
        return entry | {"gaps": not limits.complete}

    def _codes(self, feature: Categorical) -> dict[str, float]:
        """The categories and the gaps in their usual spellings, as ``predict`` reads them."""
        labels = [*feature.categories, *sorted(self._gaps), "NaN", "true", "false"]
        cells = [*dict.fromkeys(cell for label in labels for cell in _spellings(label))]
        with silenced():
            table = self.preprocessor.read_rows({feature.name: cells}, ReadKeys())
            codes = zip(cells, as_numbers(table, feature).tolist(), strict=True)
        return {cell: code for cell, code in codes if code != -1}

    def example(self) -> list[Tensor]:
        return [torch.zeros(3, len(self.schema), dtype=torch.float64)]

    def _with_gaps(self, matrix: Tensor) -> Tensor:
        """The table's columns. Infinity is a gap, and so is an amount in ``dataset.missing``."""
        values = matrix[:, : len(self.features)] if self._zoned else matrix
        values = values.masked_fill(values.abs() == np.inf, np.nan)  # isinf exports as float32
        is_amount = [isinstance(feature, Numeric) for feature in self.features]
        for marker in self._markers:
            markers = values.new_tensor([marker if x else np.nan for x in is_amount])
            values = values.masked_fill(values == markers, np.nan)
        return values

    def columns(self, *raw: Tensor) -> dict[str, Tensor]:
        fields = zip(*self.preprocessor.limits, strict=True)
        limits = Limits(*(torch.from_numpy(np.array(field)) for field in fields))
        return {"unfamiliar": limits.exclude(self._with_gaps(raw[0])).any(1)}

    def batch(self, *raw: Tensor) -> Tensor:
        values, count = self._with_gaps(raw[0]), len(self.features)
        # All columns are scaled at once, which is quicker. The categories' results are not used.
        numbers = [[getattr(x, k, None) for x in self.features] for k in ("fill", "mean", "std")]
        fill, mean, std = np.array(numbers, float)
        fill, mean, std = map(torch.from_numpy, (fill, mean, np.where(std, std, np.inf)))
        blocks = [((torch.where(values.isnan(), fill, values) - mean) / std).float()]
        if self.codes:
            blocks.append(self._category_inputs(values))
        order: list[int] = []
        end = sum(block.shape[1] for block in blocks)
        categories = iter(range(count, end))
        for k, feature in enumerate(self.features):
            order += islice(categories, feature.width) if feature.name in self.codes else [k]
            if isinstance(feature, Calendar):
                clock = values[:, k]
                if feature.name in self._zoned:
                    offsets = raw[0][:, count + self._zoned.index(feature.name)]
                    clock = clock + offsets.masked_fill(offsets.isnan(), 0)
                blocks += _calendar_inputs(feature, clock)
            start, end = end, sum(block.shape[1] for block in blocks)
            order += range(start, end)
        return torch.cat(blocks, 1).index_select(1, torch.tensor(order))

    def _category_inputs(self, values: Tensor) -> Tensor:
        """The inputs of all columns of categories, in one look-up. Each input has a table."""
        tables, columns = [], []
        for k, feature in enumerate(self.features):
            if isinstance(feature, Categorical):
                inputs = np.zeros((len(feature.categories) + 1, feature.width), np.float32)
                feature.place(np.arange(len(inputs)) - 1, inputs)
                tables += [*inputs.T]
                columns += [k] * feature.width
        firsts = torch.tensor([*accumulate(map(len, tables[:-1]), initial=1)])  # after that of -1
        positions = torch.where(values.isnan(), -1, values).long()
        positions = positions.index_select(1, torch.tensor(columns))
        return torch.from_numpy(np.concatenate(tables))[positions + firsts]

    def trials(self, rng: np.random.Generator) -> list[Trial]:
        """Half of the rows are like training's. In the others, a tenth of the cells are not."""
        count, feed = 1000, {}
        frame: dict[str, Any] = {}
        for feature, entry in zip(self.features, self.schema, strict=False):
            is_odd = rng.random(count) < np.resize([0, 0.1], count)
            if isinstance(feature, Categorical):
                odd = rng.choice([*self.codes[feature.name], "unseen"], count)
                odd = np.where(rng.random(count) < 0.5, odd, rng.choice(["", "unseen"], count))
                usual = rng.choice(feature.categories or ["unseen"], count)
                values = np.where(is_odd, odd, usual).astype(object)
            else:
                low, high = entry["range"]
                far = low + (high - low or 1) * rng.uniform(-2, 3, count) ** 3
                odd = np.where(rng.random(count) < 0.5, far, np.nan)
                values = np.where(is_odd, odd, rng.uniform(low, high, count))
            frame[feature.name] = feed[feature.name] = values
            if isinstance(feature, Calendar):  # pandas holds the years 1678 to 2261
                feed[feature.name] = values.clip(-9e9, 9e9).round()
                frame[feature.name] = pd.to_datetime(feed[feature.name], unit="s")
        for entry in self.schema[len(self.features) :]:
            date, offset = entry["of"], timedelta(minutes=15 * int(rng.integers(4, 48)))
            frame[date] = frame[date].tz_localize("UTC").tz_convert(timezone(offset))
            feed[entry["name"]] = np.full(count, offset.total_seconds())
        rows, first = pd.DataFrame(frame), {name: values[:1] for name, values in feed.items()}
        return [(rows, feed), (rows[:1], first)]


def unused_name(name: str, taken: Container[str]) -> str:
    """``name`` with as many trailing underscores as it needs not to be ``taken``."""
    return unused_name(f"{name}_", taken) if name in taken else name


def _spellings(label: str) -> list[str]:
    """How a program may write a label. ONNX can look a string up, but cannot portably tidy it."""
    plain = Spellings().key(label, exact=False)  # 1 for 01, 1.0 or true; straight quotes
    cases = [label.lower(), label.upper(), label.title(), label.capitalize()]
    typography = [label.replace("'", "’"), label.replace("’", "'")]
    numbers = [f"{plain}.0"] if plain.lstrip("-").isdigit() else []
    decomposed = unicodedata.normalize("NFD", label)
    return [label, f" {label}", f"{label} ", plain, decomposed, *cases, *typography, *numbers]


def _calendar_inputs(feature: Calendar, seconds: Tensor) -> list[Tensor]:
    """The indicators of each part of these dates."""
    blocks, is_gap = [], seconds.isnan()
    for part, inputs in feature.lookups().items():
        steps, length = _CYCLES[part]
        cycle = torch.from_numpy(calendar(np.arange(steps) * length)[part].astype(np.int8))
        values = cycle[(seconds.masked_fill(is_gap, 0) / length).floor().long() % steps].long()
        blocks.append(torch.from_numpy(inputs).float()[(values + 1).masked_fill(is_gap, 0)])
    return blocks


#: Pillow's filters by name: how far each reaches, and its weight at a distance within that.
_FILTERS = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, lambda x: torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, _cubic_lobe(x))),
}


def _cubic_lobe(x: Tensor) -> Tensor:
    return (((x - 5) * x + 8) * x - 4) * -0.5


class Pixels(RawInputs):
    """Images of any one size, which are scaled and cut to the same bytes as by ``as_pixels``."""

    trials_are = "images of several sizes"

    def __init__(self, preprocessor: Preprocessor) -> None:
        assert preprocessor.images is not None
        self.steps = steps = preprocessor.images
        if steps.interpolation not in _FILTERS:
            raise InputError(
                f"This network resizes images by the filter {steps.interpolation}, which cannot be "
                f"exported. Choose one that uses {' or '.join(_FILTERS)}."
            )
        entry: dict[str, Any] = {"name": "image", "kind": "image", "type": "uint8"}
        entry |= {"shape": ["rows", "height", "width", 3], "size": steps.crop}
        self.schema = [entry | ({"depth": steps.depth} if steps.depth else {})]

    def example(self) -> list[Tensor]:
        return [torch.zeros(2, 37, 41, 3, dtype=torch.uint8)]

    def batch(self, *raw: Tensor) -> Tensor:
        (images,), steps = raw, self.steps
        rows, columns = (torch.arange(side).double() + 0.5 for side in images.shape[1:3])
        sides = torch.stack([rows[-1], columns[-1]]) + 0.5
        if steps.fit == "squash":
            scaled = sides.new_full((2,), steps.resize)
        elif steps.fit == "border":
            scaled = (sides / (sides.amax(0) / steps.resize)).round().clamp(min=1)
        else:
            scaled = (sides * steps.resize / sides.amin(0)).floor()
        pixels, inside = images.permute(0, 3, 1, 2).double(), []
        is_padded = torch.tensor(steps.fit != "center")
        for axis, centres in ((1, columns), (0, rows)):
            margin = (scaled[axis] - steps.crop) / 2
            start = torch.where((margin < 0) & is_padded, margin.ceil(), margin.round())
            kept = start + torch.arange(steps.crop).double() + 0.5
            # Nothing is transposed for a product, as onnxruntime 1.23 cannot do so in float64.
            old, new = centres.unsqueeze(axis), kept.unsqueeze(1 - axis)
            weights = self._weights(old, new, sides[axis] / scaled[axis], 1 - axis)
            pixels = ((pixels @ weights if axis else weights @ pixels) + 0.5).floor().clamp(0, 255)
            inside.append((kept > 0) & (kept < scaled[axis]))
        colour = [round(255 * mean) if steps.fit == "border" else 0 for mean in steps.mean]
        is_inside = (inside[1][:, None] & inside[0])[..., None]
        pixels = torch.where(is_inside, pixels.permute(0, 2, 3, 1).float(), torch.tensor(colour))
        return StoredImages(pixels=pixels, preprocess=steps)._finish(pixels)

    def _weights(self, old: Tensor, new: Tensor, scale: Tensor, along: int) -> Tensor:
        """Each ``old`` pixel's weight in each ``new`` one, by their centres. The old lie ``along``.

        Pillow rounds the weights to 22 bits, and the pixels to bytes after each axis.
        """
        reach, weight_at = _FILTERS[self.steps.interpolation]
        distances = (old - new * scale).abs() / scale.clamp(min=1)
        weights = torch.where(distances < reach, weight_at(distances), 0)
        return (weights / weights.sum(along, keepdim=True) * 2**22).round() / 2**22

    def trials(self, rng: np.random.Generator) -> list[Trial]:
        side = self.steps.crop
        sizes = (
            (4, side, side),
            (1, 3 * side // 2, 2 * side + 1),
            (1, 3 * side // 4 + 1, side // 2 + 1),
        )
        images = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
        return [(batch, {"image": batch}) for batch in images]


class Arrays(RawInputs):
    """A user's own arrays, which reach the model as they are."""

    trials_are = "inputs"

    def __init__(self, preprocessor: Preprocessor, dtype: torch.dtype) -> None:
        self.task = task = preprocessor.task
        self.schema, floats = [], "float64" if dtype == torch.float64 else "float32"
        for name, shape in (task.parts or {"": task.input_shape}).items():
            kind = "int64" if name in (task.integers or ()) else floats
            entry = {"name": name or "input", "kind": "array", "type": kind}
            self.schema.append(entry | {"shape": ["rows", *shape]})
        if columns := preprocessor.saved.get("columns"):
            self.schema[0]["columns"] = columns

    def example(self) -> list[Tensor]:
        return [*map(torch.from_numpy, self._random(np.random.default_rng(0), 3).values())]

    def batch(self, *raw: Any) -> Batch:
        if (parts := self.task.parts) is None:
            return raw[0]
        return raw if all(map(str.isdigit, parts)) else dict(zip(parts, raw, strict=True))

    def _random(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Whole numbers are 0 or 1, which suit any embedding or mask."""

        def draw(entry: dict[str, Any]) -> np.ndarray:
            size, kind = (count, *entry["shape"][1:]), entry["type"]
            return (
                rng.integers(2, size=size) if kind == "int64" else rng.standard_normal(size, kind)
            )

        return {entry["name"]: draw(entry) for entry in self.schema}

    def trials(self, rng: np.random.Generator) -> list[Trial]:
        """Some are positive, for a module that takes a root or a logarithm."""
        feeds = [self._random(rng, count) for count in (32, 1)]
        feeds.append({name: abs(values) for name, values in self._random(rng, 32).items()})
        return [(self.batch(*feed.values()), feed) for feed in feeds]
