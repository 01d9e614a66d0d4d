"""Which files are logs, and which logs are one model's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation.files.logs import harness, inspect_log, lighteval
from riskrun.evaluation.files.logs.log import Log, LogFile, laid_out_by, read_summary
from riskrun.evaluation.files.model_files import distinct_names, model_names, tables_in
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

_TOOLS = (harness, inspect_log, lighteval)
#: What may be a log, at any depth of a folder.
_CANDIDATES = ("*.eval", "*.json", "*.json.*", "*.jsonl", "*.jsonl.*", "details*.parquet")
#: What the tools write beside their logs.
_SUMMARIES = ("results*.json", "logs.json", "listing.json", "eval-set.json")


def recognise(path: Path, keys: LossFileKeys) -> LogFile | None:
    if not path.is_file():
        return None
    for tool in _TOOLS:
        with laid_out_by(tool.TOOL, path):
            found: LogFile | None = tool.recognise(path, keys)
        if found is not None:
            return replace(found, read=laid_out_by(tool.TOOL, path)(found.read))
    return None


def log_in(table: Table) -> Log | None:
    """A tool's rows that were renamed, merged, or saved in another format."""
    if harness.is_log(table):
        return harness.log_of(table)
    return lighteval.log_of(table) if lighteval.is_log(table) else None


def _is_summary(path: Path) -> bool:
    return any(path.match(pattern) for pattern in _SUMMARIES)


def without_summaries(paths: list[Path]) -> list[Path]:
    """A tool's results file has each task's figures, and no example's."""
    if found := [path for path in paths if read_summary(path) is None]:
        return found
    raise InputError(
        f"{paths[0]} has only a run's totals. Give the folder with its examples' logs, which "
        "lm-evaluation-harness writes with --log_samples, and lighteval with --save-details."
    )


def logs_in(folder: Path, keys: LossFileKeys) -> list[LogFile]:
    """The logs at any depth. A folder of tables may keep its raw logs below them, unread."""
    paths = sorted({path for pattern in _CANDIDATES for path in folder.rglob(pattern)})
    paths = [p for p in paths if not any(x.startswith(".") for x in p.relative_to(folder).parts)]
    logs = [found for path in paths if (found := recognise(path, keys))]
    if logs and not any(harness.is_named_as_log(own.path) for own in logs):
        read = {own.path for own in logs}
        tables = [p for p in tables_in(folder) if p not in read and not _is_summary(p)]
        if tables and not any(path.parent == folder for path in read):
            return []
        if tables:
            log.warning("%s: not read, as they are no logs: %s.", folder, listing(tables, 5))
    finished = [own for own in logs if own.finished]
    if finished and (others := [own.path for own in logs if not own.finished]):
        log.warning("Not read, as their runs did not finish: %s.", listing(others, 3))
    return finished or logs


def _grouped(logs: Sequence[LogFile], attribute: str) -> dict[object, list[LogFile]]:
    groups: dict[object, list[LogFile]] = {}
    for own in logs:
        groups.setdefault(getattr(own, attribute), []).append(own)
    return groups


def _has_reruns(logs: Sequence[LogFile]) -> bool:
    return len({own.task for own in logs}) < len(logs)


def _owners(logs: Sequence[LogFile]) -> list[list[LogFile]]:
    """The logs of each model's folder, or of each model that the logs name themselves."""
    groups = _grouped(logs, "folder")
    nameless = groups.pop(None, [])
    found = list(groups.values())
    for own in _grouped(nameless, "model").values():
        folders = {file.path.parent: None for file in own} if _has_reruns(own) else {}
        found += [[file for file in own if file.path.parent == f] for f in folders] or [own]
    return found


def _runs(logs: list[LogFile]) -> list[list[LogFile]]:
    """Each run that had all of a model's tasks is a model. Otherwise the latest logs count."""
    if not _has_reruns(logs):
        return [logs]
    logs = sorted(logs, key=lambda own: own.started)
    tasks, runs = _grouped(logs, "task"), list(_grouped(logs, "run").values())
    if len(tasks) == 1:
        return [[own] for own in logs]
    if all(len(run) == len(tasks) and not _has_reruns(run) for run in runs):
        return runs
    earlier = [own.path for reruns in tasks.values() for own in reruns[:-1]]
    log.warning("Not read, as their tasks were run again later: %s.", listing(earlier, 3))
    return [[reruns[-1] for reruns in tasks.values()]]


def _name(logs: list[LogFile], is_rerun: bool) -> tuple[str, Path]:
    """A model's name, and a path that tells it from others of that name."""
    first = logs[0]
    folder = first.folder or first.path.absolute().parent
    name = first.model or folder.name
    if is_rerun and first.folder is None:
        name = first.path.stem if len(logs) == 1 else f"{name} {first.started or first.run}"
    elif is_rerun:
        name = f"{name} {first.started}"
    above = folder.parent if first.folder else folder
    return name, above / name.replace("/", "__")


def _named(logs: Sequence[LogFile]) -> dict[str, list[LogFile]]:
    models, names, places = [], [], []
    for owned in _owners(logs):
        for run in (runs := _runs(owned)):
            name, place = _name(run, len(runs) > 1)
            models.append(run)
            names.append(name)
            places.append(place)
    if len(set(places)) < len(places):  # as for run.json beside run.eval
        names = distinct_names([own[0].path for own in models])
    elif len(set(names)) < len(names):
        names = distinct_names(places)
    return dict(zip(names, models, strict=True))


def by_model(files: Mapping[Path, LogFile | None]) -> dict[str, list[LogFile | Path]]:
    """Each model's files. A file that does not say whose it is, is a model named after it."""
    owned = {path: own for path, own in files.items() if own and (own.folder or own.model)}
    models: dict[str, list[LogFile | Path]] = {}
    models |= {name: [*logs] for name, logs in _named(list(owned.values())).items()}
    if others := [path for path in files if path not in owned]:
        for name, path in zip(model_names(others), others, strict=True):
            models[str(path) if name in models else name] = [files[path] or path]
    return models
