"""A Hugging Face model for text or images, with a head for the task, to be trained whole."""

import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from riskrun.data.task import Task
from riskrun.data.text_inputs import unpack
from riskrun.errors import InputError, require_extra
from riskrun.models.architecture import require_images
from riskrun.models.loaders import any_size, pretrained, reads_text, refuse_random
from riskrun.models.text.tokeniser import Tokeniser
from riskrun.progress import log


class FineTuned(nn.Module):
    """Its state has the configuration and the tokeniser, so a run needs no other file.

    It has no ``network`` until it is given one, or a state.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.text_columns = task.texts
        self.kind = f"AutoModelFor{'Sequence' if task.texts else 'Image'}Classification"
        self.network: Any = None
        self.tokeniser: Tokeniser | None = None

    def build(self, config: Any) -> None:
        """A network with random weights."""
        transformers = require_extra("transformers", "transformers", "This model")
        kind = getattr(transformers, self.kind)
        self.network = kind.from_config(config, trust_remote_code=False, dtype=torch.float32)

    def extra_repr(self) -> str:
        """As a backbone, its features are cached under this too."""
        return f"max_tokens={self.tokeniser.saved['limit']}" if self.tokeniser else ""

    def head_parameters(self) -> Iterator[nn.Parameter]:
        body = set(self.network.base_model.parameters())
        return (parameter for parameter in self.parameters() if parameter not in body)

    def _logits(self, **inputs: Any) -> Tensor:
        return self.network(**inputs).logits

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """As a backbone, it gets the packed texts of one column."""
        if self.tokeniser is None:
            return self._logits(pixel_values=inputs, **any_size(self.network.base_model))
        if isinstance(inputs, Tensor):
            texts = unpack(inputs)
        else:
            texts = unpack(inputs["texts"], self.text_columns)
        return self.tokeniser.through(self._logits, texts, self.network.device)

    def get_extra_state(self) -> dict[str, Any]:
        config = self.network.config.to_json_string(use_diff=False)
        return {"config": config, "tokeniser": self.tokeniser and self.tokeniser.saved}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if self.network is None:
            transformers = require_extra("transformers", "transformers", "This model")
            stated = json.loads(state["config"])
            with torch.random.fork_rng([]):
                self.build(transformers.CONFIG_MAPPING[stated["model_type"]].from_dict(stated))
        self.tokeniser = state["tokeniser"] and Tokeniser(state["tokeniser"])


def _config_for(name: str, task: Task, key: str, inputs: str) -> Any:
    config = pretrained("AutoConfig", name, key, inputs)
    if reads_text(config) and not task.texts:
        raise InputError(f"{key} reads text. Give it a table, and name a column in dataset.text.")
    if task.texts and not reads_text(config):
        raise InputError(f"{key} is no model for text, and this dataset has texts.")
    if not task.texts:
        require_images("zoo", task, 1)
    config.id2label = dict(enumerate(task.classes or map(str, range(task.outputs))))
    config.label2id = {label: number for number, label in config.id2label.items()}
    return config


def for_fine_tuning(name: str, task: Task, with_weights: bool) -> FineTuned:
    key, inputs, model = f"model.name={name}", "text" if task.texts else "images", FineTuned(task)
    config = _config_for(name, task, key, inputs)
    if task.texts:
        loaded = pretrained("AutoTokenizer", name, key, inputs)
        model.tokeniser = Tokeniser.of(loaded, config, name, task.max_tokens)
        config.pad_token_id = model.tokeniser.saved["pad"]  # by which a decoder finds a text's end
    if not with_weights:
        model.build(config)
        return model
    options = {"use_kernels": False, "dtype": torch.float32, "ignore_mismatched_sizes": True}
    model.network, found = pretrained(
        model.kind, name, key, inputs, config=config, output_loading_info=True, **options
    )
    new = {*found["missing_keys"], *(mismatch[0] for mismatch in found["mismatched_keys"])}
    body = f"{model.network.base_model_prefix}."
    refuse_random([name for name in new if name.startswith(body) and ".pooler." not in name], key)
    log.info("%s %s.", name, "gets a new head" if new else "keeps its head")
    return model
