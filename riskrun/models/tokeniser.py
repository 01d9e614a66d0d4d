"""A tokeniser that a run can save, and that runs a network on texts in batches."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskrun.errors import InputError, require_extra
from riskrun.progress import log

#: The most tokens that go through a network at once, padding included, by the type of device.
BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
#: Texts of several lengths, on which a network shows whether padding changes its outputs.
_UNEVEN_TEXTS = (
    "it was due on the third of may and it is still not here",
    "my order",
    "no",
    "a b c",
)
#: The relative change in an output that is put down to rounding.
_ROUNDING = 2e-5
#: A network that shortens its sequence, as Funnel and CANINE do, can fail on fewer tokens.
_ENOUGH_TOKENS = 8

#: A text, or a sentence pair.
Row = str | tuple[str, str]


class _Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    is_cut: bool


def check_max_tokens(max_tokens: int, least: int, most: int | None, name: str) -> None:
    if not least <= max_tokens <= (most or max_tokens):
        span = f"{least} to {most}" if most else f"at least {least}"
        raise InputError(
            f"dataset.max_tokens={max_tokens} does not suit {name}, which takes {span}."
        )


def batches_by_length(
    lengths: Sequence[int], max_tokens: int, max_size: int = sys.maxsize, pads: bool = True
) -> Iterator[np.ndarray]:
    """The positions of sequences in batches of similar ``lengths``, so that little is padding.

    A batch of several has at most ``max_tokens`` with its padding. The longest come first. Unless
    it ``pads``, a batch has sequences of just one length.

    >>> [batch.tolist() for batch in batches_by_length([2, 9, 3, 4], max_tokens=8)]
    [[1], [3, 2], [0]]
    >>> [batch.tolist() for batch in batches_by_length([2, 3, 2], max_tokens=9, pads=False)]
    [[1], [0, 2]]
    """
    sizes = np.array(lengths, int)
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        longest = sizes[order[0]]
        batch = order[: max(1, min(max_size, max_tokens // max(longest, 1)))]
        batch = batch if pads else batch[sizes[batch] == longest]
        yield batch
        order = order[len(batch) :]


def definition_of(loaded: Any) -> str | dict[str, str]:
    """A transformers tokeniser as JSON for the tokenizers library, or else as its saved files."""
    if (backend := getattr(loaded, "backend_tokenizer", None)) is not None:
        return backend.to_str()
    with TemporaryDirectory() as folder:
        loaded.save_pretrained(folder)
        files = sorted(path for path in Path(folder).iterdir() if path.is_file())
        return {path.name: path.read_bytes().decode("latin-1") for path in files}


class _Compiled:
    """Encodes with the tokenizers library."""

    def __init__(self, definition: str, limit: int, cut_side: str) -> None:
        tokenizers = require_extra("tokenizers", "transformers", "A model for text")
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.enable_truncation(limit, direction=cut_side)

    def __call__(self, rows: list[Row]) -> list[_Tokens]:
        self._backend.encode_special_tokens = True  # so that "[SEP]" in a text is plain text
        encoded = self._backend.encode_batch(rows)
        return [_Tokens(text.ids, text.type_ids, bool(text.overflowing)) for text in encoded]

    def added_to_pair(self) -> int:
        return self._backend.num_special_tokens_to_add(is_pair=True)


class _InPython:
    """Encodes with one of the tokenisers that transformers has only in Python, such as ByT5's."""

    def __init__(self, files: dict[str, str], limit: int, cut_side: str) -> None:
        transformers = require_extra("transformers", "transformers", "A model for text")
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, Path(name).name).write_bytes(content.encode("latin-1"))
            self._loaded = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, split_special_tokens=True, truncation_side=cut_side
            )
        self._limit = limit

    def __call__(self, rows: list[Row]) -> list[_Tokens]:
        return [self._encode(*((row,) if isinstance(row, str) else row)) for row in rows]

    def _encode(self, *texts: str) -> _Tokens:
        found = self._loaded(*texts, return_token_type_ids=True, verbose=False)
        if is_cut := len(found["input_ids"]) > self._limit:
            options = {"truncation": True, "max_length": self._limit}
            found = self._loaded(*texts, return_token_type_ids=True, **options)
        return _Tokens(found["input_ids"], found["token_type_ids"], is_cut)

    def added_to_pair(self) -> int:
        return self._loaded.num_special_tokens_to_add(pair=True)


