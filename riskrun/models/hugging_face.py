"""Models that transformers loads, by their name on Hugging Face or from a folder.

:class:`HubModel` loads every part of such a model: for backbones, for language models, and for
fine-tuning. It never runs code that comes with a model. :class:`Tokeniser` and :class:`FineTuned`
save all that they need, so that a fine-tuned run depends on no other file.
"""

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from riskrun.data.images.decoding import ImageTransform
from riskrun.data.task import Task
from riskrun.data.text_inputs import unpack
from riskrun.errors import InputError, MissingData, first_line, listing, require_extra
from riskrun.models.architectures import require_images
from riskrun.progress import log

#: The most tokens that go through a network at once, padding included, by the type of device.
BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
#: The most tokens of a text that are read, unless the model or the user sets another limit.
DEFAULT_TOKEN_LIMIT = 512
#: A stated limit of at least this many tokens is transformers' way of saying that there is none.
_NO_LIMIT = 1_000_000
#: Black, white, and a colour that shows whether the channels keep their order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))
#: From this size on, an image processor with ``crop_pct`` squashes the image and crops nothing.
_SQUASHED_FROM = 384


@dataclass
class HubModel:
    """Loads the parts of one model, and turns any failure into advice."""

    #: Its name on Hugging Face, or its folder.
    name: str
    #: What messages call it, such as ``backbone=NAME``.
    label: str
    inputs: Literal["images", "text"]
    #: What messages say it is loaded as, if that is more than a model for those inputs.
    role: str | None = None

    def load(self, auto_class: str, **options: Any) -> Any:
        """``transformers.<auto_class>.from_pretrained``."""
        transformers = require_extra("transformers", "transformers", self.label)
        try:
            with _quietly(transformers.logging):
                loader = getattr(transformers, auto_class).from_pretrained
                return loader(self.name, trust_remote_code=False, **options)
        except Exception as error:  # downloads, configurations and weights share no error type
            files = "its tokeniser's files" if self.inputs == "text" else "preprocessor_config.json"
            role = self.role or f"a model for {self.inputs}"
            raise MissingData(
                f"Could not load {self.label} as {role}: {first_line(error)}\nGive its name on "
                f"Hugging Face, or a folder with config.json, {files} and the weights."
            ) from None

    @cached_property
    def config(self) -> Any:
        return self.load("AutoConfig")

    def check_inputs(self) -> None:
        """Refuse a model for text if the inputs are images, and the reverse."""
        reads_text = hasattr(self.config, "vocab_size")
        if reads_text and self.inputs != "text":
            raise InputError(
                f"{self.label} reads text. Give it a table, and name a column in dataset.text."
            )
        if self.inputs == "text" and not reads_text:
            raise InputError(f"{self.label} is no model for text, and this dataset has texts.")

    def network(self, auto_class: str, **options: Any) -> tuple[Any, list[str]]:
        """The network in float32, and the names of the weights that its files did not supply."""
        model, report = self.load(
            auto_class, dtype=torch.float32, use_kernels=False, output_loading_info=True, **options
        )
        mismatched = (mismatch[0] for mismatch in report["mismatched_keys"])
        return model, sorted({*report["missing_keys"], *mismatched})

    def refuse_missing(self, weights: list[str]) -> None:
        if weights:
            raise InputError(
                f"The files of {self.label} lack weights, which would be random: "
                f"{listing(weights, 3)}. Choose another."
            )

    def encoder(self) -> Any:
        """The network without a head or a decoder."""
        model, missing = self.network("AutoModel")
        if missing and all(name.startswith("pooler.") for name in missing):
            model.pooler, missing = None, []  # a classifier's files have no pooler
        if self.inputs == "text" and getattr(model.config, "is_encoder_decoder", False):
            model = model.get_encoder()
            missing = [name for name in missing if not name.startswith("decoder.")]
        self.refuse_missing(missing)
        return model

    def json_file(self, file: str) -> Any:
        """The content of one of the model's JSON files, or None if it has no such file."""
        from transformers.utils import cached_file

        path = cached_file(
            self.name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return json.loads(Path(path).read_bytes()) if path else None

    def tokeniser(self, max_tokens: int | None, trained_length: int | None = None) -> "Tokeniser":
        """A tokeniser that cuts texts at the user's ``max_tokens``, or at the model's limit."""
        loaded = self.load("AutoTokenizer")
        backend = getattr(loaded, "backend_tokenizer", None)
        # Without its files, transformers makes up a tokeniser of the special tokens alone.
        if backend is None or backend.get_vocab_size() <= len(loaded.all_special_ids):
            raise InputError(
                f"{self.name} has no tokeniser. Save one beside it, as tokenizer.json."
            )
        stated = loaded.model_max_length, getattr(self.config, "max_position_embeddings", None)
        most = min((limit for limit in stated if limit and 0 < limit < _NO_LIMIT), default=None)
        if max_tokens is not None:
            least = loaded.num_special_tokens_to_add(pair=True) + 1
            _check_max_tokens(max_tokens, least, most, self.name)
        pads = loaded.pad_token_id, loaded.eos_token_id, 0
        state = {
            "definition": backend.to_str(),
            "limit": max_tokens or min(trained_length or DEFAULT_TOKEN_LIMIT, most or _NO_LIMIT),
            "asked": max_tokens is not None,
            "pad": next(pad for pad in pads if pad is not None),
            "inputs": list(loaded.model_input_names),
        }
        return Tokeniser(state)

    def preprocess(self) -> ImageTransform:
        """What the model's image processor does, as steps that riskrun can take itself.

        The normalisation is read off the processor's outputs for images of one colour.
        """
        processor = self.load("AutoImageProcessor")
        images = [Image.new("RGB", (64, 64), colour) for colour in _COLOURS]
        pixels = processor(images=images, return_tensors="pt")["pixel_values"].double()
        settings, side = processor.to_dict(), pixels.shape[-1]
        if pixels.shape[1:] == (3, side, side) and (steps := _resize_and_crop(settings, side)):
            black, white, colour = pixels[..., side // 2, side // 2]
            std = 1 / (white - black)
            recovered = 255 * (colour - black) * std
            if torch.allclose(recovered, pixels.new_tensor(_COLOURS[2]), atol=0.5):
                steps.mean = (-black * std).round(decimals=6).tolist()
                steps.std = std.round(decimals=6).tolist()
                steps.interpolation = Image.Resampling(settings.get("resample", 2)).name.lower()
                return steps
        raise InputError(
            f"{self.label} prepares images in another way than as normalised RGB squares, which "
            "riskrun cannot repeat. Choose another."
        )


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Hide transformers' reports on unused weights, and its progress bars except on a terminal."""
    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not sys.stderr.isatty():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _resize_and_crop(settings: dict[str, Any], crop: int) -> ImageTransform | None:
    """How an image processor with these settings makes a square of side ``crop``, if known."""
    size = settings.get("size") or {}
    if (edge := size.get("shortest_edge")) and (share := settings.get("crop_pct")):
        if edge >= _SQUASHED_FROM:
            return ImageTransform(edge, crop, fit="squash")
        return ImageTransform(int(edge / share), crop)
    if edge and edge >= crop:
        return ImageTransform(edge, crop)
    if (height := size.get("height")) and height == size.get("width") and height >= crop:
        return ImageTransform(height, crop, fit="squash")
    return None


def any_size_options(model: Any) -> dict[str, bool]:
    """The arguments with which a vision model takes images of other sizes than its own."""
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    return {"interpolate_pos_encoding": True} if resizes else {}


# Tokenising


def _check_max_tokens(max_tokens: int, least: int, most: int | None, name: str) -> None:
    if not least <= max_tokens <= (most or max_tokens):
        span = f"{least} to {most}" if most else f"at least {least}"
        raise InputError(
            f"dataset.max_tokens={max_tokens} does not suit {name}, which takes {span}."
        )


def batches_by_length(
    lengths: Sequence[int], max_tokens: int, max_size: int = sys.maxsize
) -> Iterator[np.ndarray]:
    """The positions of sequences in batches of similar ``lengths``, so that little is padding.

    A batch of several has at most ``max_tokens`` with its padding. The longest come first.

    >>> [batch.tolist() for batch in batches_by_length([2, 9, 3, 4], max_tokens=8)]
    [[1], [3, 2], [0]]
    """
    order, start = np.argsort([-length for length in lengths], kind="stable"), 0
    while start < len(order):
        size = max(1, min(max_size, max_tokens // max(lengths[order[start]], 1)))
        yield order[start : start + size]
        start += size


class Tokeniser:
    """A tokeniser that a run can save, as the plain dictionary ``state``.

    That has the ``definition`` for the tokenizers library, the ``limit`` on a text's tokens and
    whether the user ``asked`` for it, the ``pad`` token, and the names of the model's ``inputs``.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        tokenizers = require_extra("tokenizers", "transformers", "A model for text")
        self.state, self._warn_of_cuts = state, not state["asked"]
        self._backend = tokenizers.Tokenizer.from_str(state["definition"])
        self._backend.no_padding()
        self._backend.enable_truncation(state["limit"])

    def cut_at(self, max_tokens: int, name: str) -> "Tokeniser":
        """A copy with a limit that is no higher. ``name`` is the model's, for the error message."""
        least = self._backend.num_special_tokens_to_add(is_pair=True) + 1
        _check_max_tokens(max_tokens, least, self.state["limit"], name)
        return Tokeniser(self.state | {"limit": max_tokens, "asked": True})

    def run(
        self, network: Callable[..., Tensor], texts: np.ndarray, device: torch.device
    ) -> Tensor:
        """The network's outputs for ``texts[rows, columns]``, computed in batches by length."""

        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).long().to(device, non_blocking=True)

        encoded, outputs = self._encode(texts), []
        budget = BATCH_TOKENS.get(device.type, BATCH_TOKENS["cpu"])
        batches = list(batches_by_length([*map(len, encoded)], budget))
        for batch in batches:
            inputs = self._pad([encoded[row] for row in batch])
            outputs.append(network(**{name: on_device(part) for name, part in inputs.items()}))
        return torch.cat(outputs)[on_device(np.concatenate(batches).argsort())]

    def _encode(self, texts: np.ndarray) -> list[Any]:
        """Two columns are encoded as a sentence pair. Further ones are appended to the second."""
        self._backend.encode_special_tokens = True  # so that "[SEP]" in a text is plain text
        rows = [row[0] if len(row) == 1 else (row[0], "\n".join(row[1:])) for row in texts]
        encoded = self._backend.encode_batch(rows)
        if self._warn_of_cuts and any(text.overflowing for text in encoded):
            self._warn_of_cuts = False
            log.warning(
                "Only the first %d tokens of a text are read, and some have more. "
                "dataset.max_tokens sets this limit.",
                self.state["limit"],
            )
        return encoded

    def _pad(self, encoded: list[Any]) -> dict[str, np.ndarray]:
        """The model's inputs for a batch whose first text is the longest."""
        shape = len(encoded), max(len(encoded[0]), 1)
        ids, types, mask = np.full(shape, self.state["pad"]), np.zeros(shape), np.zeros(shape)
        for row, text in enumerate(encoded):
            ids[row, : len(text)], types[row, : len(text)] = text.ids, text.type_ids
            mask[row, : max(len(text), 1)] = 1  # an empty text may have no token at all
        optional = {"token_type_ids": types} if "token_type_ids" in self.state["inputs"] else {}
        return {"input_ids": ids, "attention_mask": mask, **optional}


# Fine-tuning


class FineTuned(nn.Module):
    """A model for text or images with a head for the task, all of which is trained.

    A new instance is empty. It gets its ``network`` from :meth:`create`, or from a saved state,
    which holds the configuration and the tokeniser as well as the weights.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.text_columns = task.texts
        self.auto_class = f"AutoModelFor{'Sequence' if task.texts else 'Image'}Classification"
        self.network: Any = None
        self.tokeniser: Tokeniser | None = None

    @classmethod
    def create(cls, name: str, task: Task, pretrained: bool) -> "FineTuned":
        """The model of this name or folder, with ``pretrained`` weights or random ones."""
        hub = HubModel(name, f"model.name={name}", "text" if task.texts else "images")
        hub.check_inputs()
        model, config = cls(task), hub.config
        config.id2label = dict(enumerate(task.classes or map(str, range(task.outputs))))
        config.label2id = {label: number for number, label in config.id2label.items()}
        if task.texts:
            model.tokeniser = hub.tokeniser(task.max_tokens)
            config.pad_token_id = model.tokeniser.state["pad"]  # a decoder finds a text's end by it
        else:
            require_images("zoo", task, 1)
        if not pretrained:
            model._build(config)
            return model
        model.network, new = hub.network(
            model.auto_class, config=config, ignore_mismatched_sizes=True
        )
        body = f"{model.network.base_model_prefix}."
        hub.refuse_missing([key for key in new if key.startswith(body) and ".pooler." not in key])
        log.info("%s %s.", name, "gets a new head" if new else "keeps its head")
        return model

    def _build(self, config: Any) -> None:
        """Give the model a network with random weights."""
        transformers = require_extra("transformers", "transformers", "This model")
        builder = getattr(transformers, self.auto_class).from_config
        self.network = builder(config, trust_remote_code=False, dtype=torch.float32)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        """Takes images, a table's batch, or (as a backbone) the packed texts of one column."""
        if self.tokeniser is None:
            return self._logits(pixel_values=inputs, **any_size_options(self.network.base_model))
        if isinstance(inputs, Tensor):
            texts = unpack(inputs)
        else:
            texts = unpack(inputs["texts"], self.text_columns)
        return self.tokeniser.run(self._logits, texts, self.network.device)

    def _logits(self, **inputs: Any) -> Tensor:
        return self.network(**inputs).logits

    def head_parameters(self) -> Iterator[nn.Parameter]:
        body = set(self.network.base_model.parameters())
        return (parameter for parameter in self.parameters() if parameter not in body)

    def extra_repr(self) -> str:
        """A backbone's ``repr`` is part of the key under which its features are cached."""
        return f"max_tokens={self.tokeniser.state['limit']}" if self.tokeniser else ""

    def get_extra_state(self) -> dict[str, Any]:
        config = self.network.config.to_json_string(use_diff=False)
        return {"config": config, "tokeniser": self.tokeniser and self.tokeniser.state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if self.network is None:
            transformers = require_extra("transformers", "transformers", "This model")
            config = json.loads(state["config"])
            with torch.random.fork_rng([]):
                self._build(transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config))
        self.tokeniser = state["tokeniser"] and Tokeniser(state["tokeniser"])
