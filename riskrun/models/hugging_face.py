"""Models that transformers loads, by their name on Hugging Face or from a folder.

:class:`HubModel` loads every part of such a model: for backbones, for language models, and for
fine-tuning. It never runs code that comes with a model. :class:`FineTuned` saves all that it needs,
so that a fine-tuned run depends on no other file.
"""

import copy
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor, nn

from riskrun.data.images.decoding import ImageTransform
from riskrun.data.task import Task
from riskrun.data.text_inputs import unpack
from riskrun.errors import InputError, MissingData, first_line, listing, require_extra
from riskrun.models.architectures import require_images
from riskrun.models.tokeniser import Tokeniser, check_max_tokens, definition_of
from riskrun.progress import log

#: The most tokens of a text that are read by default in fine-tuning, or if a model has no limit.
DEFAULT_TOKEN_LIMIT = 512
#: A stated limit of at least this many tokens is transformers' way of saying that there is none.
NO_LIMIT = 1_000_000
#: The names under which a configuration states the length of the longest sequence.
_POSITION_KEYS = ("max_position_embeddings", "max_seq_len")
#: Black, white, and a colour that shows whether the channels keep their order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))
#: From this size on, ConvNeXt's image processor squashes the image and crops nothing.
_SQUASHED_FROM = 384


