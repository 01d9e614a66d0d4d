"""Logs as models' rows, with what was decided about them and what speaks against it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from riskrun.data.columns.cells import text_array
from riskrun.data.described import Metadata
from riskrun.errors import InputError, listing
from riskrun.evaluation.checks import DataWarning, Rows
from riskrun.evaluation.checks.bookkeeping import marks_for_missing
from riskrun.evaluation.files.logs.log import Log
from riskrun.evaluation.files.logs.metrics import Chosen, choose
from riskrun.evaluation.files.loss_layout import Layout, decide_roles
from riskrun.evaluation.files.model_rows import ModelRows, Values, describing, split_table
from riskrun.keys.assessment import LossFileKeys

#: How the fields start in which the tools keep an example's own data.
_OF_EXAMPLE = ("doc.", "metadata.")


class OwnedLog(NamedTuple):
    """``model`` is empty if the log's metric is to name it."""

    model: str
    task: str | None
    log: Log


@dataclass
class Reading:
    """What some files came to. ``decided`` has a sentence for each file."""

    parts: list[ModelRows] = field(default_factory=list)
    decided: dict[str, str] = field(default_factory=dict)
    doubts: list[DataWarning | None] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def extend(self, other: "Reading") -> None:
        self.parts += other.parts
        self.decided |= other.decided
        self.doubts += other.doubts
        self.caveats += other.caveats


def _unfinished(log: Log) -> DataWarning | None:
    if log.unfinished is None:
        return None
    return DataWarning(
        f"the run of {log.table.path} {log.unfinished}, so it may hold only its quickest examples",
        "Finish it for intervals.",
    )


def _not_the_tools_figure(log: Log, chosen: Chosen, keys: LossFileKeys) -> DataWarning | None:
    metric, is_asked = chosen.metric, bool(keys.value or keys.columns)
    if metric.mismatch is None:
        return None
    advice = "It is no mean of its rows, or the log is incomplete."
    if not is_asked:
        advice += f" To certify the rows as they are, set value={metric.name}."
    finding = f"{log.table.path} does not add up to its {metric.name}: {metric.mismatch}"
    return DataWarning(finding, advice, contradicts=not is_asked)


def _lost_repeats(log: Log, chosen: Chosen) -> DataWarning | None:
    if not (count := chosen.metric.lost_repeats):
        return None
    finding = f"{log.table.path}: {count:,} epoch(s) have no {chosen.metric.name}"
    return DataWarning(
        finding, "Their samples are judged by their other epochs.", contradicts=False
    )


def _measured_unalike(chosen: list[list[Chosen]], tasks: list[str]) -> list[DataWarning | None]:
    """One model's mean of three epochs has a thinner tail than another's single score."""
    ways: dict[tuple[str, str], dict[str, None]] = {}
    for task, metrics in zip(tasks, chosen, strict=True):
        for own in metrics:
            ways.setdefault((task, own.metric.name), {})[str(own.metric)] = None
    advice = "Their risks may differ for that reason alone."
    return [
        DataWarning(
            f"The models were not scored alike: {listing(own, 3)}", advice, contradicts=False
        )
        for own in ways.values()
        if len(own) > 1
    ]


def _layout(log: Log, keys: LossFileKeys, alone: bool) -> Layout:
    known = [*log.fields, *(metric.name for metric in log.metrics if metric.column is None)]
    if log.documents is not None:  # so that drop= and cluster= can name it
        name, digests = log.documents
        log.table.columns.setdefault(name, text_array(digests.tolist()))
        known.append(name)
    return decide_roles(log.table, keys, alone, known, log.id)


def _values(log: Log, chosen: Chosen) -> Values:
    metric, table = chosen.metric, log.table
    is_column = metric.column is None and metric.name in table.columns
    if is_column:
        table.strict_numbers(metric.name)  # a word is not a missing score
    if not np.isfinite(metric.values).any():
        raise InputError(f"{table.path} has no {metric.name} for any example. Choose with value=.")
    boolean = is_column and table.is_boolean(metric.name)
    return Values(metric.column or metric.name, metric.values, chosen.higher, boolean)


def _described(log: Log, layout: Layout, keys: LossFileKeys) -> Metadata:
    """What the log says of each example. The model's answers and their scores are left out."""
    table = replace(log.table, nested={})  # a copy, as further columns could be taken for roles
    table.columns.update({n: x for n, x in log.table.nested.items() if n.startswith(_OF_EXAMPLE)})
    fields = [name for name in log.fields if not name.startswith(_OF_EXAMPLE)]
    results = [metric.column or metric.name for metric in log.metrics]
    digests = [log.documents[0]] if log.documents else []
    return describing(table, layout, keys, [*fields, *results, *digests])


def _parts(
    own: OwnedLog, layout: Layout, chosen: list[Chosen], keys: LossFileKeys
) -> list[ModelRows]:
    log = own.log
    dropped = set(map(log.table.match, keys.drop or []))
    documents = dict([log.documents]) if log.documents and log.documents[0] not in dropped else {}
    others = Rows(str(log.table.path), documents)
    values = {each.metric.name: _values(log, each) for each in chosen}
    parts = split_table(
        log.table,
        layout,
        values,
        keys,
        owner=own.model,
        others=others,
        described=_described(log, layout, keys),
        task=own.task,
        documents=documents,
    )
    return list(parts)


def read_logs(logs: Sequence[OwnedLog], keys: LossFileKeys, scores: bool, alone: bool) -> Reading:
    # With one log each, the models are compared whatever their tasks are called.
    has_tasks = max(Counter(own.model for own in logs).values()) > 1
    tasks = [own.task or "" if has_tasks else "" for own in logs]
    chosen = choose([own.log for own in logs], tasks, keys, scores)
    reading = Reading(doubts=_measured_unalike(chosen, tasks))
    for own, metrics in zip(logs, chosen, strict=True):
        if not metrics:
            continue
        log, layout = own.log, _layout(own.log, keys, alone)
        reading.parts += _parts(own, layout, metrics, keys)
        reading.doubts.append(_unfinished(log))
        for each in metrics:
            reading.doubts += [_not_the_tools_figure(log, each, keys), _lost_repeats(log, each)]
            if not (keys.value or keys.columns):
                metric = each.metric
                reading.doubts.append(marks_for_missing(log.table.path, metric.name, metric.values))
        names = [each.metric.name for each in metrics]
        others = [metric.name for metric in log.metrics if metric.name not in names]
        reading.decided[str(log.table.path)] = (
            f"{log.tool}: {'; '.join(map(str, metrics))}{layout.roles()}."
            + (f" value= chooses another metric: {listing(others, 5)}." if others else "")
        )
    assessed = dict.fromkeys(str(each.metric) for metrics in chosen for each in metrics)
    reading.caveats.append(f"From the logs: {listing(assessed, 4)}.")
    return reading
