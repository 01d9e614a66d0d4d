"""Finding a run's data, backbone and parent run after they have moved.

A configuration holds absolute paths. The folder's record also notes where each lies relative to the
folder, so one that moved together with the folder is found again. Otherwise the user gives its new
place with the keys here. Either way, data and backbones are still checked against their hashes.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from riskrun.errors import InputError
from riskrun.options import Options, key

P = ParamSpec("P")
T = TypeVar("T")
Config = dict[str, Any]


@dataclass(kw_only=True)
class MovedData(Options):
    prefix = "dataset."

    path: Path | None = key(None, "where the run's table is now")
    test_path: Path | None = key(None, "where the run's test file is now")
    root: Path | None = key(None, "where the run's images are now")
    metadata: Path | None = key(None, "where the table that lists the run's images is now")


@dataclass(kw_only=True)
class MovedBackbone(Options):
    backbone: Path | None = key(None, "where the run's backbone is now")


#: The keys that hold paths, in each part of a configuration.
_PATH_KEYS = {
    "": ("init", "backbone", "import_paths"),
    "dataset": MovedData.keys(),
    "model": ("weights",),
    "base": ("weights",),
}
#: The new places that the user has given to the current call, by their keys' last names.
_given: ContextVar[Mapping[str, str] | None] = ContextVar("given", default=None)


def takes_new_places(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function of runs' folders, so that it takes ``dataset`` and ``backbone``.

    They apply to every run that it opens. If it is given no folder, they are left for it to refuse.
    """

    @wraps(function)
    def placing(*args: P.args, **keys: P.kwargs) -> T:
        runs = args[0] if args else keys.get("run", keys.get("folders"))
        if not isinstance(runs, str | os.PathLike | list | tuple):
            return function(*args, **keys)
        with new_places(keys.pop("dataset", None), keys.pop("backbone", None)):
            return function(*args, **keys)

    return placing


@contextmanager
def new_places(dataset: Any = None, backbone: Any = None) -> Iterator[None]:
    """Within this block, every run's data and backbone are looked for at these places."""
    if not isinstance(dataset := dataset or {}, Mapping):
        raise InputError('dataset says where a run\'s data is now, as in {"path": "new.csv"}.')
    places = MovedData.build(dataset, "a run").plain()
    places |= MovedBackbone.build({"backbone": backbone}).plain()
    given = {name: place for name, place in places.items() if place is not None}
    token = _given.set({**(_given.get() or {}), **given})
    try:
        yield
    finally:
        _given.reset(token)


def relative_paths(config: Config, folder: Path) -> dict[str, str]:
    """For the record of ``folder``: each absolute path in ``config``, relative to the folder."""
    found, start = {}, folder.resolve()

    def note(_: str, path: str) -> str:
        with suppress(ValueError):  # on another drive
            if Path(path).is_absolute():
                found[path] = Path(os.path.relpath(path, start)).as_posix()
        return path

    _with_paths(config, note)
    return found


def relocated(config: Config, folder: Path, relative: Callable[[], Mapping[str, str]]) -> Config:
    """``config`` with its paths as they are now. ``relative`` reads :func:`relative_paths`."""
    given = _given.get() or {}

    def current(name: str, path: str) -> str:
        if name in given:
            return given[name]
        if Path(path).is_absolute() and not os.path.exists(path) and path in (known := relative()):  # noqa: PTH110
            moved = os.path.normpath(folder.resolve() / known[path])
            return moved if os.path.exists(moved) else path  # noqa: PTH110
        return path

    return _with_paths(config, current)


def _with_paths(config: Config, change: Callable[[str, str], str], part: str = "") -> Config:
    """A copy of ``config`` in which each path is what ``change`` makes of its key and itself."""
    changed = dict(config)
    for name, value in config.items():
        if name in _PATH_KEYS and isinstance(value, dict):
            changed[name] = _with_paths(value, change, name)
        elif name in _PATH_KEYS[part] and isinstance(value, str):
            changed[name] = change(name, value)
        elif name in _PATH_KEYS[part] and isinstance(value, list):
            changed[name] = [change(name, x) if isinstance(x, str) else x for x in value]
    return changed
