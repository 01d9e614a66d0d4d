"""Which rows of a call have been counted before.

Equal rows are not always repeats: most 0/1 losses are equal. So without a column of ids, rows count
as seen only on evidence that chance cannot explain. The :class:`Ledger` keeps hashes of all the
counted rows in a file, and reads it in parts, so that memory does not grow with the stream.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from riskrun.data.hashing import combine, hash_names
from riskrun.data.tables.table import Table
from riskrun.errors import InputError

#: A row's hashes: of its id or else of all but its outcome; of all of it; and of its cluster.
ENTRY = np.dtype([("key", "<u8"), ("row", "<u8"), ("cluster", "<u8")])
#: New rows are taken for a repeat with about this probability in a call.
CHANCE = 1e-5
#: Keys can identify rows once this many different ones have been counted.
MIN_KEYS = 20
#: Without such keys, whole rows can, if at most this share of new ones would equal a counted one.
MOST_ALIKE = 0.02
#: How many files are remembered, and how many entries are read at a time.
MAX_FILES, PART = 100, 2**17


def hash_cells(table: Table, without: str | None) -> np.ndarray:
    """A hash of each row, whatever the file's format and the order of its columns."""
    hashes = np.zeros(len(table), np.uint64)
    for name in sorted(table.columns):
        if name == without or name.startswith("Unnamed"):  # a saved index restarts in each file
            continue
        values, is_text = np.zeros(len(table)), np.ones(len(table), bool)
        with suppress(InputError):  # an unused column may have an ambiguous decimal mark or date
            numbers, gaps, words = table.numbers(name)
            if table.is_date(name):
                dates, _, words = table.dates(name)
                numbers = dates.utc
            values, is_text = np.where(gaps, np.inf, numbers + 0.0), words | (abs(numbers) >= 2**53)
        cells = hash_names(values.view(np.int64))
        if is_text.any():
            text = table.column(name).text.take(is_text)
            cells[is_text] = hash_names(text.values)[text.codes]
        hashes = combine(hashes, cells)
    return hashes


