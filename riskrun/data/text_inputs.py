"""A table's rows with free text in them, and the form in which a model gets the texts."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from riskrun.data.hashing import combine, hash_names
from riskrun.data.inputs import Inputs, TensorInputs, digest

#: Ends each text. UTF-8 never has this byte.
_END = b"\xff"
#: The search for copies compares this many of a text's words, and the rest as one more word.
_WORDS = 12


def pack(texts: Iterable[str]) -> Tensor:
    """Texts as one row of bytes, which stays on the CPU."""
    joined = b"".join(text.encode(errors="replace") + _END for text in texts)
    return torch.from_numpy(np.frombuffer(joined, np.uint8).copy())


def unpack(packed: Tensor, columns: int = 1) -> np.ndarray:
    """The texts again, as ``[rows, columns]``."""
    texts = [part.decode() for part in packed.cpu().numpy().tobytes().split(_END)[:-1]]
    return np.array(texts, object).reshape(-1, columns)


def _word_codes(text: str) -> list[int]:
    """A hash of each word, small enough for a float32 to hold exactly."""
    words = text.encode(errors="replace").split(maxsplit=_WORDS)
    return [zlib.crc32(word) % 2**24 for word in words] + [0] * (_WORDS + 1 - len(words))


@dataclass
class Strings(Inputs):
    """Texts alone. A batch is their bytes, row after row."""

    texts: np.ndarray
    resident = False

    def fetch(self, index: Tensor, key: int | None = None) -> Tensor:
        return pack(self.texts[index.cpu().numpy()].ravel())

    def take(self, rows: np.ndarray) -> "Strings":
        return Strings(self.texts[rows])

    def digest(self) -> str:
        return digest(self.hashes(len(self.texts)))

    def hashes(self, count: int) -> np.ndarray:
        return combine(*map(hash_names, self.texts[:count].T))


@dataclass
class TextInputs(Inputs):
    """``texts`` is ``[rows, text columns]``, and ``columns`` has the other inputs, if any."""

    columns: TensorInputs
    texts: np.ndarray
    resident = False

    def _columns(self, index: Tensor) -> Tensor:
        return self.columns.fetch(index.to(self.columns.values.device, non_blocking=True))

    def fetch(self, index: Tensor, key: int | None = None) -> dict[str, Tensor]:
        return {"columns": self._columns(index), "texts": Strings(self.texts).fetch(index)}

    def take(self, rows: np.ndarray) -> "TextInputs":
        return TextInputs(self.columns.take(rows), self.texts[rows])

    def to(self, device: torch.device) -> "TextInputs":
        return replace(self, columns=self.columns.to(device))

    def digest(self) -> str:
        return digest(self.hashes(len(self.texts)))

    def hashes(self, count: int) -> np.ndarray:
        others = self.columns.to(torch.device("cpu")).hashes(count)
        return combine(others, Strings(self.texts).hashes(count))

    def numbers(self, index: Tensor) -> list[Tensor]:
        codes = [_word_codes(text) for text in self.texts[index.cpu().numpy()].ravel()]
        return [self._columns(index), torch.tensor(codes).float().view(len(index), -1)]
