"""Checked settings: dataclasses whose annotations say what each key accepts."""

import dataclasses
import math
import os
import types
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from riskrun.errors import InputError, suggest
from riskrun.files import full_path


class Rule(NamedTuple):
    """A condition on a number, and how a message words it."""

    holds: Callable[[float], bool]
    wording: str


Count = Annotated[int, Rule(lambda x: x >= 1, "a whole number of at least 1")]
Natural = Annotated[int, Rule(lambda x: x >= 0, "a whole number of at least 0")]
Positive = Annotated[float, Rule(lambda x: x > 0, "a positive number")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "a number of at least 0")]
AtLeastOne = Annotated[float, Rule(lambda x: x >= 1, "a number of at least 1")]
Fraction = Annotated[float, Rule(lambda x: 0 <= x < 1, "a fraction in [0, 1)")]
Probability = Annotated[float, Rule(lambda x: 0 < x < 1, "a fraction in (0, 1)")]

_WORDING = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_WORDING |= {Path: "a path", type(None): "null"}
_UNIONS = (Union, types.UnionType)


def _wording(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return parts[1].wording
    if origin is Literal:
        return " or ".join(map(str, parts))
    if origin in _UNIONS:
        return ", or ".join(_wording(part) for part in parts if part is not type(None))
    if origin is list:
        return f"a list, such as [a,b], of {_wording(parts[0])}"
    return _WORDING[hint]


def _coerce(value: Any, hint: Any) -> Any:
    """``value`` as a plain value of type ``hint``. Raises TypeError if it is not one."""
    origin, parts = get_origin(hint), get_args(hint)
    number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if origin in _UNIONS:
        for part in parts:
            try:
                return _coerce(value, part)
            except TypeError:
                continue
    elif origin is Annotated:
        if parts[1].holds(plain := _coerce(value, parts[0])):
            return plain
    elif origin is Literal:
        if value in parts:
            return value
    elif origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_coerce(item, parts[0]) for item in items]
    elif hint is int and number and (isinstance(value, Integral) or float(value).is_integer()):
        return int(value)
    elif hint is float and number:
        return float(value)
    elif hint is str and (number or isinstance(value, str)):
        return str(value)
    elif hint is Path and isinstance(value, str | os.PathLike) and str(value):
        return full_path(value)
    elif hint in (bool, type(None)) and isinstance(value, hint):
        return value
    raise TypeError


@cache
def _hints(cls: type) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


@dataclasses.dataclass(kw_only=True)
class Options:
    """Base of all settings. Values are checked and normalised when an instance is made."""

    #: What a user types before each key, such as ``dataset.``.
    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        cls: type = type(self)
        for key in self.keys():
            value, hint = getattr(self, key), _hints(cls)[key]
            try:
                setattr(self, key, _coerce(value, hint))
            except TypeError:
                name = self.prefix + key
                raise InputError(
                    f"{name}={'null' if value is None else value} is not valid: {name} must be "
                    f"{_wording(hint)}."
                ) from None

    @classmethod
    def keys(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def build(cls, values: Mapping[str, Any], owner: str = "") -> Self:
        """An instance from a user's keys. ``owner`` says whose keys they are."""
        check_keys(values, cls.keys(), cls.prefix, owner)
        return cls(**values)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """An instance from those of ``values`` that are its keys."""
        return cls(**{key: values[key] for key in cls.keys() if key in values})

    def plain(self) -> dict[str, Any]:
        """The keys and values, in types that YAML and JSON can hold."""

        def simple(value: Any) -> Any:
            if isinstance(value, list):
                return [simple(item) for item in value]
            return str(value) if isinstance(value, Path) else value

        return {key: simple(getattr(self, key)) for key in self.keys()}


def check_keys(given: Any, known: list[str], prefix: str = "", owner: str = "") -> None:
    """Refuse the first of ``given`` that is not ``known``."""
    for key in given:
        if key not in known:
            choices = [prefix + name for name in known]
            advice = suggest(prefix + str(key), choices, 50) if known else "It takes none: omit it."
            raise InputError(f"Unknown key {prefix}{key}{owner and ' for ' + owner}. {advice}")
