"""The examples that a run's model has seen, as hashes, in ``fitted.npz``."""

from dataclasses import dataclass, field
from itertools import zip_longest
from zipfile import BadZipFile

import numpy as np

from riskrun.data.hashing import combine, hash_names
from riskrun.data.images.pixels import ImageInputs
from riskrun.data.split import Split
from riskrun.data.text_inputs import TextInputs
from riskrun.files import write_arrays
from riskrun.runs.run import RunFolder

_FILE = "fitted.npz"


@dataclass
class Fitted:
    """A hash of each example, and of its id. An image file counts by its bytes alone.

    ``texts`` has the same for each column that a network was fine-tuned on. As a backbone, that
    network knows those texts beside any other columns, and under any target.
    """

    examples: np.ndarray
    ids: np.ndarray
    texts: list["Fitted"] = field(default_factory=list)

    @classmethod
    def of(cls, split: Split, with_texts: bool = False) -> "Fitted":
        inputs, ids = split.inputs, hash_names(split.ids)
        files = inputs.file_hashes if isinstance(inputs, ImageInputs) else None
        columns = inputs.texts.T if with_texts and isinstance(inputs, TextInputs) else ()
        texts = [cls(hash_names(column), ids) for column in columns]
        return cls(split.hashes() if files is None else files, ids, texts)

    @classmethod
    def joined(cls, parts: list["Fitted"]) -> "Fitted":
        """All of them, with an example that comes again under its own id counted once."""
        examples = np.concatenate([part.examples for part in parts])
        ids = np.concatenate([part.ids for part in parts])
        first = np.unique(combine(examples, ids), return_index=True)[1]
        columns = zip_longest(*(part.texts for part in parts))
        texts = [cls.joined([*filter(None, column)]) for column in columns]
        return cls(examples[first], ids[first], texts)

    @classmethod
    def read(cls, run: RunFolder) -> "Fitted | None":
        """None if the run does not say, as those of format 1 do not."""
        try:
            with np.load(run.path / _FILE) as saved:
                columns = range(sum(name.startswith("texts_") for name in saved))
                texts = [cls(*saved[f"texts_{k}"]) for k in columns]
                return cls(saved["examples"], saved["ids"], texts)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None

    def write(self, run: RunFolder) -> None:
        texts = {f"texts_{k}": np.stack([x.examples, x.ids]) for k, x in enumerate(self.texts)}
        write_arrays(run.path / _FILE, {"examples": self.examples, "ids": self.ids, **texts})
