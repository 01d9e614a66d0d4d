"""All that a monitor remembers, how a call's rows change it, and its two files."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.analysis.control.constraint import ALL
from riskrun.analysis.monitor.blocks import Blocks, Cutter, Pace, single_rows
from riskrun.analysis.monitor.keys import WatchKeys
from riskrun.analysis.monitor.ledger import ENTRY, Ledger
from riskrun.analysis.monitor.reading import Rows
from riskrun.analysis.monitor.watch import Track
from riskrun.bounds.sequential import Wealth
from riskrun.data.hashing import combine, hash_names
from riskrun.data.tables.dialect import name_key
from riskrun.errors import InputError, first_line
from riskrun.runs.migration import FORMAT_VERSION, current_record

STATE, LEDGER = "monitor.npz", "rows.bin"
COLUMNS = ["group", "examples", "value", "limit", "evidence", "alarm_at", "call"]
#: The rows that are bet on at a time, which bounds the memory of their gains.
CHUNK = 2**14


@dataclass
class Intake:
    """How many of a call's rows were new, and how many were left out for each reason."""

    new: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    #: A sentence on any change of their order.
    reordered: str = ""


@dataclass
class Record:
    """The part of the state that is plain text and numbers."""

    #: The keys that later calls keep.
    keys: dict[str, Any] = field(default_factory=dict)
    #: The run's ``path``, its path ``relative`` to the folder, and a hash of its ``model``.
    run: dict[str, str] | None = None
    #: As in :class:`Rows`.
    promise: str = ""
    label: str = ""
    is_rate: bool = False
    is_dated: bool = False
    #: What the rows are known to come in: ``rows`` if nothing, ``clusters`` or ``blocks of time``.
    units: str = "rows"
    #: If plain rows have turned out to come in spells, the first that was bet on in a block.
    spells_from: int | None = None
    #: Whether only new clusters count, as the user named them. If others have turned out to keep
    #: coming back, the first row that was bet on in a block of time.
    has_named_clusters: bool = False
    returns_from: int | None = None
    #: The rows of ``monitor.csv``.
    table: list[list[Any]] = field(default_factory=list)


