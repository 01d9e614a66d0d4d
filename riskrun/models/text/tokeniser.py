"""A Hugging Face tokeniser that a run can save, and running a network on texts of any length."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskrun.errors import InputError, require_extra
from riskrun.progress import log

#: The most tokens that go through a network at once, padding included.
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}
#: The limit of a model that states none.
USUAL_LIMIT = 512
_UNSTATED = 1_000_000


def _check_limit(asked: int, least: int, most: int | None, name: str) -> None:
    if not least <= asked <= (most or asked):
        span = f"{least} to {most}" if most else f"at least {least}"
        raise InputError(f"dataset.max_tokens={asked} does not suit {name}, which takes {span}.")


def token_limit(loaded: Any, config: Any, name: str, asked: int | None, own: int | None) -> int:
    """``asked`` is ``dataset.max_tokens``, and ``own`` the length that the model was made for."""
    stated = loaded.model_max_length, getattr(config, "max_position_embeddings", None)
    most = min((limit for limit in stated if limit and 0 < limit < _UNSTATED), default=None)
    if asked is not None:
        _check_limit(asked, loaded.num_special_tokens_to_add(pair=True) + 1, most, name)
    return asked or min(own or USUAL_LIMIT, most or _UNSTATED)


def _runs(lengths: list[int], budget: int) -> Iterator[slice]:
    """Stretches of the falling ``lengths`` that fit the budget when padded to their first."""
    start = 0
    while start < len(lengths):
        stop = start + max(1, budget // max(lengths[start], 1))
        yield slice(start, stop)
        start = stop


class Tokeniser:
    """``saved`` has its ``definition``, ``limit`` and ``pad`` token, and the model's ``inputs``.

    Unless the limit was ``asked`` for, it says once that it cuts texts.
    """

    def __init__(self, saved: dict[str, Any]) -> None:
        tokenizers = require_extra("tokenizers", "transformers", "A model for text")
        self.saved, self._has_told = saved, saved["asked"]
        self._own = tokenizers.Tokenizer.from_str(saved["definition"])
        self._own.no_padding()
        self._own.enable_truncation(saved["limit"])

    @classmethod
    def of(
        cls, loaded: Any, config: Any, name: str, asked: int | None, own: int | None = None
    ) -> "Tokeniser":
        """From what ``AutoTokenizer`` has ``loaded``."""
        backend = getattr(loaded, "backend_tokenizer", None)
        # Without its files, transformers makes up a tokeniser of the special tokens alone.
        if backend is None or backend.get_vocab_size() <= len(loaded.all_special_ids):
            raise InputError(f"{name} has no tokeniser. Save one beside it, as tokenizer.json.")
        pads = loaded.pad_token_id, loaded.eos_token_id, 0
        saved = {
            "definition": backend.to_str(),
            "limit": token_limit(loaded, config, name, asked, own),
            "asked": asked is not None,
            "pad": next(pad for pad in pads if pad is not None),
            "inputs": list(loaded.model_input_names),
        }
        return cls(saved)

    def cut_at(self, asked: int, name: str) -> "Tokeniser":
        """The same with a limit that is no higher."""
        least = self._own.num_special_tokens_to_add(is_pair=True) + 1
        _check_limit(asked, least, self.saved["limit"], name)
        return Tokeniser(self.saved | {"limit": asked, "asked": True})

    def _encoded(self, texts: np.ndarray) -> list[Any]:
        """Two columns are a pair. Any further ones are added to the second."""
        self._own.encode_special_tokens = True  # so that their spellings are plain text
        rows = [row[0] if len(row) == 1 else (row[0], "\n".join(row[1:])) for row in texts]
        encoded = self._own.encode_batch(rows)
        if not self._has_told and any(own.overflowing for own in encoded):
            self._has_told = True
            log.warning(
                "Only the first %d tokens of a text are read, and some have more. "
                "dataset.max_tokens sets this limit.",
                self.saved["limit"],
            )
        return encoded

    def _padded(self, encoded: list[Any]) -> dict[str, np.ndarray]:
        shape = len(encoded), max(len(encoded[0]), 1)
        ids, types, mask = np.full(shape, self.saved["pad"]), np.zeros(shape), np.zeros(shape)
        for row, own in enumerate(encoded):
            ids[row, : len(own)], types[row, : len(own)] = own.ids, own.type_ids
            mask[row, : max(len(own), 1)] = 1  # an empty text may have no token at all
        typed = {"token_type_ids": types} if "token_type_ids" in self.saved["inputs"] else {}
        return {"input_ids": ids, "attention_mask": mask, **typed}

    def through(
        self, network: Callable[..., Tensor], texts: np.ndarray, device: torch.device
    ) -> Tensor:
        """The network's outputs for ``texts[rows, columns]``. Those of one length go together."""

        def placed(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).long().to(device, non_blocking=True)

        encoded = self._encoded(texts)
        order = np.argsort([-len(own) for own in encoded], kind="stable")
        encoded, outputs = [encoded[row] for row in order], []
        for run in _runs([*map(len, encoded)], TOKENS_AT_ONCE.get(device.type, 2048)):
            inputs = self._padded(encoded[run])
            outputs.append(network(**{name: placed(part) for name, part in inputs.items()}))
        return torch.cat(outputs)[placed(order.argsort())]
