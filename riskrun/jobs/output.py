"""The folder that a command or a public function writes to: never one that holds results.

Commands import this module before they know whether there is work to do, so it loads torch only
once a folder is needed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from riskrun.files import AnyPath, full_path
from riskrun.options import Output

P = ParamSpec("P")
T = TypeVar("T")
#: The folder that this thread has reserved. A command reserves its folder, and then calls a
#: function that would reserve it again.
_reserved: ContextVar[Path | None] = ContextVar("reserved", default=None)


@contextmanager
def output_folder(output_dir: Any, label: str) -> Iterator[Path]:
    """Reserve ``output_dir``. Without one, make a folder under ``outputs/``, named by ``label``.

    A folder that is still empty at the end is removed again.
    """
    from riskrun.runs.folder import new_output_dir
    from riskrun.training.devices import World

    if path := Output(output_dir=output_dir).output_dir:
        with _reserving(path):
            yield path
        return
    path = World.current().lead(lambda: new_output_dir(label))
    try:
        yield path
    finally:
        with suppress(OSError):
            path.rmdir()


def holds_output_dir(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function, so that its ``output_dir``, if given, is reserved while it runs."""

    @wraps(function)
    def holding(*args: P.args, **keys: P.kwargs) -> T:
        output_dir: Any = keys.get("output_dir")
        if output_dir is None:
            return function(*args, **keys)
        with _reserving(full_path(output_dir)):
            return function(*args, **keys)

    return holding


def unused_path(output_dir: AnyPath | None) -> Path | None:
    """``output_dir`` as a full path. It is refused if it holds results or cannot be written."""
    from riskrun.runs.folder import check_unused
    from riskrun.training.devices import World

    if output_dir is None:
        return None
    path = full_path(output_dir)
    World.current().lead(lambda: check_unused(path))
    return path


@contextmanager
def _reserving(path: Path) -> Iterator[None]:
    """Keep other commands out of ``path``, which stays empty until the work is done."""
    from riskrun.runs.folder import reserved
    from riskrun.training.devices import World

    with ExitStack() as stack:
        if _reserved.get() != path:
            World.current().lead(lambda: stack.enter_context(reserved(path)))
            stack.callback(_reserved.reset, _reserved.set(path))
        yield
