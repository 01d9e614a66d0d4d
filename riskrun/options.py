"""Declaring keys. A key is a dataclass field with a type, a default and a meaning.

>>> @dataclass(kw_only=True)
... class Resampling(Options):
...     draws: Count = key(1000, "how many resamples to draw")
>>> Resampling.build({"draws": 1e4})
Resampling(draws=10000)
>>> Resampling(draws=0)
Traceback (most recent call last):
riskrun.errors.InputError: draws=0 is not valid: draws must be a whole number of at least 1.

Everything else follows from that one declaration: the check of a value, the line in ``--help``, the
row in ``docs/configuration.md``, and the keyword of a Python function. Keys are declared beside
the code that reads them. Only those that many commands share are at the end of this file.
"""

import copy
import dataclasses
import inspect
import math
import os
import re
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from riskrun.errors import InputError, suggest
from riskrun.files import full_path

if TYPE_CHECKING:
    import torch


class Check(NamedTuple):
    """A condition on a number, for ``Annotated``. ``wording`` completes "must be …"."""

    holds: Callable[[float], bool]
    wording: str


Count = Annotated[int, Check(lambda x: x >= 1, "a whole number of at least 1")]
Natural = Annotated[int, Check(lambda x: x >= 0, "a whole number of at least 0")]
Positive = Annotated[float, Check(lambda x: x > 0, "a positive number")]
NonNegative = Annotated[float, Check(lambda x: x >= 0, "a number of at least 0")]
AtLeastOne = Annotated[float, Check(lambda x: x >= 1, "a number of at least 1")]
Fraction = Annotated[float, Check(lambda x: 0 <= x < 1, "a fraction in [0, 1)")]
Probability = Annotated[float, Check(lambda x: 0 < x < 1, "a fraction in (0, 1)")]
Share = Annotated[float, Check(lambda x: 0 < x <= 1, "a fraction in (0, 1]")]
Function = TypeVar("Function", bound=Callable[..., Any])


def key(default: Any, meaning: str, *, literal: bool = False, resumable: bool = False) -> Any:
    """Declare a key. ``meaning`` is its help, as a phrase that starts in lower case.

    A ``literal`` value, such as a column's name, is taken from the command line as it is typed; so
    is every path. A ``resumable`` key may change when a run is resumed.
    """
    facts = {"default": default, "meaning": meaning, "literal": literal, "resumable": resumable}
    return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=facts)


class Key(NamedTuple):
    """A declared key. ``name`` is what a user types, with its prefix."""

    name: str
    hint: Any
    default: Any
    meaning: str
    literal: bool
    resumable: bool

    @property
    def takes_one(self) -> bool:
        """Whether the value may be a single item. It may also admit a list."""
        return any(not listed for _, listed in _leaves(self.hint))

    @property
    def takes_list(self) -> bool:
        return any(listed for _, listed in _leaves(self.hint))


@dataclass(kw_only=True)
class Options:
    """Base of all classes of keys. Values are checked and converted when an instance is made."""

    #: What a user types before each key, such as ``dataset.``.
    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name in self.keys():
            setattr(self, name, self.checked(name, getattr(self, name)))

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """``value`` as the type of the key ``name``. Raises ``InputError`` if it is not valid."""
        hint, full = _hints(cast(type, cls))[name], cls.prefix + name
        try:
            return _coerce(value, hint)
        except TypeError:
            raise InputError(
                f"{full}={'null' if value is None else value!s:.100} is not valid: {full} must be "
                f"{_wording(hint)}."
            ) from None

    @classmethod
    def keys(cls) -> list[str]:
        """The keys' names, without the prefix."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def declared(cls) -> list[Key]:
        found, owner = [], cast(type, cls)
        for field in dataclasses.fields(cls):
            hint = _hints(owner)[field.name]
            declared = Key(cls.prefix + field.name, hint, **field.metadata)
            is_path = any(leaf is Path for leaf, _ in _leaves(hint))
            found.append(declared._replace(literal=declared.literal or is_path))
        return found

    @classmethod
    def build(cls, values: Mapping[str, Any], owner: str = "") -> Self:
        """An instance from ``values``, with unknown keys refused as by :func:`check_keys`."""
        check_keys(values, cls.keys(), cls.prefix, owner)
        return cls(**values)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """An instance from ``values``, with unknown keys ignored."""
        return cls(**{name: values[name] for name in cls.keys() if name in values})

    def plain(self) -> dict[str, Any]:
        """The keys and values, in types that YAML and JSON can hold."""

        def simple(value: Any) -> Any:
            if isinstance(value, list):
                return [simple(item) for item in value]
            return str(value) if isinstance(value, Path) else value

        return {name: simple(getattr(self, name)) for name in self.keys()}


def as_typed(value: Any) -> str:
    """A value as one would write it on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def check_keys(
    given: Any, known: Iterable[str | type[Options]], prefix: str = "", owner: str = ""
) -> None:
    """Refuse the first of ``given`` that is not ``known``, and suggest the nearest that is.

    ``known`` has names, or classes of keys. ``owner`` names what takes the keys, as in "Unknown key
    model.width for model=mlp".
    """
    names = [name for item in known for name in (item.keys() if isinstance(item, type) else [item])]
    for name in given:
        if name not in names:
            choices = [prefix + choice for choice in dict.fromkeys(names)]
            advice = suggest(f"{prefix}{name}", choices, 50) if names else "It takes none: omit it."
            raise InputError(f"Unknown key {prefix}{name}{owner and ' for ' + owner}. {advice}")


