"""Which of the logs' metrics are assessed, and whether higher is better."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskrun.data.reading.reader import name_key
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.logs.log import Log, Metric
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log as messages


class Chosen(NamedTuple):
    """A metric, with its direction, and a remark if the log left that open."""

    metric: Metric
    higher: bool
    remark: str

    def __str__(self) -> str:
        return f"{self.metric}, {'higher' if self.higher else 'lower'} is better{self.remark}"


def _by_name(metric: Metric) -> bool | None:
    """A plain "score" says nothing: it may be one of harm."""
    if usual.is_loss(metric.name):
        return False
    return True if usual.is_score(metric.name.replace("score", "")) else None


def _likely_direction(metric: Metric) -> bool | None:
    return _by_name(metric) if metric.higher_is_better is None else metric.higher_is_better


def _named(log: Log, name: str) -> Metric:
    """The metric that a key names, or else any field that holds numbers."""
    for metric in log.metrics:
        if name_key(name) in map(name_key, (metric.name, metric.column or "")):
            return metric
    within = [metric for metric in log.metrics if metric.name.rpartition(".")[2] == name]
    if len(within) == 1:
        return within[0]
    if name.rpartition(".")[2] in log.unusable or name in log.unusable:
        raise InputError(_no_numbers(log, [name]))
    if column := log.table.match(name):
        return Metric(column, log.table.strict_numbers(column), None)
    names = [metric.name for metric in log.metrics]
    raise InputError(f"{log.table.path} has no metric {name!r}. {suggest(name, names)}")


def _no_numbers(log: Log, names: Sequence[str]) -> str:
    if not names:
        return f"{log.table.path} has no number for each example, as none was scored."
    return (
        f"{log.table.path} has no number for each example under {listing(names, 4)}. A metric of "
        "the whole task, such as word_perplexity, bleu or mcc, cannot be assessed."
    )


def _usable(log: Log, taken: set[str]) -> list[Metric]:
    """The metrics with any score, but for those that a key gives another role."""
    return [m for m in log.metrics if m.name not in taken and np.isfinite(m.values).any()]


def _agreed(rivals: list[list[Metric]], logs: list[Log]) -> list[list[Metric]]:
    """Of each log's metrics on one task, those that every model has, in one order."""
    named = [{metric.name: metric for metric in own} for own in rivals]
    shared = [name for name in named[0] if all(name in own for own in named)]
    if not shared:
        pairs = zip(logs, named, strict=True)
        found = "; ".join(dict.fromkeys(f"{x.table.path} has {listing(y, 3)}" for x, y in pairs))
        raise InputError(f"These logs share no metric: {found[:400]}. Score them alike.")
    return [[own[name] for name in shared] for own in named]


def _pointing(metrics: list[Metric], higher: bool) -> list[Metric]:
    """The first metric unless it points the other way, or else those that point this way."""
    if metrics and _likely_direction(metrics[0]) is None:
        return metrics[:1]
    return [metric for metric in metrics if _likely_direction(metric) == higher]


def _defaults(
    logs: list[Log], tasks: list[str], taken: set[str], scores: bool
) -> list[list[Metric]]:
    """Each log's first metric. One that points the key's way goes first, if every task has one."""
    offered = [_usable(log, taken) for log in logs]
    for task in dict.fromkeys(tasks):
        own = [k for k in range(len(logs)) if tasks[k] == task]
        if not any(offered[k] for k in own) and any(offered):
            first = logs[own[0]]
            messages.warning("%s Its task is left out.", _no_numbers(first, first.unusable))
            continue
        for k in own:
            if not offered[k]:
                raise InputError(_no_numbers(logs[k], logs[k].unusable))
        agreed = _agreed([offered[k] for k in own], [logs[k] for k in own])
        for k, metrics in zip(own, agreed, strict=True):
            offered[k] = metrics
    for higher in (scores, not scores):
        fitting = [_pointing(own, higher) for own in offered]
        if all(fit or not own for fit, own in zip(fitting, offered, strict=True)):
            return [fit[:1] for fit in fitting]
    return [own[:1] for own in offered]


def _directed(metric: Metric, log: Log, keys: LossFileKeys, scores: bool) -> Chosen:
    if keys.higher_is_better is not None:
        return Chosen(metric, keys.higher_is_better, "")
    if metric.higher_is_better is not None:
        return Chosen(metric, metric.higher_is_better, "")
    key, other = ("scores", "losses") if scores else ("losses", "scores")
    if _by_name(metric) == (not scores) and not (keys.value or keys.columns):
        raise InputError(
            f"{log.table.path}: {metric.name} looks like {other}, and the log does not say whether "
            f"higher is better. Use {other}= in place of {key}=. If they are {key} after all, set "
            f"value={metric.name}."
        )
    return Chosen(metric, scores, f" (by {key}=, as the log does not say)")


def _share_directions(found: list[list[Metric]], logs: list[Log], tasks: list[str]) -> None:
    """What one model's log says of a task's metric holds for the other models too."""
    stated: dict[tuple[str, str], tuple[bool, Log]] = {}
    for metrics, log, task in zip(found, logs, tasks, strict=True):
        for metric in (m for m in metrics if m.higher_is_better is not None):
            own = bool(metric.higher_is_better)
            higher, other = stated.setdefault((task, metric.name), (own, log))
            if higher != own:
                raise InputError(
                    f"{log.table.path} and {other.table.path} disagree on whether a higher "
                    f"{metric.name} is better. Set higher_is_better=true or false."
                )
    for metrics, task in zip(found, tasks, strict=True):
        for k, metric in enumerate(metrics):
            if (task, metric.name) in stated:
                metrics[k] = replace(metric, higher_is_better=stated[task, metric.name][0])


def choose(
    logs: list[Log], tasks: list[str], keys: LossFileKeys, scores: bool
) -> list[list[Chosen]]:
    """The metrics of each log. Logs of one task are compared, so they get the same ones."""
    if names := [keys.value] if keys.value else keys.columns:
        found = [[_named(log, name) for name in dict.fromkeys(names)] for log in logs]
    else:
        described = [keys.id, keys.model, keys.weight, keys.cluster, keys.time]
        groups = [keys.group] if isinstance(keys.group, str) else keys.group or []
        taken = {name for name in [*described, *groups, *(keys.drop or [])] if name}
        found = _defaults(logs, tasks, taken, scores)
    if keys.higher_is_better is None:
        _share_directions(found, logs, tasks)
    return [
        [_directed(metric, log, keys, scores) for metric in metrics]
        for metrics, log in zip(found, logs, strict=True)
    ]