@dataclass
class Ledger:
    """The first ``size`` entries of the file ``path``. Any others are those of a killed call."""

    path: Path
    size: int = 0
    #: How many of the counted rows had the key of an earlier one.
    equal_keys: int = 0
    #: For each recent file: its number of rows, its size, its digest, its time of change, and
    #: whether it may be a log. It is none once it has been overwritten with other rows.
    files: dict[str, list] = field(default_factory=dict)

    def read_before(self, file: Path, name: str) -> int:
        """The rows that a file had at its last call, if it is untouched or has only grown.

        The file is then remembered as ``name``, with no rows so far.
        """
        count, size, before, then, is_log = self.files.pop(name, [0, 0, None, None, True])
        now, changed, digest = file.stat().st_size, file.stat().st_mtime_ns, hashlib.sha256()
        with file.open("rb") as opened:
            for end in (size, now):
                starts_with = digest.hexdigest()
                while text := opened.read(min(max(end - opened.tell(), 0), 2**20)):
                    digest.update(text)
        is_alike = before in (None, starts_with)
        self.files = dict([*self.files.items()][1 - MAX_FILES :])
        self.files[name] = [0, now, digest.hexdigest(), changed, is_log and is_alike]
        return count if is_alike and (changed == then or (is_log and now > size)) else 0

    def repeats(self, entries: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """A mask of the rows that repeat earlier ones. ``outcomes`` hashes each target or loss."""
        start = self._repeated_start(entries["row"], outcomes)
        found = np.arange(len(entries)) < start
        found[start + self._same_keys(entries[start:], outcomes[start:])] = True
        return found

    def append(self, entries: np.ndarray) -> None:
        """Add entries. They count only once the new ``size`` has been saved."""
        self.equal_keys += int(self.again("key", entries).sum())
        with self.path.open("ab") as file:
            file.truncate(self.size * ENTRY.itemsize)
            file.write(entries.tobytes())
            file.flush()
            os.fsync(file.fileno())
        self.size += len(entries)

    def again(self, name: str, entries: np.ndarray) -> np.ndarray:
        """A mask of the entries whose hash ``name`` is in the ledger, or in an earlier entry."""
        return self.holds(name, entries) | pd.Index(entries[name]).duplicated()

    def holds(self, name: str, entries: np.ndarray) -> np.ndarray:
        """A mask of the entries whose hash ``name`` is in the ledger."""
        codes, distinct = pd.factorize(entries[name])
        index, is_held = pd.Index(distinct), np.zeros(len(distinct) + 1, bool)
        for start in range(0, self.size, PART):
            is_held[index.get_indexer(self._read(name, start, PART))] = True  # −1 is the spare
        return is_held[codes]

    def _read(self, name: str, start: int, count: int) -> np.ndarray:
        if not self.path.is_file() or self.path.stat().st_size < self.size * ENTRY.itemsize:
            raise InputError(f"{self.path} is missing or cut short. Restore it, or start again.")
        count = min(count, self.size - start)
        return np.fromfile(self.path, ENTRY, count, offset=start * ENTRY.itemsize)[name]

    def _repeated_start(self, rows: np.ndarray, outcomes: np.ndarray) -> int:
        """How many of the first rows repeat stretches of the ledger, beyond what chance would.

        Only a change of the outcome counts as a coincidence, since long runs are common.
        """
        equal = _chance_of_equal(outcomes)
        changes = np.append(0, outcomes[1:] != outcomes[:-1]).cumsum()
        done = after = 0
        while done < len(rows):
            chances = equal * min(equal, 1 / 3) ** (changes[done:] - changes[done])
            if chances[-1] > CHANCE:
                break
            for place in self._places(rows[done:][: 1 + (chances <= CHANCE).argmax()], after):
                earlier = self._read("row", place, len(rows) - done)
                length = int(np.append(earlier == rows[done:][: len(earlier)], False).argmin())
                is_at_an_end = place == after or place + length == self.size
                if is_at_an_end or chances[length - 1] * self.size <= CHANCE:
                    done, after = done + length, place + length
                    break
            else:
                break
        return done

    def _places(self, stretch: np.ndarray, after: int) -> Iterator[int]:
        """The positions from ``after`` on at which the ledger has these rows."""
        wanted, width = stretch.tobytes(), stretch.itemsize
        for start in range(after, self.size, PART):
            part, at = self._read("row", start, PART + len(stretch) - 1).tobytes(), -1
            while (at := part.find(wanted, at + 1)) >= 0:
                if at % width == 0:
                    yield start + at // width

    def _same_keys(self, entries: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """The rows whose keys are in the ledger, if keys have been seen to identify rows.

        They have not if they recur by chance, or with other outcomes, as row numbers do.
        """
        equal_keys = self.equal_keys + pd.Index(entries["key"]).duplicated().sum()
        total = self.size + len(entries)
        if self.size - self.equal_keys < MIN_KEYS or 5 * equal_keys >= total:
            return self._same_rows(entries)
        known = np.flatnonzero(self.holds("key", entries))
        # A few scattered ones may be the first equal keys by chance. Overlaps lie at an end.
        is_at_an_end = (known < len(known)).all() or (known >= len(entries) - len(known)).all()
        by_chance = 5 * len(entries) * (equal_keys + (not is_at_an_end)) / total
        agree = int(self.holds("row", entries[known]).sum()) if len(known) else 0
        corrected = 0.1 * len(known) * (1 - _chance_of_equal(outcomes[known]))
        is_significant = agree and pdtrc(agree - 1, by_chance) <= CHANCE
        return (
            known if is_significant and len(known) - agree <= by_chance + corrected else known[:0]
        )

    def _same_rows(self, entries: np.ndarray) -> np.ndarray:
        """The rows that are in the ledger, if their outcomes are too varied to recur by chance."""
        if (chance := self.size * _chance_of_equal(entries["row"])) > MOST_ALIKE:
            return np.arange(0)
        known = np.flatnonzero(self.holds("row", entries))
        return known if pdtrc(len(known) - 1, 5 * len(entries) * chance) <= CHANCE else known[:0]


def _chance_of_equal(hashes: np.ndarray) -> float:
    """The share of equal pairs, with one such pair added."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float((counts @ (counts - 1) + 2) / (len(hashes) * (len(hashes) - 1) + 2))
