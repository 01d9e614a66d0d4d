"""What many runs warned of, with each thing said once."""

import re
from collections.abc import Mapping, Sequence

from riskrun.reports.tables import WARNED

#: The most names that one warning lists.
NAMED = 6


def _sentences(texts: Sequence[str]) -> list[str]:
    return [sentence for text in texts for sentence in re.split(r"(?<=\.) (?=\S)", text)]


def _kind(sentence: str) -> str:
    """A sentence without its figures, and without the objective that it may start with."""
    return re.sub(r"^Under \S+|\([^)]*\)|\S+ rose from .*|\d+", "", sentence)


def each_once(warned: Mapping[str, Sequence[str]]) -> list[str]:
    """A note for each finding, with the figures of the first that has it, and the others' names.

    ``warned`` has the warnings by name. Each is a finding, and then perhaps advice.
    """
    notes: dict[str, tuple[list[str], list[str]]] = {}
    said: set[str] = set()
    for name, texts in warned.items():
        for text in texts:
            finding, *advice = _sentences([text])
            names, sentences = notes.setdefault(_kind(finding), ([], [finding]))
            names.append(name)
            fresh = [sentence for sentence in advice if _kind(sentence) not in said]
            said.update(map(_kind, fresh))
            if fresh and len(names) > 1:
                fresh[0] = f"For {name}: {fresh[0]}"
            sentences += fresh
    return [_note(*note) for note in notes.values()]


def _note(names: list[str], sentences: list[str]) -> str:
    (first, *others), (finding, *advice) = names, sentences
    more = f"; and {len(others) - NAMED} more" if len(others) > NAMED else ""
    likewise = [f"Likewise {'; '.join(others[:NAMED])}{more}."] if others else []
    return " ".join([f"{WARNED} {first}: {finding}", *likewise, *advice])
