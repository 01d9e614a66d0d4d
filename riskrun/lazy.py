"""Packages whose exports are imported on first use.

``riskrun train --help`` reads key declarations from several packages, and must not wait for torch.
So such a package's ``__init__`` states its imports for type checkers only::

    if TYPE_CHECKING:
        from riskrun.data.task import Task
    else:
        __getattr__, __dir__ = lazy_exports(__name__)

    __all__ = ["Task"]

and the same import statement is carried out when ``Task`` is first asked for. An export cannot have
the name of one of the package's modules, since importing that module would replace it.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any


def lazy_exports(name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The ``__getattr__`` and ``__dir__`` of the package called ``name``."""
    package = sys.modules[name]

    def get(export: str) -> Any:
        if export not in vars(package).get("__all__", ()):
            raise AttributeError(f"module {name!r} has no attribute {export!r}")
        module, attribute = _imports(package)[export]
        setattr(package, export, value := getattr(import_module(module), attribute))
        return value

    return get, lambda: sorted({*vars(package), *package.__all__})


def _imports(package: ModuleType) -> dict[str, tuple[str, str]]:
    """Each name that the package's source imports, with its module and its name there."""
    import ast
    import inspect

    return {
        alias.asname or alias.name: (str(node.module), alias.name)
        for node in ast.walk(ast.parse(inspect.getsource(package)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
