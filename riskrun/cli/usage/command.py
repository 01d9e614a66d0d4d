"""What a command takes, and its ``--help``."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from riskrun.options import Key, Options

WIDTH, INDENT = 100, 25


def typed(value: Any) -> str:
    """A value as one would write it on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def declared(*declarations: type[Options]) -> list[Key]:
    return [key for options in declarations for key in options.declared()]


def _line(key: Key) -> str:
    default = "" if key.default is None else f" [{typed(key.default)}]"
    head = f"  {key.name} ".ljust(INDENT)
    return textwrap.fill(
        key.meaning + default,
        WIDTH,
        initial_indent=head,
        subsequent_indent=" " * INDENT,
        break_on_hyphens=False,
    )


@dataclass
class Command:
    """``text`` is the usage and examples. ``sections`` has the keys, under their headings."""

    summary: str
    text: str
    sections: dict[str, Sequence[Key]] = field(default_factory=dict)
    closing: str = ""
    takes_folders: bool = False

    @property
    def keys(self) -> dict[str, Key]:
        return {key.name: key for keys in self.sections.values() for key in keys}

    def help(self) -> str:
        """A key that an earlier section has shown in the same words is not repeated."""
        blocks, shown = [self.text], set()
        for heading, keys in self.sections.items():
            if lines := [line for line in map(_line, keys) if line not in shown]:
                blocks.append("\n".join([f"{heading}:", *lines]))
                shown.update(lines)
        return "\n\n".join(filter(None, [*blocks, self.closing]))
