"""What a run keeps of its table, in order to read and encode new rows like its training rows."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from riskrun.data.keys import ReadKeys
from riskrun.data.preprocessor import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.data.tables.encoder import Encoder, Feature, Numeric, Text
from riskrun.data.tables.reader import READERS, TableReader
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, listing
from riskrun.progress import log


class TablePreprocessor(Preprocessor):
    """Reads and encodes new rows as the training rows were."""

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.restore(self.saved["table"])

    @property
    def reader(self) -> TableReader:
        return READERS[self.saved.get("reader")]

    def axes(self) -> list[tuple[str, float, float]] | None:
        numeric = [f for f in self.encoder.features if isinstance(f, Numeric)]
        if len(numeric) < len(self.encoder.features):
            return None
        return [(f.name, f.mean, f.std or 1) for f in numeric]

    def read_rows(self, source: Any, keys: ReadKeys, also: Sequence[str] = ()) -> Table:
        """A path, or rows in memory, that should have the inputs and ``also`` these columns."""
        table = self.reader.read_like(source, [*self.encoder.names, *also], keys, self.saved)
        table.dialect.cuts.update(self.saved.get("cuts", {}))
        return table

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        table = self.read_rows(existing(source) if is_path(source) else source, reading)
        inputs, saved = self.encoder.inputs(table), self.saved
        self._check_gaps(table)
        self._warn_of_far_values(table)
        ids = table.id_columns(self.encoder.names, saved.get("target", ""), saved.get("ids", ()))
        return Encoded(inputs, numbered(len(table)) | ids)

    def _check_gaps(self, table: Table) -> None:
        """Refuse an empty column, and warn of single gaps, in inputs that training always had."""
        complete, with_gaps = self.saved.get("complete", ()), []
        for feature in self.encoder.features:
            if feature.name in complete and (gaps := _gaps(table, feature)).any():
                if len(table) > 1 and gaps.all():
                    raise InputError(
                        f"{table.path}: column {feature.name!r} is empty, and the model never saw "
                        "a row without it. Fill it in, or train a model with "
                        f"'dataset.drop=[{feature.name}]'."
                    )
                with_gaps.append(f"{feature.name!r} in row {listing(np.flatnonzero(gaps) + 1, 3)}")
        if with_gaps:
            log.warning(
                "%s lacks values that training always had, so predictions may be far off: %s.",
                table.path,
                "; ".join(with_gaps[:3]),
            )

    def _warn_of_far_values(self, table: Table) -> None:
        """Warn of numbers outside their training range by more than half of that range's width."""
        examples, is_far = [], np.zeros(len(table), bool)
        for name, (least, most) in self.saved.get("ranges", {}).items():
            values = table.numbers(table.find(name, "the training table")).values
            margin = (most - least) / 2
            if (outside := (values < least - margin) | (values > most + margin)).any():
                is_far |= outside
                value = values[outside.argmax()]
                usual = f"{least:g} to {most:g}"
                examples.append(f"{name!r} is {value:g} where training had about {usual}")
        if examples:
            log.warning(
                "%s: %d row(s) lie far outside the training data, so their predictions may be far "
                "off: row %s. For example, %s.",
                table.path,
                is_far.sum(),
                listing(np.flatnonzero(is_far) + 1, 5),
                listing(examples, 3),
            )


def _gaps(table: Table, feature: Feature) -> np.ndarray:
    """A mask of the rows in which an input is missing."""
    name = table.find(feature.name, "the training table")
    if isinstance(feature, Numeric):
        return np.isnan(table.numbers(name).values)
    text = table.column(name).text
    is_gap = text.lengths == 0 if isinstance(feature, Text) else text.among(table.dialect.gaps)
    return is_gap[text.codes]


def complete_inputs(
    table: Table, encoder: Encoder, rows: np.ndarray, earlier: list[str] | None
) -> list[str]:
    """The inputs that are missing neither in ``rows`` nor in a parent run's rows."""
    features = (x for x in encoder.features if earlier is None or x.name in earlier)
    return [x.name for x in features if not ((gaps := _gaps(table, x)).any() and gaps[rows].any())]


def training_ranges(
    table: Table, encoder: Encoder, rows: np.ndarray, earlier: dict[str, list[float]], min_rows: int
) -> dict[str, list[float]]:
    """The range of each varying number, in ``rows`` or a parent run's rows."""
    ranges = {}
    for feature in encoder.features:
        if isinstance(feature, Numeric) and feature.std:
            own = table.numbers(table.find(feature.name, "the training table")).values[rows]
            if ends := _round_range(own[~np.isnan(own)], min_rows) + earlier.get(feature.name, []):
                ranges[feature.name] = [min(ends), max(ends)]
    return ranges


def _round_range(values: np.ndarray, rank: int) -> list[float]:
    """Round numbers beyond the ``rank``-th least and greatest value, if there is room between.

    The extremes themselves would be single rows' values.

    >>> _round_range(np.array([-900, 3.7, 20.1, 61.3, 5000]), 2)
    [0.0, 70.0]
    """
    if len(values) < 2 * rank:
        return []
    low, high = (float(np.partition(values, k)[k]) for k in (rank - 1, -rank))
    if high - low < 1e-300:
        return []
    step = 10.0 ** math.floor(math.log10((high - low) / 5))
    return [float(f"{k * step:.15g}") for k in (math.floor(low / step), math.ceil(high / step))]
