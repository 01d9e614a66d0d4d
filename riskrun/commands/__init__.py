'''The commands. Each file here is one: ``riskrun NAME`` runs the ``COMMAND`` of ``NAME.py``.

A command's file has its help, its own keys, its Python function and what it prints::

    """Count the rows that a run was trained on.

    usage: riskrun count RUN [key=value ...]

    examples:
      riskrun count runs/first split=test
    """

    from dataclasses import dataclass
    from typing import Any, Literal

    from riskrun.commands import Command, Invocation
    from riskrun.files import AnyPath
    from riskrun.options import Options, key, takes
    from riskrun.progress import log

    @dataclass(kw_only=True)
    class CountKeys(Options):
        split: Literal["train", "test"] = key("train", "the split to count")

    @takes(CountKeys)
    def count(run: AnyPath, **keys: Any) -> int:
        from riskrun.runs.run import Run

        return len(Run.open(run).examples(CountKeys.build(keys).split))

    def main(call: Invocation) -> None:
        log.info("%d rows", count(call.folder(), **call.keys))  # or show a Report

    COMMAND = Command(__doc__, main, {"keys": [CountKeys]}, takes_folders=True)

The docstring's first line is the command's entry in ``riskrun --help``. The rest is shown at the
top of ``riskrun count --help``. Help must be instant, so anything that needs torch or pandas is
imported inside the functions. To offer the function as ``riskrun.count``, add it to
``riskrun/__init__.py``, both under ``TYPE_CHECKING`` and in ``__all__``.
'''

import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from riskrun.errors import InputError
from riskrun.jobs.output import output_folder
from riskrun.options import Key, Options, as_typed

if TYPE_CHECKING:
    from riskrun.jobs.compose import CommandLine

#: The width of the help, and the column in which the keys' meanings start.
WIDTH, INDENT = 100, 25


@dataclass
class Invocation:
    """What the user asked of the command called ``name``.

    ``keys`` has only the keys that were given, on the command line or in a ``--config-name`` file,
    as plain values that the command's Python function accepts. Unknown keys were already refused.
    ``risk``, ``risks`` and ``loss`` hold names, or objects that are already built. The ``dataset.``
    keys are one mapping under ``dataset``, with its ``kind``. The modules that a user's
    ``_target_`` keys name are already on the import path.

    A command that sets ``composes_runs`` gets no ``keys``, and works from the whole ``line``.
    """

    name: str
    keys: dict[str, Any]
    line: "CommandLine"

    @property
    def folders(self) -> list[Path]:
        return self.line.folders

    def folder(self) -> Path:
        """The one folder that the command line must name."""
        if len(self.folders) != 1:
            raise InputError(
                f"riskrun {self.name} takes one folder. See riskrun {self.name} --help."
            )
        return self.folders[0]

    def output_folder(self) -> AbstractContextManager[Path]:
        """Reserve the folder ``output_dir``, or a new one if none was given. Removes that key.

        Hand the folder to a function that is decorated with ``writes_whole_folder``.
        """
        return output_folder(self.keys.pop("output_dir", None), self.name, make=False)


@dataclass
class Command:
    """A subcommand of ``riskrun``."""

    #: A summary line, a blank line, and then the usage and examples.
    doc: str
    #: Does the work and prints the result. Returns the exit code, or None for 0.
    main: Callable[[Invocation], int | None]
    #: The keys under each heading of the help, as classes of keys or single keys.
    sections: Mapping[str, Sequence[type[Options] | Key]] = field(default_factory=dict)
    #: Text that ends the help.
    epilogue: str = ""
    takes_folders: bool = False
    #: Whether the command line configures training runs, rather than giving plain keys.
    composes_runs: bool = False

    def keys_by_heading(self) -> dict[str, list[Key]]:
        """Each section's keys. A key that repeats with the same meaning and default is left out."""
        found: dict[str, list[Key]] = {}
        described = set()
        for heading, entries in self.sections.items():
            for entry in entries:
                for key in [entry] if isinstance(entry, Key) else entry.declared():
                    if (description := (key.name, key.meaning, str(key.default))) not in described:
                        found.setdefault(heading, []).append(key)
                        described.add(description)
        return found

    @property
    def keys(self) -> dict[str, Key]:
        return {key.name: key for keys in self.keys_by_heading().values() for key in keys}

    def help(self) -> str:
        usage = self.doc.partition("\n\n")[2].strip()
        sections = [
            "\n".join([f"{heading}:", *map(_help_line, keys)])
            for heading, keys in self.keys_by_heading().items()
        ]
        return "\n\n".join(filter(None, [usage, *sections, self.epilogue]))


def _help_line(key: Key) -> str:
    default = "" if key.default is None else f" [{as_typed(key.default)}]"
    return textwrap.fill(
        key.meaning + default,
        WIDTH,
        initial_indent=f"  {key.name} ".ljust(INDENT),
        subsequent_indent=" " * INDENT,
        break_on_hyphens=False,
    )


def summaries() -> dict[str, str]:
    """Each command's name and the first line of its docstring. No command is imported."""
    paths = sorted(Path(__file__).parent.glob("[!_.]*.py"))
    return {path.stem: path.read_text("utf-8").partition("\n")[0].strip('"') for path in paths}


def load_command(name: str) -> Command:
    return import_module(f"{__name__}.{name}").COMMAND
