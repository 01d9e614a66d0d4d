"""Which files are logs, and which of their metrics is assessed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.roles import named_columns
from riskrun.data.tables.table import Table
from riskrun.errors import InputError, explained, listing, suggest
from riskrun.evaluation.checks import DataWarning
from riskrun.evaluation.files import column_names as usual
from riskrun.evaluation.files.finding import tables_in
from riskrun.evaluation.files.logs import harness, inspect_ai, lighteval
from riskrun.evaluation.files.logs.log import Log, LogFile, Metric, grouped, read_summary
from riskrun.evaluation.files.loss_columns import check_sentinel
from riskrun.evaluation.keys import LossFileKeys
from riskrun.progress import log as logger

_TOOLS = (harness, inspect_ai, lighteval)
#: The files that may be logs, at any depth of a folder.
_CANDIDATES = ("*.eval", "*.json", "*.json.*", "*.jsonl", "*.jsonl.*", "details*.parquet")
#: What the tools write beside their logs.
_SUMMARIES = ("results*.json", "logs.json", "listing.json", "eval-set.json")
#: The share of a log's examples that may lack a score, as after errors, if it is to be certified.
_MAX_UNSCORED = 0.01
_SAVE_AS_TABLE = "Save its scores as a table, and assess that."


# Finding logs


def recognise(path: Path, keys: LossFileKeys) -> LogFile | None:
    """The file as some tool's log, or None if no tool recognises it."""
    for tool in _TOOLS if path.is_file() else ():
        problem = f"{path} is not laid out as {tool.TOOL} writes its logs and results"
        # These are the errors that a missing or mistyped field causes.
        expecting_layout = explained((AttributeError, KeyError, TypeError), problem, _SAVE_AS_TABLE)
        if (file := expecting_layout(tool.recognise)(path, keys)) is not None:
            return replace(file, read=expecting_layout(file.read))
    return None


def log_in(table: Table) -> Log | None:
    """The log in a table of a tool's rows that were renamed, merged or saved in another format."""
    if harness.is_log(table):
        return harness.log_of(table)
    return lighteval.log_of(table) if lighteval.is_log(table) else None


def logs_in(folder: Path, keys: LossFileKeys) -> list[LogFile]:
    """The logs at any depth. A folder of tables has none, even if its subfolders hold logs."""
    paths = sorted({path for pattern in _CANDIDATES for path in folder.rglob(pattern)})
    paths = [p for p in paths if not any(x.startswith(".") for x in p.relative_to(folder).parts)]
    files = [file for path in paths if (file := recognise(path, keys))]
    if files and not any(harness.is_named_as_log(file.path) for file in files):
        logs = {file.path for file in files}
        tables = [p for p in tables_in(folder) if not (p in logs or any(map(p.match, _SUMMARIES)))]
        if tables and not any(path.parent == folder for path in logs):
            return []
        if tables:
            logger.warning("%s: not read, as they are not logs: %s.", folder, listing(tables, 5))
    finished = [file for file in files if file.finished]
    if finished and (unfinished := [file.path for file in files if not file.finished]):
        logger.warning("Not read, as their runs did not finish: %s.", listing(unfinished, 3))
    return finished or files


def without_summaries(paths: list[Path]) -> list[Path]:
    """Leave out the tools' results files, which have figures for tasks and none for examples."""
    if others := [path for path in paths if read_summary(path) is None]:
        return others
    raise InputError(
        f"{paths[0]} has only a run's totals. Give the folder with its examples' logs, which "
        "lm-evaluation-harness writes with --log_samples, and lighteval with --save-details."
    )


# Choosing the metric


def choose_metrics(logs: Sequence[Log], keys: LossFileKeys, scores: bool) -> list[DataWarning]:
    """Set each log's ``chosen`` metrics, of which a task may have none. Returns any warnings.

    The logs of one task are compared with each other, so they get the same metrics. If each model
    has only one log, all are compared, whatever their tasks are called.
    """
    has_tasks = len({log.model for log in logs}) < len(logs)
    tasks = grouped(logs, lambda log: has_tasks and (log.task or ""))
    if names := [keys.value] if keys.value else keys.columns:
        for log in logs:
            log.chosen = [_named_metric(log, name) for name in dict.fromkeys(names)]
    else:
        _choose_defaults(logs, tasks, keys, scores)
    warnings, is_named = [], bool(names)
    for task in tasks:
        _set_directions(task, keys, scores)
        for alike in grouped((m for log in task for m in log.chosen), lambda m: m.name):
            if len(ways := dict.fromkeys(map(str, alike))) > 1:  # averaging epochs thins the tail
                finding = f"the models were not scored alike: {listing(ways, 3)}"
                advice = "Their risks may differ for that reason alone."
                if not is_named:
                    advice += f" To compare them as they are, set value={alike[0].name}."
                warnings.append(DataWarning(finding, advice, voids_intervals=not is_named))
    return warnings + [w for log in logs for w in _check_log(log, is_named)]


def _named_metric(log: Log, name: str) -> Metric:
    """The metric that a key names, or else any field that holds numbers."""
    for metric in log.metrics:
        if name_key(name) in map(name_key, (metric.name, metric.column or "")):
            return metric
    nested = [metric for metric in log.metrics if metric.name.rpartition(".")[2] == name]
    if len(nested) == 1:
        return nested[0]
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