@dataclass
class HubModel:
    """Loads the parts of one model, and turns any failure into advice."""

    #: Its name on Hugging Face, or its folder.
    name: str
    #: What messages call it, such as ``backbone=NAME``.
    label: str
    inputs: Literal["images", "text"]
    #: What error messages say it is loaded as. By default, "a model for" its ``inputs``.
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
        if self.inputs != "text" and hasattr(self.config, "vocab_size"):
            raise InputError(
                f"{self.label} reads text. Give it a table, and name a column in dataset.text."
            )
        keys = self.config.get_text_config().to_dict()
        if self.inputs == "text" and not any(key.endswith("vocab_size") for key in keys):
            raise InputError(f"{self.label} is not a text model, and this dataset has texts.")

    def max_positions(self) -> int | None:
        """The most tokens that the network can take, or None if it has no limit."""
        config = self.config.get_text_config()
        stated = (getattr(config, key, None) for key in _POSITION_KEYS)
        positions = next((count for count in stated if count and 1 < count < NO_LIMIT), None)
        return positions and positions - _first_position(config)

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
        transformers = require_extra("transformers", "transformers", self.label)
        saved_as = next(iter(self.config.architectures or ()), "")
        lacks_decoder = saved_as.endswith("EncoderModel") and hasattr(transformers, saved_as)
        model, missing = self.network(saved_as if lacks_decoder else "AutoModel")
        if missing and all(name.startswith("pooler.") for name in missing):
            model.pooler, missing = None, []  # a classifier's files have no pooler
        if self.inputs == "text" and (lacks_decoder or model.config.is_encoder_decoder):
            model = model.get_encoder()
            missing = [name for name in missing if not name.startswith("decoder.")]
        self.refuse_missing(missing)
        return model

    def file(self, name: str) -> Path | None:
        """One of the model's files, or None if the model is known to have no such file."""
        if (folder := Path(self.name)).is_dir():
            return path if (path := folder / name).is_file() else None
        hub = require_extra("huggingface_hub", "transformers", self.label)
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except OSError:
            if _is_known_absent(hub, self.name, name):
                return None
        raise MissingData(
            f"Hugging Face cannot be reached, and its cache does not show whether {self.label} has "
            f"a file {name}, which would change its outputs. Run this once online, or give a "
            "folder with all of the model's files."
        )

    def json_file(self, name: str) -> Any:
        """The content of :meth:`file`, or None."""
        return json.loads(path.read_bytes()) if (path := self.file(name)) else None

    def tokeniser(
        self, max_tokens: int | None, length: int | None = None, at_most: int = NO_LIMIT
    ) -> Tokeniser:
        """A tokeniser that cuts texts at the user's ``max_tokens``, or else at the model's limit.

        A ``length`` overrules the limit in the tokeniser's files, and ``at_most`` caps the result.
        """
        loaded = self.load("AutoTokenizer")
        # Without its files, transformers makes up a tokeniser of the special tokens and a space.
        if len(loaded) <= len(loaded.all_special_ids) + 1:
            raise InputError(
                f"{self.name} has no tokeniser. Save one beside it, as tokenizer.json."
            )
        stated = max(loaded.model_max_length, length or 0), self.max_positions()
        most = min((limit for limit in stated if limit and 0 < limit < NO_LIMIT), default=None)
        if max_tokens is not None:
            least = loaded.num_special_tokens_to_add(pair=True) + 1
            check_max_tokens(max_tokens, least, most, self.name)
        default = min(length or most or DEFAULT_TOKEN_LIMIT, most or NO_LIMIT, at_most)
        pads = loaded.pad_token_id, loaded.eos_token_id, 0
        state = {
            "definition": definition_of(loaded),
            "limit": max_tokens or default,
            "asked": max_tokens is not None,
            "cut_side": loaded.truncation_side,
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
        if pixels.shape[1:] == (3, side, side) and (steps := _resize_and_crop(processor, side)):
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


def _is_known_absent(hub: Any, model: str, file: str) -> bool:
    """Whether the cache has noted that a model lacks a file, or lists its files without it."""
    if hub.try_to_load_from_cache(model, file) is not None:
        return True
    with suppress(Exception):  # only recent versions keep such a list, and only of a whole download
        return all(entry.path != file for entry in hub.get_cached_repo_tree(model))
    return False


def _first_position(config: Any) -> int:
    """RoBERTa and its kin number a text's positions from just after the padding token's id."""
    import transformers

    if type(config) not in transformers.MODEL_MAPPING:
        return 0
    with _quietly(transformers.logging), torch.random.fork_rng([]), torch.device("meta"):
        model = transformers.AutoModel.from_config(copy.deepcopy(config), trust_remote_code=False)
    tables = (part for part in model.modules() if hasattr(part, "position_embeddings"))
    pads = (getattr(part, "padding_idx", None) for part in tables)
    return next((pad + 1 for pad in pads if pad is not None), 0)


def config_text(config: Any) -> str:
    """A configuration for ``repr``, and so for the cache's key. The layers omit some of it."""
    return json.dumps({k: v for k, v in config.to_dict().items() if k[0] != "_"}, default=str)


def _resize_and_crop(processor: Any, crop: int) -> ImageTransform | None:
    """How an image processor makes a square of side ``crop``, if that is known."""
    settings = processor.to_dict()
    size = settings.get("size") or {}
    if edge := size.get("shortest_edge"):
        # Some processors scale to more than they state, so the size is read off an uncropped image.
        wide = [Image.new("RGB", (128, 64))]
        uncropped = processor(images=wide, do_center_crop=False, return_tensors="pt")
        rows, columns = uncropped["pixel_values"].shape[-2:]
        if columns > rows >= crop:
            return ImageTransform(rows, crop)
        if columns == rows and (share := settings.get("crop_pct")):  # it crops as it resizes
            if edge >= _SQUASHED_FROM:
                return ImageTransform(edge, crop, fit="squash")
            return ImageTransform(int(edge / share), crop)
    if (height := size.get("height")) and height == size.get("width") and height >= crop:
        return ImageTransform(height, crop, fit="squash")
    return None


def any_size_options(model: Any) -> dict[str, bool]:
    """The arguments with which a vision model takes images of other sizes than its own."""
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    return {"interpolate_pos_encoding": True} if resizes else {}


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1)


#: From the tokens' states ``[texts, tokens, width]`` and their mask ``[texts, tokens, 1]``.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len": lambda states, mask: _mean(states, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: states.take_along_dim(mask.sum(1, True) - 1, 1)[:, 0],
}


def pooled(encoder: Any, inputs: dict[str, Tensor], poolings: list[str]) -> Tensor:
    """Each text's last hidden states under each of these ``POOLINGS``, side by side."""
    states = encoder(**inputs)["last_hidden_state"].float()
    mask = inputs["attention_mask"][..., None]
    return torch.cat([POOLINGS[name](states, mask) for name in poolings], 1)