def takes(*declarations: type[Options]) -> Callable[[Function], Function]:
    """Show the declared keys in place of a function's ``**keys``, in ``help()`` and notebooks."""

    def decorate(function: Function) -> Function:
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        found = {name: p for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        for declared in (each for options in declarations for each in options.declared()):
            parameter = inspect.Parameter(declared.name, keyword, default=declared.default)
            found.setdefault(declared.name, parameter)
        setattr(function, "__signature__", signature.replace(parameters=[*found.values()]))  # noqa: B010
        return function

    return decorate


# Reading type hints.

_WORDING = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_WORDING |= {Path: "a path", type(None): "null"}
_UNIONS = (Union, types.UnionType)


def _wording(hint: Any) -> str:
    """The values that ``hint`` admits, in words that can follow "must be"."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return parts[1].wording
    if origin is Literal:
        return " or ".join(map(str, parts))
    if origin in _UNIONS:
        return ", or ".join(_wording(part) for part in parts if part is not type(None))
    if origin is list:
        return f"a list, such as [a,b], in which each is {_wording(parts[0])}"
    return _WORDING[hint]


def _leaves(hint: Any, listed: bool = False) -> Iterator[tuple[Any, bool]]:
    """The plain types that ``hint`` admits, each with whether it is a list's item."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (*_UNIONS, list):
        for part in parts:
            yield from _leaves(part, listed or origin is list)
    elif hint is not type(None):
        yield hint, listed


def _coerce(value: Any, hint: Any) -> Any:
    """``value`` as a plain value of type ``hint``. Raises TypeError if it is not one."""
    origin, parts = get_origin(hint), get_args(hint)
    number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if hint is Any:
        return value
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
    elif origin is list and value is not None:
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


# The keys that several commands take.


@dataclass(kw_only=True)
class Output(Options):
    output_dir: Path | None = key(
        None, "an empty or new folder for the results; by default one under outputs/"
    )


@dataclass(kw_only=True)
class Sharing(Options):
    keep_rows: bool = key(
        False, "build on a run even if its model may hold training rows", resumable=True
    )


@dataclass(kw_only=True)
class RiskList(Options):
    risks: list[Any] | None = key(
        None,
        "the risks to evaluate, as in 'risks=[mean,cvar_0.1]'; by default 18 common ones",
        literal=True,
    )


@dataclass(kw_only=True)
class Hardware(Options):
    """Where a model runs, and how many examples it takes at once."""

    device: str = key("auto", "where the model runs: auto, cpu, cuda or cuda:N", resumable=True)
    precision: Literal["fp32", "tf32", "bf16"] = key(
        "fp32", "the precision of the model's arithmetic: fp32, tf32 or bf16"
    )
    chunk_size: Count = key(4096, "the most examples that go through the model at once")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"device={self.device} is not valid: use auto, cpu, cuda or cuda:N.")

    def torch_device(self, local_rank: int = 0) -> "torch.device":
        """The device of the worker with this rank on its machine. Raises if it is not there."""
        import torch

        count = 0 if self.device == "cpu" else torch.cuda.device_count()
        if self.device == "cpu" or (self.device == "auto" and not torch.cuda.is_available()):
            return torch.device("cpu")
        if count and _has_own_gpus():
            local_rank %= count
        index = int(self.device.partition(":")[2] or 0) + local_rank  # each worker has its own
        if index >= count or not torch.cuda.is_available():
            usable = count if torch.cuda.is_available() else 0
            raise InputError(
                f"device={self.device} needs GPU {index}, and torch finds {usable} CUDA device(s). "
                "Use device=cpu" + (", or a lower number." if usable else ".")
            )
        return torch.device("cuda", index)


def _has_own_gpus() -> bool:
    """Whether Slurm may have hidden the other tasks' GPUs, and numbered this task's from 0.

    False under torchrun, whose workers are all in one task and each need one of its GPUs.
    """
    bound = "SLURM_GPUS_PER_TASK" in os.environ or "SLURM_GPU_BIND" in os.environ
    return bound and "TORCHELASTIC_RUN_ID" not in os.environ


@dataclass(kw_only=True)
class WhichModel(Options):
    checkpoint: Literal["auto", "final", "best"] = key(
        "auto", "which saved model to use: final, best (by select), or auto: best if there is one"
    )
