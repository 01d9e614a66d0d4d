"""Causal language models that transformers loads, and the log-likelihood of whole texts.

A text that is longer than the model's context is scored in overlapping windows.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from riskrun.data.images.decoding import ImageRef, stamp
from riskrun.errors import InputError, listing, require_extra
from riskrun.files import full_path
from riskrun.models.hugging_face import HubModel
from riskrun.models.tokeniser import batches_by_length

#: The most tokens that a model sees at once, unless ``context`` is set. Each has a row of logits.
MAX_CONTEXT = 2048
#: The most tokens in a batch of several windows, padding included.
BATCH_TOKENS = 1024


class LanguageModel:
    """``name`` is a name on Hugging Face, or a folder. Each part is loaded when it is needed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder: Path | None = path if (path := full_path(name)).is_dir() else None
        self._hub = HubModel(str(self._folder or name), name, "text", "a causal language model")

    def _config(self) -> Any:
        if getattr(self._hub.config, "is_encoder_decoder", False):
            raise self._not_causal("it has an encoder and a decoder")
        return self._hub.config

    def _not_causal(self, reason: str) -> InputError:
        return InputError(
            f"{self.name} cannot score texts, as {reason}. Name a causal language model, "
            "such as openai-community/gpt2."
        )

    def revision(self) -> str:
        """A string that changes when the model's files do."""
        if self._folder is None:
            hub = require_extra("huggingface_hub", "transformers", "Scoring texts")
            self._config()  # fetches the latest file, whose path in the cache names its commit
            return str(hub.try_to_load_from_cache(self.name, "config.json"))
        files = sorted(path for path in self._folder.iterdir() if path.is_file())
        return stamp([ImageRef("", str(path)) for path in files])

    def context(self, asked: int | None) -> int:
        """The tokens in a window: the number ``asked`` for, once checked, or else the default."""
        self._config()  # refuses other kinds of model
        limit = self._hub.max_positions()
        if asked is not None and limit is not None and asked > limit:
            raise InputError(f"context={asked}, but {self.name} takes {limit:,} tokens. Lower it.")
        return asked or min(limit or MAX_CONTEXT, MAX_CONTEXT)

    @cached_property
    def _tokeniser(self) -> Any:
        return self._hub.load("AutoTokenizer")

    @cached_property
    def _start_token(self) -> int:
        for token in (self._tokeniser.bos_token_id, self._tokeniser.eos_token_id):
            if token is not None:
                return token
        raise self._not_causal("it has no token that marks a text's start or end")

    def tokens(self, text: str) -> list[int]:
        """The start token and the text's tokens, which must spell the whole text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        tokens = self._tokeniser(text, **options)["input_ids"]
        if not tokens:
            raise InputError(
                f"The tokeniser of {self.name} makes no token of the text {text[:60]!r}. Check "
                "that the model comes with its tokeniser's files, or remove the text."
            )
        decoded = self._tokeniser.decode(tokens, clean_up_tokenization_spaces=False)
        given, read = (unicodedata.normalize("NFC", own.strip()) for own in (text, decoded))
        if given != read:
            agreeing = takewhile(bool, map(str.__eq__, given, read))
            start = max(sum(agreeing) - 20, 0)
            raise InputError(
                f"The tokeniser of {self.name} reads {given[start : start + 40]!r} as "
                f"{read[start : start + 40]!r}, so the model would be scored on another text. "
                "Write the texts as it reads them, or leave out such texts or this model."
            )
        return [self._start_token, *tokens]

    def network(self) -> "TokenLogits":
        """The network, after checking that it is causal: it must not see later tokens."""
        self._config()  # refuses other kinds of model before their weights are fetched
        model, missing = self._hub.network("AutoModelForCausalLM")
        if missing:
            raise self._not_causal(f"its files lack the weights {listing(missing, 3)}")
        network, tokens = TokenLogits(model).eval(), torch.tensor([[5, 6], [5, 7]])
        with torch.no_grad():
            first = network(tokens, torch.ones_like(tokens))[:, 0]
        if not torch.allclose(first[0], first[1], rtol=1e-4, atol=1e-4 * float(first.std())):
            raise self._not_causal("it sees the tokens that it should predict")
        return network


class TokenLogits(nn.Module):
    """From tokens and their mask ``[texts, length]`` to logits ``[texts, length, vocabulary]``."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask, use_cache=False).logits


class TokenWindow(NamedTuple):
    """Some ``tokens`` of the text number ``text``. Only the last ``scored`` are predicted."""

    text: int
    tokens: list[int]
    scored: int


def windows(text: int, tokens: list[int], context: int) -> Iterator[TokenWindow]:
    """Windows that score every token but the first just once. They move on by half a context.

    >>> [(w.tokens, w.scored) for w in windows(0, [0, 1, 2, 3, 4, 5, 6], 4)]
    [([0, 1, 2, 3], 3), ([2, 3, 4, 5], 2), ([3, 4, 5, 6], 1)]
    """
    done, end = 1, min(context, len(tokens))
    while done < len(tokens):
        yield TokenWindow(text, tokens[max(end - context, 0) : end], end - done)
        done, end = end, min(end + context // 2, len(tokens))


def negative_log_likelihoods(
    logits_of: Callable[[tuple[Tensor, Tensor]], Tensor],
    texts: Sequence[list[int]],
    context: int,
    batch_size: int,
    device: torch.device,
) -> np.ndarray:
    """Each tokenised text's total, in nats. ``logits_of`` runs :class:`TokenLogits` on a batch."""
    pending = [window for k, tokens in enumerate(texts) for window in windows(k, tokens, context)]
    lengths, totals = [len(window.tokens) for window in pending], np.zeros(len(texts))
    for positions in batches_by_length(lengths, BATCH_TOKENS, batch_size):
        batch = [pending[position] for position in positions]
        tokens, mask = (part.to(device) for part in _padded(batch))
        nats = torch.stack([*map(_window_nats, batch, tokens, logits_of((tokens, mask)))])
        np.add.at(totals, [window.text for window in batch], nats.cpu().numpy())
    return totals


def _padded(batch: Sequence[TokenWindow]) -> tuple[Tensor, Tensor]:
    """The tokens and their mask. The padding is on the right, where no real token can see it."""
    rows = [torch.tensor(window.tokens) for window in batch]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    return pad_sequence(rows, batch_first=True), mask


def _window_nats(window: TokenWindow, tokens: Tensor, logits: Tensor) -> Tensor:
    """A window's negative log-likelihood, from its row of a batch."""
    end = len(window.tokens)
    start = end - window.scored
    predicted = logits[start - 1 : end - 1].float()
    return cross_entropy(predicted, tokens[start:end], reduction="none").double().sum()
