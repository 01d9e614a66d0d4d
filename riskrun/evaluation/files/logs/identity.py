"""Which logs belong to one model, and which to one task.

A model is its name and its settings, and a task is its name and its arguments. Logs do not say who
chose a setting: five shots may be what the task asks for, or what the user is comparing. So most
settings tell models apart only where one task was run with several values.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from riskrun.errors import InputError, listing
from riskrun.evaluation.files.finding import distinct_names
from riskrun.evaluation.files.logs.log import LogFile, grouped
from riskrun.progress import log

#: The settings that no task brings with it. Another value is always another model.
_OF_MODEL = re.compile(
    r"revision|pretrained|base_model|peft|delta|subfolder|checkpoint|gguf_file|lora_local_path"
    r"|model_path|quantization|load_in_\dbit|(reasoning_)?effort|reasoning_tokens|enable_thinking"
)
#: lighteval ends a task's name with its number of shots, as in ``gsm8k|5``.
_SHOTS = re.compile(r"\|\d+$")

#: The logs of one model.
_Model = list[LogFile]


def logs_by_model(files: Sequence[LogFile], dropped: Collection[str]) -> dict[str, _Model]:
    """Each model's logs, under a distinct name. Every file must name its folder or its model.

    The ``dropped`` settings and arguments tell nothing apart.
    """

    def kept(values: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in values.items() if name not in dropped}

    files = [replace(f, settings=kept(f.settings), arguments=kept(f.arguments)) for f in files]
    _name_after_neighbours(files)
    _name_tasks(files)
    models, names, places = [], [], []
    for same_name in grouped(files, lambda file: _as_folder_name(_name(file))):
        variants = _split(_without_replaced(same_name))
        for model, name in zip(variants, _names(variants), strict=True):
            models.append(model)
            names.append(name)
            places.append(_place(model[0]) / _as_folder_name(name))
    if len(set(places)) < len(places):  # as for run.json beside run.eval
        names = distinct_names([model[0].path for model in models])
    elif len(set(names)) < len(names):
        names = distinct_names(places)
    return dict(zip(names, models, strict=True))


def _name(file: LogFile) -> str:
    return file.model or _folder(file).name


def _folder(file: LogFile) -> Path:
    return file.folder or file.path.absolute().parent


def _as_folder_name(name: str) -> str:
    """As lm-evaluation-harness spells it."""
    return re.sub(r'["<>:/|\\?*\[\]]+', "__", name)


def _name_after_neighbours(files: Sequence[LogFile]) -> None:
    """A log that lacks its results file is of the model that the rest of its folder names."""
    for neighbours in grouped(files, _folder):
        if len(names := {file.model for file in neighbours} - {None}) == 1:
            for file in neighbours:
                (file.model,) = names


def _differing(values: Iterable[Mapping[str, str]]) -> list[str]:
    """The keys that do not have one value in all."""
    values = list(values)
    keys = dict.fromkeys(key for own in values for key in own)
    return [key for key in keys if len({own.get(key) for own in values}) > 1]


def _labels(values: Sequence[Mapping[str, str]]) -> list[str]:
    """For each, a label such as `` (shots=5)``, of the fewest keys that tell them apart."""
    parts: list[tuple[str, ...]] = [()] * len(values)
    for key in sorted(_differing(values), key=lambda key: not _OF_MODEL.fullmatch(key)):
        pairs = zip(parts, values, strict=True)
        longer = [(*part, f"{key}={own.get(key, 'unset')}") for part, own in pairs]
        parts = longer if len(set(longer)) > len(set(parts)) else parts
    return [f" ({', '.join(part)})" if part else "" for part in parts]


# Tasks


def _name_tasks(files: Sequence[LogFile]) -> None:
    """Add to each task's name the arguments that choose its examples.

    An argument that leaves the examples the same, such as a kind of prompt, acts as a setting.
    """
    for same_name in grouped(files, lambda file: _SHOTS.sub("", file.task or "")):
        if not _differing(file.arguments for file in same_name):
            continue
        alike = grouped(same_name, _documents)
        settings = {key for logs in alike for key in _differing(log.arguments for log in logs)}
        choices = [{k: v for k, v in f.arguments.items() if k not in settings} for f in same_name]
        for file, label in zip(same_name, _labels(choices), strict=True):
            file.task = _SHOTS.sub("", file.task or "") + label


def _documents(file: LogFile) -> frozenset[str]:
    documents = file.read().documents
    return frozenset(() if documents is None else documents[1])


def _by_task(files: Sequence[LogFile]) -> list[list[LogFile]]:
    return grouped(files, lambda file: file.task)


# Models


def _without_replaced(files: list[LogFile]) -> list[LogFile]:
    """Leave out a partial log, such as a trial with ``--limit``, if its task was also run whole."""
    whole = [(file.task, file.setup) for file in files if not file.partial]
    replaced = [file.path for file in files if file.partial and (file.task, file.setup) in whole]
    if replaced:
        log.warning("Not read, as their tasks were also run whole: %s.", listing(replaced, 3))
    return [file for file in files if file.path not in replaced]


def _split(files: list[LogFile]) -> list[_Model]:
    """The models among logs of one name. Each must have every task."""
    tasks = _by_task(files)
    varied = [key for key in _differing(f.settings for f in files) if _OF_MODEL.fullmatch(key)]
    varied += [key for logs in tasks for key in _differing(file.setup for file in logs)]
    if len(tasks) == len(files) and not varied:
        return [files]

    def has_same_values_in_each_task(key: str) -> bool:
        return len({frozenset(file.setup.get(key) for file in logs) for logs in tasks}) == 1

    files = sorted(files, key=lambda file: file.started)
    compared = list(filter(has_same_values_in_each_task, dict.fromkeys(varied)))
    ways: list[Callable[[LogFile], Any]] = [
        lambda file: tuple(map(file.setup.get, compared)),
        _folder,
        lambda file: file.run,
        lambda file: file.path,
    ]
    for way in ways:
        parts = grouped(files, way)
        if len(parts) > 1 and all(len(_by_task(part)) == len(tasks) for part in parts):
            return [model for part in parts for model in _split(part)]
    if varied or any(len({*map(_folder, logs)}) > 1 for logs in tasks):
        raise InputError(_describe_uneven(files, varied))
    reruns = _by_task(files)
    earlier = [file.path for logs in reruns for file in logs[:-1]]
    log.warning("Not read, as their tasks were run again later: %s.", listing(earlier, 3))
    return [[logs[-1] for logs in reruns]]


def _describe_uneven(files: list[LogFile], varied: list[str]) -> str:
    def value(file: LogFile) -> str:
        return file.setup.get(varied[0], "unset") if varied else str(_folder(file))

    found = (
        f"{logs[0].task} has {listing(dict.fromkeys(map(value, logs)), 3)}"
        for logs in _by_task(files)
    )
    ignore = f" If they are one model, set 'drop=[{','.join(dict.fromkeys(varied))}]'."
    return (
        f"The logs of {_name(files[0])} differ in their {varied[0] if varied else 'folder'}, so "
        f"they are of several models, and those cannot be matched across the tasks: "
        f"{listing(found, 4)}. Give one task's logs at a time, or a list of those to pool."
        + (ignore if varied else "")
    )


# The models' names


def _names(variants: list[_Model]) -> list[str]:
    """Names for the models of one name. Those in folders of their own are told apart later."""
    names = [_name(model[0]) for model in variants]
    folders = [folder for model in variants for folder in {*map(_folder, model)}]
    if len(folders) == len(set(folders)) == len(variants):
        return names
    names = [n + label for n, label in zip(names, _labels([*map(_setup, variants)]), strict=True)]
    return [
        name if names.count(name) == 1 else _name_of_rerun(name, model)
        for name, model in zip(names, variants, strict=True)
    ]


def _setup(model: _Model) -> dict[str, str]:
    """A model's settings. One that depends on the task lists its values, as in ``0/5``."""
    setups = [file.setup for file in sorted(model, key=lambda file: file.task or "")]
    keys = dict.fromkeys(key for setup in setups for key in setup)
    return {k: "/".join(dict.fromkeys(setup.get(k, "unset") for setup in setups)) for k in keys}


def _name_of_rerun(name: str, model: _Model) -> str:
    first = model[0]
    if first.folder is None and len(model) == 1:
        return first.path.stem
    return f"{name} {first.started or first.run}"


def _place(file: LogFile) -> Path:
    """The folder that tells a model from others of its name."""
    is_named_after_it = file.folder and _as_folder_name(_name(file)).endswith(file.folder.name)
    return _folder(file).parent if is_named_after_it else _folder(file)
