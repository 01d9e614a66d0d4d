"""Causal language models that transformers loads, and the loss that they give a whole text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from riskrun.data.images.decoding import ImageRef, stamp
from riskrun.errors import InputError, MissingData, first_line, listing, require_extra
from riskrun.files import full_path
from riskrun.models.loaders import from_pretrained

#: The most tokens that a model sees at once, unless ``context`` is set. Each has a row of logits.
MAX_CONTEXT = 2048
#: A batch of several windows has at most this many tokens, its padding included.
BATCH_TOKENS = 1024


class Window(NamedTuple):
    """Tokens of the text number ``text``. The last ``scored`` count, and the others are context."""

    text: int
    tokens: list[int]
    scored: int


def windows(text: int, tokens: list[int], context: int) -> Iterator[Window]:
    """Score every token but the first just once. Later windows move on by half a context.

    >>> [(w.tokens, w.scored) for w in windows(0, [0, 1, 2, 3, 4, 5, 6], 4)]
    [([0, 1, 2, 3], 3), ([2, 3, 4, 5], 2), ([3, 4, 5, 6], 1)]
    """
    done, end = 1, min(context, len(tokens))
    while done < len(tokens):
        yield Window(text, tokens[max(end - context, 0) : end], end - done)
        done, end = end, min(end + context // 2, len(tokens))


def batches(pending: Sequence[Window], size: int) -> Iterator[list[Window]]:
    """At most ``size`` windows of about one length each, so that little is padding."""
    ordered, start = sorted(pending, key=lambda window: -len(window.tokens)), 0
    while start < len(ordered):
        count = max(1, min(size, BATCH_TOKENS // len(ordered[start].tokens)))
        yield ordered[start : start + count]
        start += count


class Logits(nn.Module):
    """Padding goes on the right, where no real token can see it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask, use_cache=False).logits


def padded(batch: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """What :class:`Logits` takes."""
    rows = [torch.tensor(window.tokens) for window in batch]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    return pad_sequence(rows, batch_first=True), mask


def nats(window: Window, tokens: Tensor, logits: Tensor) -> Tensor:
    """A window's negative log-likelihood, from its row of a batch."""
    end = len(window.tokens)
    start = end - window.scored
    predicted = logits[start - 1 : end - 1].float()
    return (
        nn.functional.cross_entropy(predicted, tokens[start:end], reduction="none").double().sum()
    )


@dataclass
class LanguageModel:
    """``name`` is one on Hugging Face, or a folder. Its parts load when they are needed."""

    name: str

    @property
    def _folder(self) -> Path | None:
        return path if (path := full_path(self.name)).is_dir() else None

    def _load(self, kind: str, **options: Any) -> Any:
        transformers = require_extra("transformers", "transformers", "Scoring texts")
        try:
            return from_pretrained(transformers, kind, str(self._folder or self.name), **options)
        except Exception as error:  # downloads, configurations and weights share no error type
            raise MissingData(
                f"Could not load {self.name} as a causal language model: {first_line(error)}\n"
                "Give its name on Hugging Face, or a folder with its configuration, tokeniser and "
                "weights."
            ) from None

    @cached_property
    def config(self) -> Any:
        config = self._load("AutoConfig")
        if getattr(config, "is_encoder_decoder", False):
            raise self._not_causal("it has an encoder and a decoder")
        return config

    def _not_causal(self, reason: str) -> InputError:
        return InputError(
            f"{self.name} gives texts no likelihood, as {reason}. Name a causal language model, "
            "such as openai-community/gpt2."
        )

    def revision(self) -> str:
        """Changes when the model's files do."""
        if self._folder is None:
            hub = require_extra("huggingface_hub", "transformers", "Scoring texts")
            self.config  # noqa: B018 (this fetches the latest one)
            return str(hub.try_to_load_from_cache(self.name, "config.json"))  # names its commit
        files = sorted(path for path in self._folder.iterdir() if path.is_file())
        return stamp([ImageRef("", str(path)) for path in files])

    def context(self, asked: int | None) -> int:
        own = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        own = own if own and own > 1 else None  # some have no limit
        if asked is not None and own is not None and asked > own:
            raise InputError(f"context={asked}, but {self.name} takes {own:,} tokens. Lower it.")
        return asked or min(own or MAX_CONTEXT, MAX_CONTEXT)

    @cached_property
    def _tokeniser(self) -> Any:
        return self._load("AutoTokenizer")

    @cached_property
    def _start(self) -> int:
        for token in (self._tokeniser.bos_token_id, self._tokeniser.eos_token_id):
            if token is not None:
                return token
        raise self._not_causal("it has no token that marks a text's start or end")

    def tokens(self, text: str) -> tuple[list[int], bool]:
        """The start token and then the text's, and whether they spell the very same text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        own = self._tokeniser(text, **options)["input_ids"]
        if not own:
            raise InputError(
                f"The tokeniser of {self.name} makes no token of the text {text[:60]!r}. Check "
                "that the model comes with its tokeniser's files, or remove the text."
            )
        spelt = self._tokeniser.decode(own, clean_up_tokenization_spaces=False)
        return [self._start, *own], spelt.strip() == text.strip()

    def network(self) -> Logits:
        self.config  # noqa: B018 (this refuses other kinds before their weights are fetched)
        model, report = self._load(
            "AutoModelForCausalLM", dtype=torch.float32, use_kernels=False, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise self._not_causal(f"its files lack the weights {listing(missing, 3)}")
        network, tokens = Logits(model).eval(), torch.tensor([[5, 6], [5, 7]])
        with torch.no_grad():
            first = network(tokens, torch.ones_like(tokens))[:, 0]
        if not torch.allclose(first[0], first[1], rtol=1e-4, atol=1e-4 * float(first.std())):
            raise self._not_causal("it sees the tokens that it should predict")
        return network
