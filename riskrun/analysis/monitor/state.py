"""All that a monitor remembers, how a call's rows change it, and its two files."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.analysis.monitor.keys import WatchKeys
from riskrun.analysis.monitor.ledger import ENTRY, Ledger
from riskrun.analysis.monitor.reading import Rows
from riskrun.analysis.monitor.watch import BLOCK, Cutter, Track, single_rows
from riskrun.bounds.sequential import Wealth
from riskrun.data.hashing import combine, hash_names
from riskrun.errors import InputError, first_line
from riskrun.runs.migration import FORMAT_VERSION, current_record

STATE, LEDGER = "monitor.npz", "rows.bin"
COLUMNS = ["group", "examples", "value", "limit", "evidence", "alarm_at", "call"]
#: The rows that are bet on at a time, which bounds the memory of their gains.
CHUNK = 2**14


class Intake(NamedTuple):
    """How many of a call's rows were new, and how many were left out for each reason."""

    new: int
    left_out: dict[str, int]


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
    #: What is bet on: ``rows``, ``clusters`` or ``blocks of time``.
    units: str = "rows"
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
                group: Track(Wealth(**parts[f"{k}.wealth"]), **parts[str(k)])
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
            arrays |= {f"{k}.{name}": x for name, x in vars(track).items() if name != "wealth"}
            arrays |= {f"{k}.wealth.{name}": x for name, x in vars(track.wealth).items()}
        files.write_arrays(self.ledger.path.with_name(STATE), arrays)

    @property
    def alarm(self) -> bool:
        return any(track.alarm_at for track in self.tracks.values())

    def table(self) -> pd.DataFrame:
        """``monitor.csv``."""
        return pd.DataFrame(self.record.table, columns=COLUMNS).astype({"alarm_at": "Int64"})

    def add(self, rows: Rows, watch: WatchKeys, file: Path | None, all_new: bool) -> Intake:
        """Bet on those of a call's rows that are new. ``file`` is where they came from."""
        self._describe(rows, watch)
        times = None if rows.is_in_order else rows.examples.times
        order = rows.order()
        entries, left_out = np.zeros(len(order), ENTRY), {}
        entries["key"] = rows.keys(watch.id)
        entries["row"] = combine(entries["key"], rows.outcomes)
        if not all_new:
            order = order[~np.broadcast_to(rows.is_fitted, order.shape)[order]]
            seen = self.ledger.repeats(entries[order], rows.outcomes[order], file, bool(watch.id))
            left_out = {"the model or its rule was fitted to them": len(entries) - len(order)}
            left_out |= {reason: len(places) for reason, places in seen.items()}
            order = np.delete(order, np.concatenate(list(seen.values())))
        numbers, entries = self.ledger.size + 1 + np.arange(len(order)), entries[order]
        if (clusters := rows.examples.clusters) is not None:
            names = clusters[order].astype(str)  # a row without a cluster is one of its own
            is_alone = np.char.startswith(names, "(row ")
            entries["cluster"] = np.where(is_alone, hash_names(numbers), hash_names(names))
        moments = np.column_stack([numbers, numbers if times is None else times[order]])
        self._bet(rows, order, entries, moments.astype(float), watch)
        if not self.ledger.path.with_name(STATE).exists():  # no kill may leave a ledger alone
            State(self.ledger, Record(self.record.keys, self.record.run)).save()
        self.ledger.append(entries)
        call = self.record.table[-1][-1] + 1 if self.record.table else 1
        for group, track in self.tracks.items():
            value, evidence = track.value(rows.claim.risk), math.exp(min(track.evidence, 700))
            figures = [track.examples, value, rows.claim.limit, evidence, track.alarm_at]
            self.record.table.append([group, *figures, call])
        return Intake(len(order), {reason: count for reason, count in left_out.items() if count})

    def _describe(self, rows: Rows, watch: WatchKeys) -> None:
        record, examples = self.record, rows.examples
        units = "rows" if examples.clusters is None else "clusters"
        units = units if examples.times is None else "blocks of time"
        if watch.block is not None and examples.times is None:
            raise InputError("block is the size of a block of time. Set time=, or leave it out.")
        if record.units not in ("rows", units):
            raise InputError(f"This monitor bets on {record.units}, which these rows do not have.")
        record.promise, record.label, record.units = rows.promise, rows.label, units
        record.is_rate = rows.claim.binary and rows.claim.risk.name == "mean"
        record.is_dated = rows.is_dated
        record.keys = rows.guessed | record.keys

    def _bet(
        self,
        rows: Rows,
        order: np.ndarray,
        entries: np.ndarray,
        moments: np.ndarray,
        watch: WatchKeys,
    ) -> None:
        """``order`` has the new rows, to which the ``entries`` and the ``moments`` belong."""
        places = np.full(len(rows.losses), -1)
        places[order] = np.arange(len(order))
        groups = {name: np.sort(places[own][places[own] >= 0]) for name, own in rows.groups.items()}
        self._add_tracks(groups, rows.has_open_groups, watch.delta)
        losses, clusters = rows.losses[order], entries["cluster"]
        is_known = (
            self.ledger.again("cluster", entries) if self.record.units == "clusters" else None
        )
        for start in range(0, len(order), CHUNK):
            part = slice(start, start + CHUNK)
            if is_known is not None:
                blocks = self.cutter.by_cluster(clusters[part], is_known[part])
            elif self.record.units == "rows":
                blocks = single_rows(len(losses[part]))
            else:
                within = None if rows.examples.clusters is None else clusters[part]
                blocks = self.cutter.by_time(moments[part, 1], within, watch.block or BLOCK)
            for name, track in self.tracks.items():  # a group's block may close without its rows
                own = groups.get(name, order[:0])
                own = own[slice(*own.searchsorted([part.start, part.stop]))] - start
                track.add(rows.claim, own, losses[part], blocks, moments[part])

    def _add_tracks(self, groups: dict[str, np.ndarray], are_open: bool, delta: float) -> None:
        """Share δ equally among known groups. Of open ones, the k-th to turn up gets 1/k(k + 1)."""
        names = list(groups)
        if are_open:
            names[1:] = sorted((x for x in names[1:] if len(groups[x])), key=lambda x: groups[x][0])
        for name in (name for name in names if name not in self.tracks):
            k = len(self.tracks) + 1
            self.tracks[name] = Track.starting(delta / (k * (k + 1) if are_open else len(names)))
