"""A user's own parts, which a configuration names by ``_target_``.

The rules are those of Hydra's ``instantiate``, but Hydra need not be loaded, and every failure is
an ``InputError`` that names the key. In this module ``spec`` is a mapping with a ``_target_``, and
``key`` is its place in the configuration, such as ``model``, for messages.
"""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from riskrun.errors import InputError, first_line, listing, suggest
from riskrun.training.callbacks import Callback
from riskrun.training.own import Factory, parameters

#: One part of a configuration: a ``kind`` or a ``_target_``, and that part's own keys.
Spec = Mapping[str, Any]

_SPECIAL_KEYS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")
_CONVERSIONS = ("none", "partial", "object", "all")


def has_target(value: Any) -> bool:
    """Whether there is a ``_target_`` anywhere in this configuration."""
    if isinstance(value, Mapping):
        return "_target_" in value or any(map(has_target, value.values()))
    return isinstance(value, list) and any(map(has_target, value))


def add_import_paths(paths: Iterable[str]) -> None:
    """Let targets come from these folders, without letting them shadow installed packages."""
    sys.path.extend(path for path in paths if path not in sys.path)


def locate(spec: Spec, key: str) -> Callable[..., Any]:
    """Import the class or function that ``_target_`` names. Refuses a misspelt special key."""
    for unknown in filter(is_unknown_special, spec):
        raise InputError(f"{key}.{unknown} is not a key. {suggest(unknown, _SPECIAL_KEYS)}")
    name = str(spec["_target_"])
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:  # importing a user's file can raise anything
        raise InputError(
            f"Cannot import {key}._target_={name}: {type(error).__name__}: {first_line(error)}. "
            "Write it as file.name, with file.py in the current folder or the --config-dir."
        ) from error
    if not callable(found):
        raise InputError(f"{key}._target_={name} is neither a class nor a function.")
    return found


def instantiate(spec: Spec, key: str, offered: Mapping[str, Any] | None = None) -> Any:
    """Call the target. It also gets those ``offered`` values that it takes and ``spec`` lacks."""
    target, given = locate(spec, key), _keywords(spec, key)
    positional = [_argument(item, spec, f"{key}._args_") for item in spec.get("_args_", [])]
    if spec.get("_partial_"):
        return functools.partial(target, *positional, **given)
    unfilled = list(parameters(target) or ())[len(positional) :]
    taken = {name: value for name, value in (offered or {}).items() if name in unfilled}
    try:
        return target(*positional, **(taken | given))
    except InputError:
        raise
    except Exception as error:  # a user's code can raise anything
        raise InputError(
            f"{key}._target_={spec['_target_']} raised {type(error).__name__}: {first_line(error)}"
        ) from error


def make_factory(given: Spec | Factory, key: str) -> Factory:
    """What makes an optimiser or a scheduler: the target with its keys, not yet called."""
    if callable(given):
        return given
    if "_target_" not in given:
        raise InputError(
            f"That run's {key} was a Python object, {given['name']}. Give the {key} again."
        )
    return instantiate({**given, "_partial_": True}, key)


def make_callable(spec: Spec, key: str) -> Any:
    """A loss, a risk or a callback, whose target is either the function itself or its factory.

    The target is the function itself if ``spec`` gives no value for its first, required argument.
    The other keys are then bound to it. Any other target, such as a class, is called.
    """
    target = locate(spec, key)
    if inspect.isclass(target) or spec.get("_partial_"):
        return _seeded(spec, key)
    if not inspect.isroutine(target) and all(map(_is_special, spec)):
        return target  # an object that is ready to call, such as a Risk
    known = parameters(target)
    first = next(iter((known or {}).values()), None)
    if known is not None and (
        first is None or first.name in spec or first.default is not first.empty
    ):
        return _seeded(spec, key)
    given = _keywords(spec, key)
    try:
        if known is not None:
            inspect.signature(target).bind_partial(**given)
    except TypeError as error:
        raise InputError(f"{key}._target_={spec['_target_']} {first_line(error)}.") from None
    return functools.partial(target, **given) if given else target


def _seeded(spec: Spec, key: str) -> Any:
    """What the target makes, with any random parameters alike in every run and on every worker."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return instantiate(spec, key)


def _is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("_") and name.endswith("_")


def is_unknown_special(name: Any) -> bool:
    """Whether a key is written as ``_partial_`` is, but has no meaning."""
    return _is_special(name) and name not in _SPECIAL_KEYS


def _keywords(spec: Spec, key: str) -> dict[str, Any]:
    """The target's keyword arguments: the keys of ``spec`` that are not special."""
    return {
        name: _argument(value, spec, f"{key}.{name}")
        for name, value in spec.items()
        if not _is_special(name)
    }


def _argument(value: Any, spec: Spec, key: str) -> Any:
    """``value`` as the target of ``spec`` gets it. Containers are plain unless _convert_=none."""
    recursive, convert = spec.get("_recursive_", True), spec.get("_convert_", "all")
    if not isinstance(recursive, bool) or convert not in _CONVERSIONS:
        raise InputError(
            f"Beside {key}, _recursive_ must be true or false, and _convert_ one of "
            f"{listing(_CONVERSIONS)}."
        )
    made = _instantiate_nested(value, key, convert) if recursive else value
    is_container = isinstance(value, list | Mapping) and type(made) in (list, dict)
    if convert == "none" and is_container:
        from omegaconf import OmegaConf

        return OmegaConf.create(made, flags={"allow_objects": True})
    return made


def _instantiate_nested(value: Any, key: str, convert: str) -> Any:
    """``value``, with each mapping in it that has a ``_target_`` replaced by what that makes."""
    if isinstance(value, list):
        return [_instantiate_nested(item, key, convert) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "_target_" in value:
        return instantiate({"_convert_": convert, **value}, key)
    return {k: _instantiate_nested(item, f"{key}.{k}", convert) for k, item in value.items()}


def has_folds(dataset: Spec) -> bool:
    """Whether riskrun is to cross-validate this dataset.

    It does not if a user's target could take ``folds`` or ``fold`` itself, which then gets both.
    """
    if dataset.get("folds") is None or "_target_" not in dataset:
        return dataset.get("folds") is not None
    known = parameters(locate(dataset, "dataset"))
    return known is not None and not any(
        name in ("folds", "fold") or each.kind is each.VAR_KEYWORD for name, each in known.items()
    )


@contextmanager
def opened_callbacks(callback: Any, offered: Mapping[str, Any]) -> Iterator[list[Callback]]:
    """A list with the callback that the key ``callback`` gives, or an empty one.

    A target gets those ``offered`` values that it takes, and what it makes is closed on exit if it
    has ``close``. A Python object is left for its owner to close.
    """
    if not isinstance(callback, Mapping):
        yield [] if callback is None else [callback]
        return
    made = _make_callback(callback, offered)
    if not callable(made):
        raise InputError(
            f"callback._target_={callback['_target_']} made a {type(made).__name__}, which cannot "
            "be called. Name a function of an epoch's rows, or a class with __call__."
        )
    try:
        yield [made]
    finally:
        if hasattr(made, "close"):
            made.close()


def _make_callback(spec: Spec, offered: Mapping[str, Any]) -> Any:
    target = locate(spec, "callback")
    first = next(iter(parameters(target) or ()), None)
    if inspect.isclass(target) or first in offered:  # it is a factory
        return instantiate(spec, "callback", offered)
    made = make_callable(spec, "callback")
    known = (parameters(made) or {}) if callable(made) else {}
    taken = {name: value for name, value in offered.items() if name in known and name not in spec}
    return functools.partial(made, **taken) if taken else made
