"""The entry point: picks the subcommand, and turns errors into messages and exit codes."""

import errno
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path

from riskrun import __version__
from riskrun.cli.usage import COMMANDS, OVERVIEW
from riskrun.errors import InputError, RunFailed, suggest


def _fail(message: object, code: int) -> int:
    print(f"riskrun: {message}", file=sys.stderr)
    return code


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _ask_for_huge_pages() -> None:
    """Where Linux grants them on request, they spare large tensors most of their page faults."""
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def _starting_up() -> Iterator[None]:
    """Around a process's first import of torch, which must see one value of its settings.

    What the imports create lasts as long as the process, so the garbage collector is kept off it.
    """
    _ask_for_huge_pages()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(command: str, words: list[str]) -> int:
    with nullcontext() if "torch" in sys.modules else _starting_up():
        from riskrun.cli.arguments import Arguments
        from riskrun.cli.console import logging_to_console

        arguments = Arguments.parse(command, words)
        module = import_module(f"riskrun.cli.{command}")
    with logging_to_console():
        return module.run(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a letter of a user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "help"):
        print(COMMANDS[words[0]].help() if words and words[0] in COMMANDS else OVERVIEW)
        return 0
    if command == "--version":
        print(f"riskrun {__version__}")
        return 0
    if command not in COMMANDS:
        return _fail(f"Unknown command {command!r}. {suggest(command, COMMANDS)}", 2)
    if "-h" in words or "--help" in words:
        print(COMMANDS[command].help())
        return 0
    try:
        with _sigterm_interrupts():
            return _dispatch(command, words)
    except KeyboardInterrupt as interrupt:
        return _fail(f"Interrupted. {interrupt}".strip(), 130)
    except BrokenPipeError:  # the reader, such as `head`, has gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, RunFailed, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        if not isinstance(error, OSError):
            return _fail(error, 2 if isinstance(error, InputError) else 1)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return _fail(
                f"No space to write {error.filename} ({error.strerror}). Earlier results are "
                "intact. Free some space; a run or sweep then continues with riskrun resume.",
                1,
            )
        return _fail(error, 2 if error.filename else 1)
    except (MemoryError, RuntimeError) as error:
        is_memory = isinstance(error, MemoryError) or re.search(
            "allocate|out of memory", str(error)
        )
        if not is_memory or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        return _fail("Out of memory. Lower chunk_size, or use a smaller model or less data.", 1)