def _choose_defaults(
    logs: Sequence[Log], tasks: list[list[Log]], keys: LossFileKeys, scores: bool
) -> None:
    """Give each log the first metric that all the logs of its task have.

    A later metric is preferred if its direction matches the key (``scores`` or ``losses``), and
    every task has such a metric.
    """
    other_roles = {keys.id, keys.model, *named_columns(keys), *(keys.drop or [])}
    for log in logs:
        scored = [metric for metric in log.metrics if np.isfinite(metric.values).any()]
        log.chosen = [metric for metric in scored if metric.name not in other_roles]
        if scored and log.headline not in (None, *(metric.name for metric in scored)):
            raise InputError(
                f"{log.table.path} has no numbers under its main scorer, "
                f"{log.headline}. To assess another, set value={scored[0].name}."
            )
    for task in tasks:
        empty = [log for log in task if not log.chosen]
        if len(empty) == len(task) and any(log.chosen for log in logs):
            logger.warning("%s Its task is left out.", _no_numbers(empty[0], empty[0].unusable))
        elif empty:
            raise InputError(_no_numbers(empty[0], empty[0].unusable))
        else:
            _keep_shared_metrics(task)
    logs = [log for log in logs if log.chosen]
    choices = [[_first_pointing(log.chosen, up) for log in logs] for up in (scores, not scores)]
    chosen = next(filter(all, choices), [None] * len(logs))
    for log, metric in zip(logs, chosen, strict=True):
        log.chosen = [metric or log.chosen[0]]


def _keep_shared_metrics(task: list[Log]) -> None:
    """Keep the metrics that every log of the task has, in the first log's order."""
    by_name = [{metric.name: metric for metric in log.chosen} for log in task]
    shared = [name for name in by_name[0] if all(name in metrics for metrics in by_name)]
    pairs = list(zip(task, by_name, strict=True))
    if not shared:
        found = "; ".join(f"{log.table.path} has {listing(names, 3)}" for log, names in pairs)
        raise InputError(f"These logs share no metric: {found[:400]}. Score them alike.")
    for log, metrics in pairs:
        log.chosen = [metrics[name] for name in shared]


def _first_pointing(metrics: list[Metric], higher: bool) -> Metric | None:
    """The first metric with this direction.

    The main metric qualifies if its direction is unknown.
    """
    directions = [
        _direction_by_name(m) if m.higher_is_better is None else m.higher_is_better for m in metrics
    ]
    if directions[0] is None:
        return metrics[0]
    return metrics[directions.index(higher)] if higher in directions else None


def _direction_by_name(metric: Metric) -> bool | None:
    """Whether the name implies that higher is better, or None if it is unclear.

    The word "score" is ignored, since it may be a score of harm.
    """
    if usual.is_loss(metric.name):
        return False
    return True if usual.is_score(metric.name.replace("score", "")) else None


def _set_directions(task: list[Log], keys: LossFileKeys, scores: bool) -> None:
    """Set each metric's direction: from ``higher_is_better``, any log of the task, or the key."""
    stated: dict[str, tuple[bool, Log]] = {}
    for log in task if keys.higher_is_better is None else ():
        for metric in (metric for metric in log.chosen if metric.higher_is_better is not None):
            own = bool(metric.higher_is_better)
            higher, other = stated.setdefault(metric.name, (own, log))
            if higher != own:
                raise InputError(
                    f"{log.table.path} and {other.table.path} disagree on whether a higher "
                    f"{metric.name} is better. Set higher_is_better=true or false."
                )
    key, other_key = ("scores", "losses") if scores else ("losses", "scores")
    metrics = [(log, metric) for log in task for metric in log.chosen]
    for log, metric in metrics:
        if keys.higher_is_better is not None:
            metric.higher_is_better = keys.higher_is_better
        elif metric.name in stated:
            metric.higher_is_better = stated[metric.name][0]
        elif _direction_by_name(metric) == (not scores) and not (keys.value or keys.columns):
            raise InputError(
                f"{log.table.path}: {metric.name} looks like {other_key}, and the log does "
                f"not say whether higher is better. Use {other_key}= in place of {key}=. If they "
                f"are {key} after all, set value={metric.name}."
            )
        else:
            metric.higher_is_better = scores
            metric.is_assumed = True


def _check_log(log: Log, is_named: bool) -> Iterator[DataWarning]:
    """One log's warnings.

    ``is_named`` means that the user named the metrics, so their values are trusted.
    """
    path = log.table.path
    if log.chosen and log.partial is not None:
        yield DataWarning(f"the run of {path} {log.partial}", "Run it whole for intervals.")
    for metric in log.chosen:
        if metric.unreadable:
            finding = f"{path}: {metric.unreadable:,} value(s) of {metric.name} are no grade"
            # Where lower is better, 0 is the best result.
            advice, flatters = "They count as 0, as in Inspect.", not metric.higher_is_better
            yield DataWarning(finding, advice, voids_intervals=flatters)
        if metric.mismatch is not None and log.partial is None:
            finding = f"{path} does not add up to its {metric.name}: {metric.mismatch}"
            advice = "That metric is not a mean of its rows, or the log is incomplete."
            if not is_named:
                advice += f" To certify the rows as they are, set value={metric.name}."
            yield DataWarning(finding, advice, voids_intervals=not is_named)
        elif not is_named and (share := np.isnan(metric.values).mean()) > _MAX_UNSCORED:
            yield DataWarning(
                f"{path} has no {metric.name} for {share:.1%} of its examples, and those may be "
                "the hardest",
                f"Score them, or set value={metric.name} to certify the others alone.",
            )
        if metric.unscored_repeats:
            finding = f"{path}: {metric.unscored_repeats:,} epoch(s) have no {metric.name}"
            advice = "Their samples are judged by their other epochs."
            yield DataWarning(finding, advice, voids_intervals=False)
        if not is_named and (warning := check_sentinel(log.table, metric.name, metric.values)):
            yield warning
