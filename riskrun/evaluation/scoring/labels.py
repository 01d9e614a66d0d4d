"""Classes' names: which spellings are the same class, and in which order the classes come."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from riskrun.data.reading.reader import name_key
from riskrun.errors import InputError, MissingData, listing
from riskrun.progress import log
from riskrun.risks.base import shortest

#: Up to this many classes, a sample is expected to have them all.
FEW_CLASSES = 20


def as_number(label: str) -> float | None:
    try:
        return float({"true": "1", "false": "0"}.get(label.casefold(), label).replace("_", " "))
    except ValueError:
        return None


def _plain(label: str) -> str:
    """The label in ordinary letters, such as for full-width ones, and without invisible marks."""
    letters = unicodedata.normalize("NFKC", label)
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")


@lru_cache(maxsize=2**14)
def spelling(label: str) -> str:
    """What is left of a label without its case, its spacing and the form of its number."""
    number = as_number(plain := _plain(label))
    return name_key(plain).removesuffix(".") if number is None else shortest(number)


def respell(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Labels as the classes spell them: 1.0 and True are 1, and case counts only where it must."""
    alike: dict[str, list[str]] = {}
    for name in classes:
        alike.setdefault(spelling(name), []).append(name)
    codes, found = pd.factorize(labels)
    options = [alike.get(spelling(label), []) for label in found]
    spelled = [o[0] if len(o) == 1 else label for label, o in zip(found, options, strict=True)]
    return np.array(spelled)[codes]


def unified(labels: np.ndarray, source: str) -> np.ndarray:
    """Labels that differ only in the form of their letters, in the most frequent of those forms."""
    codes, found = pd.factorize(labels)
    usual: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        usual.setdefault(_plain(found[code]), found[code])
    spelled = np.array([usual[_plain(label)] for label in found])
    if (changed := spelled != found).any():
        rare, frequent = str(found[changed][0]), str(spelled[changed][0])
        log.warning("%s: spellings such as %r and %r count as one class.", source, rare, frequent)
    return spelled[codes]


def in_order(labels: np.ndarray) -> list[str]:
    """The distinct labels, sorted as numbers if all are numbers."""
    names = sorted(map(str, pd.unique(labels)))
    numbers = [as_number(name) for name in names]
    if None in numbers:
        return names
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def as_positions(labels: np.ndarray, count: int) -> np.ndarray | None:
    """The labels as positions among ``count`` classes, if all are whole numbers below that."""
    codes, found = pd.factorize(labels)
    numbers = np.array([as_number(label) for label in found], np.float64)
    if not ((numbers >= 0) & (numbers < count) & (numbers == numbers.round())).all():
        return None
    return numbers.astype(np.int64)[codes]


def stated_classes(given: Path | Sequence[str] | None) -> list[str] | None:
    """The value of the key ``classes`` as a list."""
    if given is None:
        return None
    lines = _lines(given) if isinstance(given, Path) else given
    names = [" ".join(line.split()) for line in lines if line.strip()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"classes names {listing(twice, 4)} more than once. Name each class once.")
    if len(names) < 2:
        raise InputError(
            f"classes names {len(names)} class(es), and needs at least two: a list such as "
            "'classes=[cat,dog]', or a file with a class on each line."
        )
    return names


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        raise MissingData(
            f"classes={path} not found. Give a file with a class on each line, or a list such as "
            "'classes=[cat,dog]'."
        )
    try:
        return path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"classes={path} is not UTF-8 text. Save it as that.") from None


def check_covered(present: Sequence[str], stated: Sequence[str], what: str) -> None:
    if lacking := [name for name in present if name not in stated]:
        raise InputError(
            f"classes lacks {listing(lacking, 4)}, which {what} have. It names "
            f"{listing(stated, 4)}. Name every class, as {what} spell it."
        )


def classes_key(order: Sequence[str]) -> str:
    """The key that states this order, as it is typed. Many classes need a file."""
    if len(order) > 2 * FEW_CLASSES or any(set(name) & set(",[]'\"") for name in order):
        return "classes=FILE, with a class on each line"
    return f"'classes=[{','.join(order)}]'"
