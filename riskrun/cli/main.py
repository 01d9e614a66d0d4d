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
from pathlib import Path

from riskrun import __version__
from riskrun.commands import Invocation, load_command, summaries
from riskrun.errors import InputError, RunFailed, suggest

OVERVIEW = """\
riskrun: train and assess models under any risk of their loss distribution.

usage: riskrun COMMAND [DIR ...] [key=value ...]

commands:
{commands}

examples:
  riskrun train objective=cvar alpha=0.05
  riskrun train -m objective=mean,cvar,hrm alpha=0.05,0.7 seed=0,1,2 output_dir=sweep
  riskrun assess sweep

riskrun COMMAND --help lists a command's keys and [defaults]. riskrun --version prints the version.
Exit codes: 0 done, 1 a run failed, 2 bad usage or input, 130 interrupted."""


def _overview() -> str:
    lines = (f"  {name:<12}{summary}" for name, summary in summaries().items())
    return OVERVIEW.format(commands="\n".join(lines))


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


def _dispatch(name: str, words: list[str]) -> int:
    with nullcontext() if "torch" in sys.modules else _starting_up():
        from riskrun.cli.arguments import Arguments
        from riskrun.cli.compose import plain_keys
        from riskrun.progress import logging_to_console

    command, arguments = load_command(name), Arguments.parse(name, words)
    is_legacy = command.main.__name__ == "legacy"  # TRANSITION
    with logging_to_console():
        keys = {} if command.composes_runs or is_legacy else plain_keys(name, arguments)
        return command.main(Invocation(name, keys, arguments.folders, arguments)) or 0


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a letter of a user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "help"):
        print(load_command(words[0]).help() if words and words[0] in summaries() else _overview())
        return 0
    if command == "--version":
        print(f"riskrun {__version__}")
        return 0
    if command not in summaries():
        return _fail(f"Unknown command {command!r}. {suggest(command, summaries())}", 2)
    if "-h" in words or "--help" in words:
        print(load_command(command).help())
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
