"""New rows of a table, read and encoded as the training rows were."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from riskrun.data.encoding.encoder import Encoder, Numeric
from riskrun.data.encoding.ranges import warn_of_far_values
from riskrun.data.preprocessing.base import Encoded, Preprocessor, existing, is_path, numbered
from riskrun.data.reading.new_rows import id_columns, read_new_rows
from riskrun.data.reading.reader import READERS, Reader, Table
from riskrun.keys.data import ReadKeys


class TablePreprocessor(Preprocessor):
    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.restore(self.saved["table"])

    @property
    def reader(self) -> Reader:
        return READERS[self.saved.get("reader")]

    @property
    def rules(self) -> Any:  # TRANSITION
        return self.reader.rules

    def read_rows(self, source: Any, keys: ReadKeys, also: Sequence[str] = ()) -> Table:
        table = read_new_rows(source, [*self.encoder.names, *also], keys, self.rules, self.saved)
        table.dialect.cuts.update(self.saved.get("cuts", {}))
        return table

    def axes(self) -> list[tuple[str, float, float]] | None:
        numeric = [f for f in self.encoder.features if isinstance(f, Numeric)]
        if len(numeric) < len(self.encoder.features):
            return None
        return [(f.name, f.mean, f.std or 1) for f in numeric]

    def encode(self, source: Any, reading: ReadKeys, dtype: torch.dtype) -> Encoded:
        source = existing(source) if is_path(source) else source
        names = self.encoder.names
        table = read_new_rows(source, names, reading, self.rules, self.saved)
        inputs = self.encoder.inputs(table)
        warn_of_far_values(table, self.saved.get("ranges", {}))
        return Encoded(inputs, numbered(len(table)) | id_columns(table, names, self.saved))
