"""What a file of predictions was made from, so that it is never joined to other rows."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskrun import files
from riskrun.data.reading.reader import Table, read_table
from riskrun.errors import InputError
from riskrun.keys.data import ReadKeys
from riskrun.progress import silenced

#: It lies beside the predictions. It is hidden, so that their folder holds no second table.
NAME = ".predicted.json"


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def note_provenance(
    predictions: Path, run: Path, checkpoint: str, given: Any, reading: Mapping[str, Any]
) -> None:
    """Record that a run's model made these predictions from the input ``given``."""
    path = files.full_path(given) if isinstance(given, str | os.PathLike) else None
    is_file = path is not None and path.is_file()
    record = {
        "predictions": predictions.name,
        "run": str(run.resolve()),
        "checkpoint": checkpoint,
        "input": str(path) if is_file else None,
        "input_sha256": _fingerprint(path) if path is not None and is_file else None,
        "reading": ReadKeys.build(reading).plain(),
    }
    files.write_json(predictions.with_name(NAME), record)


@dataclass
class Provenance:
    run: Path
    checkpoint: str
    _input: Path | None
    _fingerprint: str | None
    _reading: ReadKeys

    @classmethod
    def of(cls, predictions: Path) -> "Provenance | None":
        """None unless ``riskrun predict`` wrote this file, and its note is beside it."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(predictions.with_name(NAME).read_text("utf-8"))
            if record["predictions"] == predictions.name:
                path = Path(record["input"]) if record["input"] else None
                run, reading = Path(record["run"]), ReadKeys.pick(record["reading"])
                return cls(run, record["checkpoint"], path, record["input_sha256"], reading)
        return None

    def input_table(self, rows: int) -> Table | None:
        """The input, if it is a table of so many rows that is still as it was."""
        with suppress(OSError, InputError), silenced():
            if self._input is not None and _fingerprint(self._input) == self._fingerprint:
                table = read_table(self._input, self._reading)
                return table if len(table) == rows and table.has_header else None
        return None
