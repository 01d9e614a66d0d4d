"""The folder that a command or a public function writes to: never one that holds results.

Commands import this module before they know whether there is work to do, so it loads torch only
once a folder is needed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from riskrun.files import AnyPath, full_path
from riskrun.options import Output

P = ParamSpec("P")
T = TypeVar("T")
#: The folder that this thread has reserved, and its draft. A command reserves its folder, and then
#: calls a function that would reserve it again.
_reserved: ContextVar[tuple[Path, Path] | None] = ContextVar("reserved", default=None)


@contextmanager
def output_folder(output_dir: Any, label: str, make: bool = True) -> Iterator[Path]:
    """Reserve ``output_dir``, or else a new folder under ``outputs/`` that is named by ``label``.

    Without ``make``, the folder is left for a function under :func:`writes_whole_folder` to make.
    """
    with _reserving(Output(output_dir=output_dir).output_dir, label, make) as (path, _):
        yield path


def writes_whole_folder(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function, so that its ``output_dir`` appears only when it has written all of it.

    The function is handed a draft as its ``output_dir``, so it must not write that path into any
    file. The draft does not exist yet; the writers in :mod:`riskrun.files` make it. If the function
    returns a dataclass that has a ``path``, that is set to the real folder.
    """

    @wraps(function)
    def writing(*args: P.args, **keys: P.kwargs) -> T:
        from riskrun.runs.draft import publish
        from riskrun.training.devices import World

        if (given := Output.pick(keys).output_dir) is None:
            return function(*args, **keys)
        leads = World.current().leads
        with _reserving(given) as (path, draft):
            keys["output_dir"] = draft if leads else None
            result: Any = function(*args, **keys)
            if leads:
                publish(draft, path)
        if is_dataclass(result) and hasattr(result, "path"):
            result.path = path
        return result

    return writing


def optional_path(output_dir: AnyPath | None) -> Path | None:
    return None if output_dir is None else full_path(output_dir)


@contextmanager
def _reserving(
    given: Path | None, label: str = "", make: bool = False
) -> Iterator[tuple[Path, Path]]:
    """Keep other commands out of the ``given`` folder, or a new one. Yields it and its draft."""
    from riskrun.runs.draft import remove_abandoned, reserved
    from riskrun.runs.folder import FolderTaken, output_names
    from riskrun.training.devices import World

    def reserve() -> tuple[Path, Path]:
        if given is not None:
            return given, stack.enter_context(reserved(given, make))
        names = output_names(label)
        while True:
            with suppress(FolderTaken):  # by another command that began in the same second
                draft = stack.enter_context(reserved(path := next(names), make))
                remove_abandoned(path.parent)
                return path, draft

    if (held := _reserved.get()) is not None and held[0] == given:
        yield held
        return
    with ExitStack() as stack:
        held = World.current().lead(reserve)
        stack.callback(_reserved.reset, _reserved.set(held))
        yield held
