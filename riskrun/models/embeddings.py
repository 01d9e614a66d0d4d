"""Embeddings of texts, computed as sentence-transformers computes them.

A model's files state the steps, which :class:`Recipe` reads and :class:`Embedder` takes. Files
that state a step which is unknown here are refused.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riskrun.data.inputs import digest
from riskrun.data.text_inputs import unpack
from riskrun.errors import InputError, listing, require_extra
from riskrun.models.hugging_face import NO_LIMIT, POOLINGS, HubModel, config_text, pooled
from riskrun.models.tokeniser import Tokeniser

#: The activations of a dense layer, by the last part of the name in its configuration.
_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)
}


class Normalise(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(embeddings)


@dataclass
class Recipe:
    """What is done before and after a model's encoder. The default is the mean of the tokens."""

    prompt: str = ""
    lower_case: bool = False
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[nn.Module] = field(default_factory=list)
    #: How many of the embedding's leading dimensions are kept, if not all.
    width: int | None = None
    #: The limit on a text's tokens. It overrules the tokeniser's own.
    max_length: int | None = None

    @classmethod
    def read(cls, hub: HubModel) -> "Recipe":
        if not (modules := hub.json_file("modules.json")):
            return cls()
        encoder = hub.json_file("sentence_bert_config.json") or {}
        whole = hub.json_file("config_sentence_transformers.json") or {}
        length = (hub.json_file("tokenizer_config.json") or {}).get("model_max_length", NO_LIMIT)
        if encoder.get("processing_kwargs") or "message" in encoder.get("modality_config", {}):
            raise _unknown_step(hub, "a chat template or processing_kwargs")
        recipe = cls(
            prompt=(whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
            lower_case=bool(encoder.get("do_lower_case")),
            width=whole.get("truncate_dim"),
            max_length=encoder.get("max_seq_length") or length,
        )
        for module in modules:
            recipe._add(hub, module["type"].rpartition(".")[2], module["path"])
        return recipe

    def _add(self, hub: HubModel, kind: str, folder: str) -> None:
        if kind == "Pooling":
            config = hub.json_file(f"{folder}/config.json") or {}
            named = named_poolings(hub, config)
            # Separate flags are joined in a fixed order, whatever their order in the file.
            is_ordered = "pooling_mode" in config
            self.poolings = named if is_ordered else sorted(named, key=[*POOLINGS].index)
            if self.prompt and not config.get("include_prompt", True):
                raise _unknown_step(hub, "a prompt that is left out of the pooling")
        elif kind == "Dense":
            self.layers.append(_dense_layer(hub, folder))
        elif kind == "Normalize":
            self.layers.append(Normalise())
        elif kind != "Transformer":
            raise _unknown_step(hub, f"the module {kind}")

    def prepared(self, text: str) -> str:
        """The tokenizers library lowers each letter alone, so a final Σ becomes σ."""
        text = self.prompt + text
        return "".join(map(str.lower, text)) if self.lower_case else text


def _unknown_step(hub: HubModel, step: str) -> InputError:
    return InputError(f"{hub.label} uses {step}, which riskrun cannot repeat. Choose another.")


def named_poolings(hub: HubModel, config: dict[str, Any]) -> list[str]:
    """Those that a pooling's ``config.json`` names, either in a list or by a flag for each."""
    flags = [key for key, is_used in config.items() if key.startswith("pooling_mode_") and is_used]
    stated = config.get("pooling_mode") or flags
    named = [
        name.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for name in ([stated] if isinstance(stated, str) else stated)
    ]
    if not named or set(named) - set(POOLINGS):
        raise InputError(
            f"{hub.label} pools its tokens by {listing(named) or 'a file that is missing'}, and "
            f"riskrun knows {listing(POOLINGS)}. Choose another."
        )
    return named


def _dense_layer(hub: HubModel, folder: str) -> nn.Module:
    config = hub.json_file(f"{folder}/config.json") or {}
    activation = _ACTIVATIONS.get(config.get("activation_function", "Tanh").rpartition(".")[2])
    is_on_tokens = config.get("module_input_name", "sentence_embedding") != "sentence_embedding"
    if activation is None or is_on_tokens or config.get("use_residual"):
        raise _unknown_step(hub, f"the kind of dense layer in {folder}")
    if path := hub.file(f"{folder}/model.safetensors"):
        state = require_extra("safetensors.torch", "transformers", hub.label).load_file(path)
    elif path := hub.file(f"{folder}/pytorch_model.bin"):
        state = torch.load(path, map_location="cpu", weights_only=True)
    if not (config and path):
        raise InputError(f"{hub.label} lacks the files of its dense layer, in {folder}.")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    linear.load_state_dict({name.removeprefix("linear."): part for name, part in state.items()})
    return nn.Sequential(linear, activation())


class Embedder(nn.Module):
    """Takes packed texts, and gives each one's embedding."""

    def __init__(self, model: Any, tokeniser: Tokeniser, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.tokeniser, self.recipe = model, tokeniser, recipe
        self.layers = nn.Sequential(*recipe.layers)

    def extra_repr(self) -> str:
        """It is part of the key under which the embeddings are cached."""
        state = self.tokeniser.state | {"asked": None}
        return f"{config_text(self.model.config)}, {digest(repr(state))}, {self.recipe}"

    def forward(self, texts: Tensor) -> Tensor:
        prepared = np.frompyfunc(self.recipe.prepared, 1, 1)(unpack(texts))
        return self.tokeniser.run(self.embed, prepared, self.model.device)

    def embed(self, **inputs: Tensor) -> Tensor:
        return self.layers(pooled(self.model, inputs, self.recipe.poolings))[:, : self.recipe.width]
