"""Loading a model's parts with transformers."""

import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from riskrun.errors import InputError, MissingData, first_line, listing, require_extra

_NEEDED = {"images": "preprocessor_config.json", "text": "its tokeniser's files"}


@contextmanager
def _quietly(reports: Any) -> Iterator[None]:
    """Without transformers' reports on unused weights, and with its bars only on a terminal."""
    with ExitStack() as restore:
        restore.callback(reports.set_verbosity, reports.get_verbosity())
        reports.set_verbosity_error()
        if reports.is_progress_bar_enabled() and not sys.stderr.isatty():
            restore.callback(reports.enable_progress_bar)
            reports.disable_progress_bar()
        yield


def from_pretrained(transformers: ModuleType, kind: str, name: str, **options: Any) -> Any:
    """``transformers.<kind>.from_pretrained``, which is never allowed to run a model's code."""
    with _quietly(transformers.logging):
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)


def pretrained(kind: str, name: str, key: str, inputs: str, **options: Any) -> Any:
    """The same with advice. ``key`` is how the user named it, and ``inputs`` is images or text."""
    transformers = require_extra("transformers", "transformers", key)
    try:
        return from_pretrained(transformers, kind, name, **options)
    except Exception as error:  # downloads, configurations and weights share no error type
        advice = "Check the name, or download the model and give its folder."
        if Path(name).is_dir():
            advice = f"It needs config.json, {_NEEDED[inputs]} and the weights."
        raise MissingData(
            f"Could not load {key} as a model for {inputs}: {first_line(error)}\n{advice}"
        ) from None


def refuse_random(missing: list[str], key: str) -> None:
    if missing:
        raise InputError(
            f"The files of {key} lack weights, which would be random: "
            f"{listing(sorted(missing), 3)}. Choose another."
        )


def encoder_of(name: str, key: str, inputs: str) -> Any:
    """The model without a head or a decoder."""
    options = {"use_kernels": False, "dtype": torch.float32, "output_loading_info": True}
    model, found = pretrained("AutoModel", name, key, inputs, **options)
    missing = [*found["missing_keys"]]
    if missing and all(name.startswith("pooler.") for name in missing):
        model.pooler, missing = None, []  # a classifier's file has none, so it is random
    if inputs == "text" and getattr(model.config, "is_encoder_decoder", False):
        model, missing = model.get_encoder(), [m for m in missing if not m.startswith("decoder.")]
    refuse_random(missing, key)
    return model


def reads_text(config: Any) -> bool:
    return hasattr(config, "vocab_size")


def described(config: Any) -> str:
    """A configuration, which decides more than the layers' own descriptions show."""
    return json.dumps({k: v for k, v in config.to_dict().items() if k[0] != "_"}, default=str)


def any_size(model: Any) -> dict[str, bool]:
    """The options with which a model takes images of other sizes than its own."""
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    return {"interpolate_pos_encoding": True} if resizes else {}
