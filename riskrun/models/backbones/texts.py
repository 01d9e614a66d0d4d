"""Backbones for text, which transformers loads. A sentence-transformers model names its pooling."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.data.inputs import digest
from riskrun.data.task import Task
from riskrun.data.text_inputs import unpack
from riskrun.errors import InputError, listing
from riskrun.models.backbones.frozen import Origin
from riskrun.models.loaders import described, encoder_of, pretrained, reads_text
from riskrun.models.text.tokeniser import Tokeniser

#: From the tokens' states ``[texts, tokens, width]`` and their mask ``[texts, tokens, 1]``.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "lasttoken": lambda states, mask: states.take_along_dim(mask.sum(1, True) - 1, 1)[:, 0],
}


class Embedder(nn.Module):
    """Takes packed texts, and gives each one's pooled states."""

    def __init__(self, model: Any, tokeniser: Tokeniser, poolings: list[str], unit: bool) -> None:
        super().__init__()
        self.model, self.tokeniser, self.poolings, self.unit = model, tokeniser, poolings, unit

    def extra_repr(self) -> str:
        own = self.tokeniser.saved
        reading = digest(own["definition"]), own["limit"], self.poolings, self.unit
        return f"{described(self.model.config)}, {reading}"

    def _pooled(self, **inputs: Tensor) -> Tensor:
        states = self.model(**inputs)["last_hidden_state"].float()
        mask = inputs["attention_mask"][..., None]
        pooled = torch.cat([_POOLINGS[name](states, mask) for name in self.poolings], 1)
        return functional.normalize(pooled) if self.unit else pooled

    def forward(self, texts: Tensor) -> Tensor:
        return self.tokeniser.through(self._pooled, unpack(texts), self.model.device)


class TextOrigin(Origin):
    def __init__(self, name: str, task: Task) -> None:
        super().__init__(name)
        self.max_tokens, self.key = task.max_tokens, f"backbone={name}"

    def preprocess(self) -> None:
        return None

    def _stated(self, file: str) -> Any:
        """One of the model's JSON files, if it has it."""
        from transformers.utils import cached_file

        path = cached_file(
            self.name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return json.loads(Path(path).read_bytes()) if path else None

    def _poolings(self, folder: str) -> list[str]:
        stated = self._stated(f"{folder}/config.json") or {}
        named = stated.get("pooling_mode") or [
            key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
            for key, is_used in stated.items()
            if key.startswith("pooling_mode_") and is_used
        ]
        named = [named] if isinstance(named, str) else list(named)
        if not named or set(named) - set(_POOLINGS):
            raise InputError(
                f"{self.key} pools its tokens by {listing(named) or 'a file that is missing'}, and "
                f"riskrun knows {listing(_POOLINGS)}. Choose another."
            )
        return named

    def network(self, probe: Tensor) -> nn.Module:
        config = pretrained("AutoConfig", self.name, self.key, "text")
        if not reads_text(config):
            raise InputError(f"{self.key} is no model for text, and this dataset has texts.")
        modules = self._stated("modules.json") or []
        steps = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        poolings = self._poolings(steps["Pooling"]) if "Pooling" in steps else ["mean"]
        own = (self._stated("sentence_bert_config.json") or {}).get("max_seq_length")
        loaded = pretrained("AutoTokenizer", self.name, self.key, "text")
        tokeniser = Tokeniser.of(loaded, config, self.name, self.max_tokens, own)
        model = encoder_of(self.name, self.key, "text")
        return Embedder(model, tokeniser, poolings, "Normalize" in steps)
