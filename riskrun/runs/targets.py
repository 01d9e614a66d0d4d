"""A user's own parts, named by ``_target_`` as in Hydra, which need not be loaded for it."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from riskrun.errors import InputError, first_line, listing, suggest
from riskrun.progress import log
from riskrun.training.trainer import Callback

Spec = Mapping[str, Any]
_SPECIAL = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")
_CONVERSIONS = ("none", "partial", "object", "all")


def has_target(value: Any) -> bool:
    """Whether a ``_target_`` stands anywhere in this configuration."""
    if isinstance(value, Mapping):
        return "_target_" in value or any(map(has_target, value.values()))
    return isinstance(value, list) and any(map(has_target, value))


def add_import_paths(paths: Iterable[str]) -> None:
    """Let targets come from these folders, without letting them shadow installed packages."""
    sys.path.extend(path for path in paths if path not in sys.path)


def locate(spec: Spec, key: str) -> Callable[..., Any]:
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


def arguments(spec: Spec, key: str) -> dict[str, Any]:
    """The keys beside ``_target_``, with any targets among them made."""
    for name in spec:
        if _is_special(name) and name not in _SPECIAL:
            log.warning("%s.%s is ignored. %s", key, name, suggest(name, _SPECIAL))
    return {
        name: _argument(value, spec, f"{key}.{name}")
        for name, value in spec.items()
        if not _is_special(name)
    }


def _is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("_") and name.endswith("_")


def _argument(value: Any, spec: Spec, key: str) -> Any:
    """``value`` as ``spec``'s target gets it. Containers are plain unless ``_convert_=none``."""
    recursive, convert = spec.get("_recursive_", True), spec.get("_convert_", "all")
    if not isinstance(recursive, bool) or convert not in _CONVERSIONS:
        raise InputError(
            f"Beside {key}, _recursive_ must be true or false, and _convert_ one of "
            f"{listing(_CONVERSIONS)}."
        )
    made = _value(value, key, convert) if recursive else value
    is_container = isinstance(value, list | Mapping) and type(made) in (list, dict)
    if convert == "none" and is_container:
        from omegaconf import OmegaConf

        return OmegaConf.create(made, flags={"allow_objects": True})
    return made


def _value(value: Any, key: str, convert: str) -> Any:
    if isinstance(value, Mapping):
        if "_target_" in value:
            return instantiate({"_convert_": convert, **value}, key)
        return {name: _value(item, f"{key}.{name}", convert) for name, item in value.items()}
    return [_value(item, key, convert) for item in value] if isinstance(value, list) else value


def parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    """The target's parameters, or None for a built-in function that does not tell."""
    try:
        return inspect.signature(target).parameters
    except (TypeError, ValueError):
        return None


def instantiate(spec: Spec, key: str, offered: Mapping[str, Any] | None = None) -> Any:
    """Call the target. It also gets those ``offered`` values that it names and ``spec`` lacks."""
    target, given = locate(spec, key), arguments(spec, key)
    positional = [_argument(item, spec, f"{key}._args_") for item in spec.get("_args_", [])]
    if spec.get("_partial_"):
        return functools.partial(target, *positional, **given)
    open_names = list(parameters(target) or ())[len(positional) :]
    extra = {name: value for name, value in (offered or {}).items() if name in open_names}
    try:
        return target(*positional, **(extra | given))
    except InputError:
        raise
    except Exception as error:  # a user's code can raise anything
        raise InputError(
            f"{key}._target_={spec['_target_']} raised {type(error).__name__}: {first_line(error)}"
        ) from error


def function_or_product(spec: Spec, key: str) -> Any:
    """A function with its other arguments bound, or what a class or a factory makes.

    The target counts as the function itself if ``spec`` leaves its first argument open.
    """
    target = locate(spec, key)
    if inspect.isclass(target) or spec.get("_partial_"):
        return instantiate(spec, key)
    if not inspect.isroutine(target) and all(map(_is_special, spec)):
        return target  # an object that is ready to call, such as a Risk
    known = parameters(target)
    first = next(iter((known or {}).values()), None)
    if known is not None and (
        first is None or first.name in spec or first.default is not first.empty
    ):
        return instantiate(spec, key)
    given = arguments(spec, key)
    try:
        if known is not None:
            inspect.signature(target).bind_partial(**given)
    except TypeError as error:
        raise InputError(f"{key}._target_={spec['_target_']} {first_line(error)}.") from None
    return functools.partial(target, **given) if given else target


def check_callback(given: Any) -> None:
    if isinstance(given, Mapping):
        locate(given, "callback")


def _from_target(spec: Spec, offered: Mapping[str, Any]) -> Any:
    target = locate(spec, "callback")
    first = next(iter(parameters(target) or ()), None)
    if inspect.isclass(target) or first in offered:
        return instantiate(spec, "callback", offered)
    made = function_or_product(spec, "callback")
    named = (parameters(made) or {}) if callable(made) else {}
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


FOLD_KEYS = ("folds", "fold")


def has_folds(dataset: Spec) -> bool:
    """A user's target that takes ``folds`` or ``fold`` itself receives both."""
    if dataset.get("folds") is None or "_target_" not in dataset:
        return dataset.get("folds") is not None
    known = parameters(locate(dataset, "dataset"))
    return known is not None and not any(
        name in FOLD_KEYS or each.kind is each.VAR_KEYWORD for name, each in known.items()
    )
