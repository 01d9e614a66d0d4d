"""The entry point: picks the command, and turns errors into messages and exit codes.

Help is answered here, before Hydra or torch is imported.
"""

import errno
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from riskrun import __version__
from riskrun.commands import load_command, summaries
from riskrun.errors import InputError, RunFailed, suggest

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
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
Exit codes: 0 done, 1 a run failed, 2 bad input, 3 an alarm or a failed gate, 130 interrupted."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``riskrun`` with these arguments, or with the process's. Returns the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the console's encoding may lack some characters
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        return _dispatch(name, words)
    except KeyboardInterrupt as interrupt:
        return _fail(f"Interrupted. {interrupt}".strip(), INTERRUPTED)
    except Exception as error:
        explained = _explain(error)
        if explained is None or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        return _fail(*explained)
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # the reader, such as `head`, has gone. Python would exit with 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch(name: str, words: list[str]) -> int:
    commands = summaries()
    if name in ("-h", "--help", "help") and words and words[0] in commands:
        text = load_command(words[0]).help()
    elif name in ("-h", "--help", "help"):
        lines = (f"  {command:<12}{summary}" for command, summary in commands.items())
        text = OVERVIEW.format(commands="\n".join(lines))
    elif name == "--version":
        text = f"riskrun {__version__}"
    elif name not in commands:
        raise InputError(f"Unknown command {name!r}. {suggest(name, commands)}")
    elif "-h" in words or "--help" in words:
        text = load_command(name).help()
    else:
        with _sigterm_as_ctrl_c():
            return _run(name, words)
    with suppress(BrokenPipeError):
        print(text)
    return 0


def _run(name: str, words: list[str]) -> int:
    if "torch" not in sys.modules:
        _import_torch()
    from riskrun.cli.arguments import read_invocation
    from riskrun.progress import logging_to_console

    command = load_command(name)
    with logging_to_console():
        return command.main(read_invocation(name, command, words)) or 0


def _import_torch() -> None:
    """Import torch for the first time in this process, as quickly as it can be."""
    # If Linux grants huge pages on request, use them: large tensors then cause far fewer page
    # faults. torch must see one value of this variable throughout, so it is set before the import
    # or never.
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Objects made by the import live as long as the process, so the garbage collector skips them.
    gc.disable()
    try:
        import_module("torch")
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _explain(error: Exception) -> tuple[str, int] | None:
    """The message and the exit code for an error. None for a bug, whose traceback is shown."""
    match error:
        case InputError():
            return str(error), BAD_INPUT
        case RunFailed():
            return str(error), FAILED
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return (
                f"No space to write {error.filename} ({error.strerror}). Earlier results are "
                "intact. Free some space, and give the command again. A run or sweep that has "
                "begun continues with riskrun resume."
            ), FAILED
        case OSError():
            return str(error), BAD_INPUT if error.filename else FAILED
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and re.search("allocate|out of memory", str(error))
    ):
        return "Out of memory. Lower chunk_size, or use a smaller model or less data.", FAILED
    return None


def _fail(message: str, code: int) -> int:
    with suppress(BrokenPipeError):
        print(f"riskrun: {message}", file=sys.stderr)
    return code
