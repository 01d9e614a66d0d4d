"""The errors that riskrun explains in place of a traceback, and helpers to word messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

#: Numbers of this size or more are written with an exponent.
EXPONENT = 1e18
#: The exit code of a command that did its work, and whose answer is an alarm or a failed gate.
ALARM = 3


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the fix. Exit code 2."""


class MissingData(InputError):
    """Data or weights that are neither on disk nor downloadable."""


class TooLarge(InputError):
    """A table that exceeds one of the documented size limits."""


class RunFailed(RuntimeError):
    """Work that started and could not finish. Exit code 1."""


class NotCertified(RunFailed):
    """No rule can be certified to keep the risk within its limit.

    The message says which limit can.
    """


class Diverged(RunFailed):
    """A loss became NaN or infinite."""


def listing(names: Iterable[object], limit: int = 20) -> str:
    """Join names with commas, and count those past ``limit``."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def amount(value: float, digits: int = 4) -> str:
    """A number to ``digits`` significant digits. A large one is written out, with commas.

    >>> amount(0.123456), amount(14_662_000_000.4), amount(-0.0)
    ('0.1235', '14,662,000,000', '0')
    """
    is_large = 10**digits - 0.5 <= abs(value) < EXPONENT
    return f"{value:,.0f}" if is_large else f"{value:z.{digits}g}"


def percent(share: float) -> str:
    """A share as a percentage, with enough decimals that only 0 and 1 read as 0% and 100%."""
    places = next((k for k in range(6) if 0 < round(100 * share, k) < 100), 0)
    return f"{100 * share:z.{max(places, int(0 < share < 0.1))}f}%"


def suggest(word: str, choices: Iterable[str], limit: int = 20) -> str:
    """The end of a message about an unknown ``word``: the nearest choice, then all of them."""
    names = list(choices)
    near = get_close_matches(word, names, n=1)
    hint = f"Did you mean {near[0]}? " if near else ""
    return f"{hint}Choose from: {listing(names, limit)}."


def first_line(error: BaseException) -> str:
    """A library's error, cut to what fits inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


def last_line(error: BaseException) -> str:
    """Like :func:`first_line`, for errors that end with their cause, like ``load_state_dict``'s."""
    return str(error).strip().splitlines()[-1].strip()[:200]


@contextmanager
def explained(
    kinds: type[Exception] | tuple[type[Exception], ...], problem: str, advice: str = ""
) -> Iterator[None]:
    """Turn a library's error of these ``kinds`` into "``problem``: its cause. ``advice``"."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        cause = first_line(error).rstrip(".")
        raise InputError(f"{problem}: {cause}. {advice}".rstrip()) from None


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. In riskrun's checkout, run: "
            f"pip install '.[{extra}]'"
        ) from error