class FineTuned(nn.Module):
    """A model for text or images with a head for the task, all of which is trained.

    A new instance is empty. It gets its ``network`` from :meth:`create`, or from a saved state,
    which holds the configuration and the tokeniser as well as the weights. The network includes
    the head, unless :meth:`pool_by` has replaced that.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.text_columns = task.texts
        self.auto_class = f"AutoModelFor{'Sequence' if task.texts else 'Image'}Classification"
        self.network: Any = None
        self.tokeniser: Tokeniser | None = None
        self.poolings: list[str] = []
        #: Where pretrained weights have just come from, and whether they lacked a head.
        self.hub: HubModel | None = None
        self.has_new_head = False

    @classmethod
    def create(cls, name: str, task: Task, pretrained: bool) -> "FineTuned":
        """The model of this name or folder, with ``pretrained`` weights or random ones."""
        hub = HubModel(name, f"model.name={name}", "text" if task.texts else "images")
        hub.check_inputs()
        model, config = cls(task), hub.config
        config.id2label = dict(enumerate(task.classes or map(str, range(task.outputs))))
        config.label2id = {label: number for number, label in config.id2label.items()}
        if task.texts:
            model.tokeniser = hub.tokeniser(task.max_tokens, at_most=DEFAULT_TOKEN_LIMIT)
            # A decoder finds a text's end by the padding token.
            config.get_text_config().pad_token_id = model.tokeniser.state["pad"]
        else:
            require_images("zoo", task, 1)
        if pretrained:
            model._load(hub)
        else:
            model._build(config)
        model.choose_padding()
        return model

    def choose_padding(self) -> None:
        if self.tokeniser is not None:
            was_training, device = self.network.training, self.network.device
            with torch.random.fork_rng([]):
                self.cpu().network.eval()
                self.tokeniser.choose_padding(self._logits)
            self.to(device).network.train(was_training)

    def pool_by(self, poolings: list[str]) -> None:
        """Keep only the encoder, and add a linear ``head`` on these ``POOLINGS`` of its tokens."""
        self.network, self.poolings = self.network.base_model, poolings
        if hasattr(self.network, "pooler"):
            self.network.pooler = None
        config = self.network.config
        width = config.get_text_config().hidden_size * len(poolings)
        self.head = nn.Linear(width, config.num_labels).to(self.network.device)

    def _load(self, hub: HubModel) -> None:
        """Give the model its pretrained network, with a new head if it has none that fits."""
        options = {"config": hub.config, "ignore_mismatched_sizes": True}
        self.network, new = hub.network(self.auto_class, **options)
        body = f"{self.network.base_model_prefix}."
        hub.refuse_missing([key for key in new if key.startswith(body) and ".pooler." not in key])
        self.hub, self.has_new_head = hub, bool(new)
        log.info("%s %s.", hub.name, "gets a new head" if new else "keeps its head")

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
        if self.poolings:
            return self.head(pooled(self.network, inputs, self.poolings))
        return self.network(**inputs).logits

    def head_parameters(self) -> Iterator[nn.Parameter]:
        body = set(self.network.base_model.parameters())
        return (parameter for parameter in self.parameters() if parameter not in body)

    def extra_repr(self) -> str:
        """The token limit, since a backbone's ``repr`` is part of its features' cache key."""
        state = self.tokeniser and self.tokeniser.state
        return f"max_tokens={state['limit']}, padding={state['pad_side']}" if state else ""

    def get_extra_state(self) -> dict[str, Any]:
        config = self.network.config.to_json_string(use_diff=False)
        tokeniser = self.tokeniser and self.tokeniser.state
        return {"config": config, "tokeniser": tokeniser, "poolings": self.poolings}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if self.network is None:
            transformers = require_extra("transformers", "transformers", "This model")
            config = json.loads(state["config"])
            with torch.random.fork_rng([]):
                self._build(transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config))
                if poolings := state.get("poolings"):
                    self.pool_by(poolings)
        self.tokeniser = state["tokeniser"] and Tokeniser(state["tokeniser"])