@dataclass
class State:
    ledger: Ledger
    record: Record = field(default_factory=Record)
    cutter: Cutter = field(default_factory=Cutter)
    #: Each group's, with that of all the rows first.
    tracks: dict[str, Track] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> "State":
        """The state in a folder, or a new one if it has none."""
        if not (path := folder / STATE).exists():
            return cls(Ledger(folder / LEDGER))
        try:
            with files.retry_while_in_use(lambda: np.load(path)) as arrays:
                saved = current_record(json.loads(arrays["record"].tobytes()), path)
                parts: dict[str, dict[str, Any]] = {}
                for name in set(arrays) - {"record"}:
                    part, _, entry = name.rpartition(".")
                    array = arrays[name]
                    parts.setdefault(part, {})[entry] = array if array.ndim else array.item()
            tracks = {
                group: Track(
                    Wealth(**parts[f"{k}.wealth"]), Pace(**parts[f"{k}.pace"]), **parts[str(k)]
                )
                for k, group in enumerate(saved["groups"])
            }
            ledger, record = Ledger(folder / LEDGER, **saved["ledger"]), Record(**saved["record"])
            return cls(ledger, record, Cutter(**saved["cutter"]), tracks)
        except InputError:
            raise
        except Exception as error:  # a damaged file can raise anything
            raise InputError(f"{path} is damaged: {first_line(error)}. Restore it.") from None

    def save(self) -> None:
        """Replace the saved state in one step. Until then, nothing of a call has counted."""
        saved = {
            "format_version": FORMAT_VERSION,
            "record": vars(self.record),
            "ledger": {name: x for name, x in vars(self.ledger).items() if name != "path"},
            "cutter": asdict(self.cutter),
            "groups": list(self.tracks),
        }
        arrays = {"record": np.frombuffer(json.dumps(saved).encode(), np.uint8)}
        for k, track in enumerate(self.tracks.values()):
            own = dict(vars(track))
            for part in ("wealth", "pace"):
                arrays |= {f"{k}.{part}.{name}": x for name, x in vars(own.pop(part)).items()}
            arrays |= {f"{k}.{name}": x for name, x in own.items()}
        files.write_arrays(self.ledger.path.with_name(STATE), arrays)

    @property
    def alarm(self) -> bool:
        return any(track.alarm_at for track in self.tracks.values())

    def table(self) -> pd.DataFrame:
        """``monitor.csv``."""
        return pd.DataFrame(self.record.table, columns=COLUMNS).astype({"alarm_at": "Int64"})

    def add(
        self,
        parts: Iterable[Rows],
        watch: WatchKeys,
        file: tuple[Path, str] | None,
        all_new: bool,
        is_whole: bool,
    ) -> Intake | None:
        """Bet on those of a call's rows that are new. None if it has no labelled row.

        ``file`` is where they came from, with a name for it as it was read. Unless the call
        ``is_whole``, rows that would have to change their order raise ``InputError``.
        """
        intake, rows, count, latest = Intake(), None, 0, -math.inf
        known = self.ledger.read_before(*file) if file else 0
        earlier = replace(self.ledger)  # equal rows within one call all count
        blank = State(Ledger(self.ledger.path), replace(self.record))  # without the call's guesses
        for rows in parts:
            self._describe(rows, watch)
            if not (rows.examples.times is None or rows.is_in_order):
                if np.median(rows.examples.times) < latest:
                    raise InputError("its rows are not in the order of time")
                latest = rows.examples.times.max()
            order, entries = rows.oldest_first(), np.zeros(len(rows.losses), ENTRY)
            entries["key"] = rows.keys(watch.id)
            entries["row"] = combine(entries["key"], rows.outcomes)
            if not all_new:
                order = self._unseen(rows, order, entries, earlier, known - count, watch, intake)
            has_times, count = rows.examples.times is not None, count + len(entries)
            bets = order if has_times else np.sort(order)
            if not (has_times or watch.block) and (found := rows.unsorted(bets)):
                if not is_whole:
                    raise InputError("its rows seem to be sorted")
                intake.reordered, bets = found
            self._bet(rows, bets, entries, watch)
            if not self.ledger.path.with_name(STATE).exists():  # no kill may leave a ledger alone
                blank.save()
            self.ledger.append(entries[order])
            intake.new += len(order)
        if rows is None:
            return None
        if file:
            self.ledger.files[file[1]][0] = count
        call = self.record.table[-1][-1] + 1 if self.record.table else 1
        for group, track in self.tracks.items():
            value, evidence = track.value(rows.claim.risk), math.exp(min(track.evidence, 700))
            figures = [track.examples, value, rows.claim.limit, evidence, track.alarm_at]
            self.record.table.append([group, *figures, call])
        return intake

    def _describe(self, rows: Rows, watch: WatchKeys) -> None:
        record, examples = self.record, rows.examples
        units = "rows" if examples.clusters is None else "clusters"
        joins_clusters = units == "clusters" and (watch.block or rows.claim.needs_batches)
        if examples.times is not None or joins_clusters:
            units = "blocks of time"
        if record.units == "rows":  # a guess is a key in later calls
            record.has_named_clusters = rows.has_named_clusters
        if record.units not in ("rows", units):
            raise InputError(f"This monitor bets on {record.units}, which these rows do not have.")
        record.promise, record.label, record.units = rows.promise, rows.label, units
        record.is_rate = rows.claim.binary and rows.claim.risk.name == "mean"
        record.is_dated = rows.is_dated
        record.keys = rows.guessed | record.keys

    def _unseen(
        self,
        rows: Rows,
        order: np.ndarray,
        entries: np.ndarray,
        earlier: Ledger,
        known: int,
        watch: WatchKeys,
        intake: Intake,
    ) -> np.ndarray:
        """``order`` without the rows that count already. Their file had the first ``known``."""

        def leave_out(reason: str, is_out: np.ndarray) -> np.ndarray:
            intake.left_out += {reason: int(is_out.sum())}
            return order[~is_out]

        is_fitted = np.broadcast_to(rows.is_fitted, order.shape)
        order = leave_out("the model or its rule was fitted to them", is_fitted[order])
        if watch.id:
            is_repeat = self.ledger.again("key", entries[order])
            return leave_out("their ids have been counted", is_repeat)
        order = leave_out("this file had them before", order < known)
        is_repeat = earlier.repeats(entries[order], rows.outcomes[order])
        return leave_out("they repeat earlier rows", is_repeat)

    def _bet(self, rows: Rows, order: np.ndarray, entries: np.ndarray, watch: WatchKeys) -> None:
        """Bet on the rows in ``order``. This also fills in the clusters of their ``entries``."""
        record, examples, losses = self.record, rows.examples, rows.losses[order]
        numbers = self.ledger.size + 1 + np.arange(len(order))
        times = numbers if examples.times is None or rows.is_in_order else examples.times[order]
        moments, clusters = np.column_stack([numbers, times]).astype(float), None
        if examples.clusters is not None:
            names = examples.clusters[order].astype(str)  # a row without one is one of its own
            is_alone = np.char.startswith(names, "(row ")
            clusters = np.where(is_alone, hash_names(numbers), hash_names(names))
            entries["cluster"][order] = clusters
        is_known = None if clusters is None else self._known_clusters(rows, entries[order])
        places = np.full(len(rows.losses), -1)
        places[order] = np.arange(len(order))
        groups = {name: places[own][places[own] >= 0] for name, own in rows.groups.items()}
        groups = self._by_track(groups, rows.watched, watch.delta)
        for start in range(0, len(order), CHUNK):
            part, within = slice(start, start + CHUNK), []
            for name, track in self.tracks.items():  # a cluster may close without a group's rows
                own = groups.get(name, order[:0])
                within.append((track, own[slice(*own.searchsorted([start, part.stop]))] - start))
            is_plain = record.units == "rows" and not (watch.block or record.spells_from)
            if is_plain and any(x.has_spells(rows.claim, losses[part][own]) for x, own in within):
                record.spells_from, is_plain = int(numbers[start]), False
            blocks: Blocks | np.ndarray
            if clusters is not None and is_known is not None:
                blocks = self.cutter.by_cluster(clusters[part], is_known[part])
            elif is_plain or (record.units == "rows" and watch.block == 1):
                blocks = single_rows(len(losses[part]))
            else:
                together = None if clusters is None else clusters[part]
                blocks = self.cutter.periods(times[part], together)
            for track, own in within:
                track.add(rows.claim, own, losses[part], moments[part], blocks, watch.block)

    def _known_clusters(self, rows: Rows, entries: np.ndarray) -> np.ndarray | None:
        """A mask of the entries whose cluster has come before. None unless each cluster is a bet.

        That ends if most rows come from clusters that have had theirs, since no alarm could follow.
        """
        record, clusters = self.record, entries["cluster"]
        if record.units != "clusters" or record.returns_from or not len(entries):
            return None
        is_earlier = self.ledger.holds("cluster", entries)
        is_known = is_earlier | pd.Index(clusters).duplicated()
        # Within a call that does not follow time, a cluster's rows may only have been scattered.
        is_later = is_earlier | bool(rows.direction)
        if not record.has_named_clusters and self.cutter.keep_returning(
            clusters, is_known, is_later
        ):
            record.returns_from = self.ledger.size + 1
            return None
        return is_known

    def _by_track(
        self, groups: dict[str, np.ndarray], watched: list[str] | None, delta: float
    ) -> dict[str, np.ndarray]:
        """Each track's rows, whatever case this call spells its group in. This starts new tracks.

        Groups that are known to be ``watched`` share δ equally. Of others, the k-th to turn up gets
        1/k(k + 1).
        """
        for name in watched or [ALL]:
            share = 1 / len(watched) if watched else 1 / 2
            self.tracks.setdefault(name, Track.starting(delta * share))
        spellings = {name_key(name): name for name in self.tracks if name != ALL}
        found: dict[str, np.ndarray] = {}
        for name in sorted((x for x in groups if len(groups[x])), key=lambda x: groups[x].min()):
            track = name if name in self.tracks else spellings.get(name_key(name), name)
            if track not in self.tracks and not watched:
                k = len(self.tracks) + 1
                self.tracks[track] = Track.starting(delta / (k * (k + 1)))
            found[track] = np.sort(np.append(found.get(track, groups[name][:0]), groups[name]))
        return found
