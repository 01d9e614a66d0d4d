"""The ``callback`` key: from a function or a ``_target_`` to what the trainer calls."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from riskrun.errors import InputError
from riskrun.runs.config import targets
from riskrun.training.stopping import Callback


def check_callback(given: Any) -> None:
    if isinstance(given, Mapping):
        targets.locate(given, "callback")


def _from_target(spec: targets.Spec, offered: Mapping[str, Any]) -> Any:
    target = targets.locate(spec, "callback")
    first = next(iter(targets.parameters(target) or ()), None)
    if inspect.isclass(target) or first in offered:
        return targets.instantiate(spec, "callback", offered)
    made = targets.function_or_product(spec, "callback")
    named = (targets.parameters(made) or {}) if callable(made) else {}
    wanted = {name: value for name, value in offered.items() if name in named and name not in spec}
    return functools.partial(made, **wanted) if wanted else made


@contextmanager
def opened_callbacks(given: Any, offered: Mapping[str, Any]) -> Iterator[list[Callback]]:
    """The callback, if there is one. A target gets those ``offered`` values that it names.

    What a target made is closed afterwards, if it can be. An object from Python is its owner's.
    """
    if not isinstance(given, Mapping):
        yield [] if given is None else [given]
        return
    made = _from_target(given, offered)
    if not callable(made):
        raise InputError(
            f"callback._target_={given['_target_']} made a {type(made).__name__}, which cannot be "
            "called. Name a function of an epoch's rows, or a class with __call__."
        )
    try:
        yield [made]
    finally:
        if hasattr(made, "close"):
            made.close()
