"""The folders that the public functions are given."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from riskrun.files import full_path
from riskrun.runs import check_unused
from riskrun.runs.folder import reserved
from riskrun.training.world import World

AnyPath = str | os.PathLike[str]
P = ParamSpec("P")
T = TypeVar("T")
#: The folder that this thread holds. A command reserves it, and then calls a function that would.
_held: ContextVar[Path | None] = ContextVar("held", default=None)


def as_paths(folders: AnyPath | Sequence[AnyPath]) -> list[Path]:
    many = [folders] if isinstance(folders, str | os.PathLike) else folders
    return [full_path(folder) for folder in many]


def files_among(*given: Any) -> list[str]:
    """The paths among arguments that may also be lists or mappings of paths, or data in memory."""
    found = []
    for item in given:
        parts = list(item.values()) if isinstance(item, Mapping) else item
        for part in parts if isinstance(parts, list | tuple) else [parts]:
            # A list of classes is text too, and Path.exists raises on some text.
            if not isinstance(part, str | os.PathLike) or not os.path.exists(part):  # noqa: PTH110
                break
            found.append(os.fspath(part))
    return found


def unused_path(output_dir: AnyPath | None) -> Path | None:
    if output_dir is None:
        return None
    path = full_path(output_dir)
    World.current().lead(lambda: check_unused(path))
    return path


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Refuse ``path`` to any other command, from before the work until its results are there."""
    with ExitStack() as stack:
        if _held.get() != path:
            World.current().lead(lambda: stack.enter_context(reserved(path)))
            stack.callback(_held.reset, _held.set(path))
        yield


def holds_output_dir(function: Callable[P, T]) -> Callable[P, T]:
    """Be :func:`holding` a function's ``output_dir`` while it runs."""

    @wraps(function)
    def held(*args: P.args, **keys: P.kwargs) -> T:
        output_dir: Any = keys.get("output_dir")
        if output_dir is None:
            return function(*args, **keys)
        with holding(full_path(output_dir)):
            return function(*args, **keys)

    return held
