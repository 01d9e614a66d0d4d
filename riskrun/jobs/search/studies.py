"""Planning a search: what may be searched, and which jobs share one choice of settings."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from riskrun.errors import InputError, require_extra
from riskrun.jobs.search.space import Interval, Space, with_values
from riskrun.jobs.sweep import name_jobs
from riskrun.keys.search import SearchKeys, full_key
from riskrun.runs.configuration import DataCache, RunConfig, used_settings
from riskrun.runs.folder import safe_name
from riskrun.runs.sweep import unique_names

#: What a search cannot choose on val, and why.
_FIXED = {
    "seed": "a lucky seed is no setting",
    "loss": "the risks of different losses are not comparable",
    "dataset": "all trials must be judged on the same examples",
}


@dataclass
class Study:
    """One combination of the other swept keys. Its trials take the seed of its first job.

    ``keys`` are the searched ones that it uses, and ``head`` its cells of ``trials.csv``. Until a
    trial is ``chosen``, its jobs hold the low ends of the ranges. ``notes`` are for the report.
    """

    jobs: list[str]
    keys: list[str]
    head: dict[str, Any]
    chosen: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Search:
    """What ``sweep.json`` holds under ``search``."""

    method: str
    trials: int
    space: Space
    studies: dict[str, Study]

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> "Search":
        space = {key: Interval(*ends) for key, ends in saved["space"].items()}
        studies = {label: Study(**study) for label, study in saved["studies"].items()}
        return cls(saved["method"], saved["trials"], space, studies)

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    def open_studies(self) -> dict[str, Study]:
        return {label: study for label, study in self.studies.items() if study.chosen is None}

    def require_method(self) -> None:
        if self.method == "tpe":
            require_extra("optuna", "optuna", "search=tpe")


def check_searchable(space: Space, configs: Sequence[Mapping[str, Any]]) -> None:
    """``configs`` are as the user gave them, where ``select=objective`` still says so."""
    for key in space:
        part = full_key(key).partition(".")[0]
        if part in _FIXED:
            raise InputError(f"{key} cannot be searched, because {_FIXED[part]}. List its values.")
        if part == "objective" and any(c.get("select") in (None, "objective") for c in configs):
            raise InputError(
                f"{key} changes the objective, so the trials need another figure to be judged by. "
                "Name it, as in select=cvar_0.1, or list the values."
            )


def _typed(key: str, interval: Interval, config: RunConfig) -> Interval:
    """The range, of whole numbers if the key takes only those. Its low end is in ``config``."""
    RunConfig(with_values(config.plain(), {key: interval.high}))
    low = used_settings(config.plain())[full_key(key)]
    if not isinstance(low[0] if isinstance(low, list) else low, int):
        return interval
    return Interval(int(interval.low), int(interval.high), interval.log, integer=True)


def _searched(space: Space, config: RunConfig) -> list[str]:
    return [key for key in space if full_key(key) in used_settings(config.plain())]


def _objective(space: Space, config: RunConfig) -> str:
    """Its name, or its family if a parameter is still to be chosen."""
    if any(full_key(key).startswith("objective.") for key in _searched(space, config)):
        spec = config.parts["objective"]
        return str(spec.get("kind") or spec["_target_"])
    return config.objective.name


def _renamed(space: Space, jobs: Mapping[str, RunConfig]) -> dict[str, RunConfig]:
    names = [
        name.replace(safe_name(config.objective.name), _objective(space, config), 1)
        for name, config in jobs.items()
    ]
    return dict(zip(unique_names(names), jobs.values(), strict=True))


def _labels(space: Space, firsts: Sequence[RunConfig], swept: Sequence[str]) -> list[str]:
    """The studies' names. ``select=objective`` differs by objective, and adds nothing to them."""
    names = _renamed(space, name_jobs(firsts, swept))
    if "select" in swept:
        return list(names)
    return unique_names(re.sub(r",select=[^,]*", "", name) for name in names)


def _head(space: Space, config: RunConfig, swept: Sequence[str]) -> dict[str, Any]:
    flat = used_settings(config.plain())
    others = {key: flat.get(full_key(key)) for key in swept if key not in ("seed", "objective")}
    return {"objective": _objective(space, config)} | others


def plan_search(
    keys: SearchKeys, space: Space, jobs: Mapping[str, RunConfig], swept: Sequence[str]
) -> tuple[Search, dict[str, RunConfig]]:
    """The search for ``jobs``, which hold the ranges' low ends, and those jobs by their names."""
    jobs, space = _renamed(space, jobs), dict(space)
    by_setting: dict[str, list[str]] = {}
    for name, config in jobs.items():
        if _searched(space, config):
            setting = json.dumps(config.plain() | {"seed": 0}, sort_keys=True)
            by_setting.setdefault(setting, []).append(name)
    firsts = [jobs[names[0]] for names in by_setting.values()]
    for key in space:
        if not (users := [config for config in firsts if key in _searched(space, config)]):
            raise InputError(f"No job has a use for {key}, so there is nothing to search in it.")
        for config in users:
            space[key] = _typed(key, space[key], config)
    labels = _labels(space, firsts, swept)
    studies = {
        label: Study(names, _searched(space, first), _head(space, first, swept))
        for label, first, names in zip(labels, firsts, by_setting.values(), strict=True)
    }
    search = Search(keys.search, keys.trials, space, studies)
    search.require_method()
    return search, jobs


def require_val(search: Search, jobs: Mapping[str, RunConfig], cache: DataCache) -> None:
    firsts = [jobs[study.jobs[0]] for study in search.studies.values()]
    for config in {repr(config.parts["dataset"]): config for config in firsts}.values():
        if "val" not in config.load_data(cache).splits:
            raise InputError("A search chooses on the val split. Set dataset.val_fraction=0.2.")
