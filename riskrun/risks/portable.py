"""Calling a user's function that may work on one device only, as one that holds a tensor does."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _device_wanted(error: Exception, tried: torch.device) -> torch.device | None:
    """torch's complaints about devices name them, and nothing else can see into a closure."""
    message = str(error)
    named = re.findall(r"\b(?:cpu|cuda:\d+)\b", message) if "device" in message else []
    return next((torch.device(name) for name in named if name != str(tried)), None)


def call_anywhere(function: Callable[..., Any], *tensors: Tensor) -> Any:
    """``function(*tensors)`` on the tensors' device, computed on another if it works only there."""
    try:
        result = function(*tensors)
    except (RuntimeError, TypeError) as error:
        if (wanted := _device_wanted(error, tensors[0].device)) is None:
            raise
        result = function(*(tensor.to(wanted) for tensor in tensors))
    return result.to(tensors[0].device) if isinstance(result, Tensor) else result
