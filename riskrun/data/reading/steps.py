"""The steps of reading in which format 1 has its own way."""

from pathlib import Path
from typing import IO

from riskrun.data.columns.table import Table
from riskrun.data.dialect import Dialect
from riskrun.data.reading import delimiters
from riskrun.data.reading.formats import parquet
from riskrun.data.reading.layout import Layout


class Steps:
    layout = Layout

    def find_delimiter(self, lines: list[str], dialect: Dialect) -> str:
        return delimiters.find_delimiter(lines, dialect)

    def tidy(self, text: bytes, delimiter: str) -> bytes:
        return delimiters.single_spaced(text) if delimiter == " " else text

    def read_parquet(self, path: Path, file: IO[bytes], dialect: Dialect) -> Table:
        return parquet.read_parquet(path, file, dialect)

    def preview_parquet(
        self, path: Path, file: IO[bytes], dialect: Dialect
    ) -> tuple[Table, int] | None:
        return parquet.first_rows(path, file, dialect)