class Tokeniser:
    """Its plain dictionary ``state`` holds all that it needs.

    That is its ``definition``, the ``limit`` on a text's tokens and whether the user ``asked`` for
    it, the ``pad`` token, and the names of the model's ``inputs``. ``cut_side`` and ``pad_side``
    are on the right unless it states them. With a ``pad_side`` of None, nothing is padded.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self.state: dict[str, Any] = {"cut_side": "right", "pad_side": "right"} | state
        self._warn_of_cuts = not state["asked"]
        kind = _Compiled if isinstance(state["definition"], str) else _InPython
        self._encoder = kind(state["definition"], state["limit"], self.state["cut_side"])

    def cut_at(self, max_tokens: int, name: str) -> "Tokeniser":
        """A copy with a limit that is no higher. ``name`` is the model's, for the error message."""
        check_max_tokens(max_tokens, self._encoder.added_to_pair() + 1, self.state["limit"], name)
        return Tokeniser(self.state | {"limit": max_tokens, "asked": True})

    @torch.no_grad()
    def choose_padding(self, network: Callable[..., Tensor]) -> None:
        """Pad on a side where ``network``, on the CPU, gives each text the output it has alone.

        A tokeniser's own side is no guide, since on the left it shifts absolute positions. Some
        networks, such as FNet, see padding on either side.
        """
        encoded, cpu = self._encoder([*_UNEVEN_TEXTS]), torch.device("cpu")
        alone = self._outputs(network, encoded, cpu, None)

        def is_harmless(side: str) -> bool:
            change = self._outputs(network, encoded, cpu, side) - alone
            return bool(change.norm() <= _ROUNDING * alone.norm())

        self.state["pad_side"] = next(filter(is_harmless, ("right", "left")), None)

    def run(
        self, network: Callable[..., Tensor], texts: np.ndarray, device: torch.device
    ) -> Tensor:
        """The network's outputs for ``texts[rows, columns]``, computed in batches by length.

        Two columns are encoded as a sentence pair. Further ones are appended to the second.
        """
        rows = [row[0] if len(row) == 1 else (row[0], "\n".join(row[1:])) for row in texts]
        encoded = self._encoder(rows)
        if self._warn_of_cuts and any(text.is_cut for text in encoded):
            self._warn_of_cuts = False
            log.warning(
                "Only the %s %d tokens of a text are read, and some have more. "
                "dataset.max_tokens sets this limit.",
                "first" if self.state["cut_side"] == "right" else "last",
                self.state["limit"],
            )
        return self._outputs(network, encoded, device, self.state["pad_side"])

    def _outputs(
        self,
        network: Callable[..., Tensor],
        encoded: list[_Tokens],
        device: torch.device,
        side: str | None,
    ) -> Tensor:
        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).long().to(device, non_blocking=True)

        def of_batch(rows: np.ndarray, width: int) -> Tensor:
            inputs = self._padded([encoded[row] for row in rows], width, side)
            try:
                return network(**{name: on_device(part) for name, part in inputs.items()})
            except RuntimeError:
                if width >= _ENOUGH_TOKENS:
                    raise
            return of_batch(rows, _ENOUGH_TOKENS)

        budget = BATCH_TOKENS.get(device.type, BATCH_TOKENS["cpu"])
        lengths = [len(text.ids) for text in encoded]
        batches = list(batches_by_length(lengths, budget, pads=side is not None))
        outputs = [of_batch(rows, max(lengths[rows[0]], 1)) for rows in batches]
        return torch.cat(outputs)[on_device(np.concatenate(batches).argsort())]

    def _padded(
        self, encoded: list[_Tokens], width: int, side: str | None
    ) -> dict[str, np.ndarray]:
        """The model's inputs for a batch."""
        shape = len(encoded), width
        ids, types, mask = np.full(shape, self.state["pad"]), np.zeros(shape), np.zeros(shape)
        for row, text in enumerate(encoded):
            length = max(len(text.ids), 1)  # an empty text may have no token at all
            span = slice(-length, None) if side == "left" else slice(length)
            mask[row, span] = 1
            if text.ids:
                ids[row, span], types[row, span] = text.ids, text.types
        optional = {"token_type_ids": types} if "token_type_ids" in self.state["inputs"] else {}
        return {"input_ids": ids, "attention_mask": mask, **optional}
