"""The examples that a run's model has seen, as hashes, in ``fitted.npz``."""

from dataclasses import dataclass
from zipfile import BadZipFile

import numpy as np

from riskrun.data.hashing import combine, hash_names
from riskrun.data.images.pixels import ImageInputs
from riskrun.data.split import Split
from riskrun.files import write_arrays
from riskrun.runs.run import RunFolder

_FILE = "fitted.npz"


@dataclass
class Fitted:
    """A hash of each example, and of its id. An image file counts by its bytes alone."""

    examples: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, split: Split) -> "Fitted":
        files = split.inputs.file_hashes if isinstance(split.inputs, ImageInputs) else None
        return cls(split.hashes() if files is None else files, hash_names(split.ids))

    @classmethod
    def joined(cls, parts: list["Fitted"]) -> "Fitted":
        """All of them, with an example that comes again under its own id counted once."""
        examples = np.concatenate([part.examples for part in parts])
        ids = np.concatenate([part.ids for part in parts])
        first = np.unique(combine(examples, ids), return_index=True)[1]
        return cls(examples[first], ids[first])

    @classmethod
    def read(cls, run: RunFolder) -> "Fitted | None":
        """None if the run does not say, as those of format 1 do not."""
        try:
            with np.load(run.path / _FILE) as saved:
                return cls(saved["examples"], saved["ids"])
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None

    def write(self, run: RunFolder) -> None:
        write_arrays(run.path / _FILE, {"examples": self.examples, "ids": self.ids})
