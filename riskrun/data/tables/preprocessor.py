"""What a run keeps of its table, in order to read and encode new rows like its training rows."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riskrun.data.keys import ReadKeys
from riskrun.data.preprocessor import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.data.tables.encoder import Categorical, Encoder, Feature, Numeric
from riskrun.data.tables.familiar import Limits, as_numbers, training_range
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
        ids = table.id_columns(self.encoder.names, saved.get("target", ""), saved.get("ids", ()))
        return Encoded(inputs, numbered(len(table)) | ids, self._unfamiliar_rows(table))

    @cached_property
    def limits(self) -> list[Limits]:
        """Each feature's familiar values."""
        return [Limits.of(feature, self.saved) for feature in self.encoder.features]

    def _unfamiliar_rows(self, table: Table) -> np.ndarray:
        """A mask of the rows with an unfamiliar input.

        A file is refused if such a column has only gaps. Rows in memory are not, since they may be
        any few requests that a server has batched.
        """
        unfamiliar, examples = np.zeros(len(table), bool), []
        for feature, limits in zip(self.encoder.features, self.limits, strict=True):
            name, values = feature.name, as_numbers(table, feature)
            if not (outside := limits.exclude(values)).any():
                continue
            if isinstance(table.path, Path) and len(table) > 1 and np.isnan(values).all():
                raise InputError(
                    f"{table.path}: column {name!r} is empty, and the model never saw a row "
                    f"without it. Fill it in, or train a model with 'dataset.drop=[{name}]'."
                )
            unfamiliar |= outside
            if isinstance(feature, Categorical):  # encoding has named the unseen categories
                outside = outside & np.isnan(values)
            if outside.any():
                examples.append(self._example(feature, values, outside))
        if examples:
            log.warning(
                "%s: %d row(s) are unfamiliar, so their predictions may be far off: row %s. For "
                "example, %s.",
                table.path,
                unfamiliar.sum(),
                listing(np.flatnonzero(unfamiliar) + 1, 5),
                "; ".join(examples[:3]),
            )
        return unfamiliar

    def _example(self, feature: Feature, values: np.ndarray, outside: np.ndarray) -> str:
        """What is unfamiliar about one column."""
        if len(gaps := np.flatnonzero(outside & np.isnan(values))):
            return f"{feature.name!r} in row {listing(gaps + 1, 3)} is missing, unlike in training"
        row = outside.argmax()
        place = f"{feature.name!r} in row {row + 1}"
        if not isinstance(feature, Numeric):
            return f"{place} is far from the dates of training"
        least, most = training_range(feature, self.saved)
        return f"{place} is {values[row]:g}, where training had about {least:g} to {most:g}"
