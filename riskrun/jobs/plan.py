"""From the command line of ``riskrun train`` to the jobs that it asks for.

1. Each key gets its list of values: one, or several in a sweep.
2. Each combination of values is composed with the YAML files into a plain configuration.
3. Cross-validation multiplies those by its folds, duplicates are dropped, and the jobs are named.

A key with an ``interval(…)`` holds the low end of its range here. ``search.py`` chooses its value.
"""

import copy
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import compose
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from omegaconf import MISSING, DictConfig, OmegaConf

from riskrun.data.keys import FoldKeys
from riskrun.errors import InputError
from riskrun.jobs.compose import (
    CommandLine,
    Overrides,
    escaped,
    group_options,
    hydra_session,
    parse_override,
    quote,
    to_plain,
)
from riskrun.jobs.launch import Launcher
from riskrun.options import Output
from riskrun.risks import DEFAULT_RISKS
from riskrun.runs.configuration import (
    SHORTCUTS,
    TOP_LEVEL,
    RunConfig,
    differing,
    flatten,
    merged,
    own_objective_keys,
    used_settings,
)
from riskrun.runs.defaults import UNLESS_GIVEN, inherited_keys, model_defaults, open_parent
from riskrun.runs.parts import KINDS, PARTS, keys_of, make_risk, with_own_risks
from riskrun.runs.privacy import check_no_rows
from riskrun.runs.run import Run
from riskrun.runs.sweep import unique_names
from riskrun.runs.targets import add_import_paths, has_folds, locate, parameters
from riskrun.training.settings import Parts, SearchKeys, Settings, Shortcuts

MAX_JOBS = 10_000
#: A searched value is rounded to about this share of its range, so that it can be read and typed.
RESOLUTION = 1e-3

# Configurations that exist only in Hydra's ConfigStore. No user's file can hide them by accident.
#: ``configs/config.yaml``. A user's file of that name replaces it only by ``--config-name``.
_BUILT_IN = "_built_in"
#: An empty option of a group such as ``model`` or ``objective``. It is chosen when the user gives
#: a ``_target_``, or a risk's full name such as ``cvar_0.1``, in place of one of the group's files.
_BLANK = "_blank"
#: The ``config.yaml`` of the run that is to be repeated.
_SAVED_RUN = "_saved_run"
#: The key under which a file lists, by a model's or an optimizer's name, what suits only that one.
ONLY_FOR = "only_for"

Config = dict[str, Any]
#: Each key's values in Hydra's syntax. The jobs are their product.
Grid = dict[str, list[str | None]]


class SearchRange(NamedTuple):
    """Hydra's ``interval(low, high)``, with both ends. A position in it is a number from 0 to 1."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    @property
    def _scaled_ends(self) -> tuple[float, float]:
        """The ends on the scale of positions. Each integer gets all the values that round to it."""
        margin = 0.5 if self.integer else 0
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def at(self, position: float) -> float:
        """The value at ``position``, rounded."""
        start, end = self._scaled_ends
        value = start + position * (end - start)
        value = math.exp(value) if self.log else value
        step = RESOLUTION * (end - start) * (value if self.log else 1)
        value = round(value) if self.integer else round(value, -math.floor(math.log10(step)))
        return min(max(value, self.low), self.high)

    def position(self, value: float) -> float:
        start, end = self._scaled_ends
        return ((math.log(value) if self.log else value) - start) / (end - start)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


#: The range of each searched key.
Space = dict[str, SearchRange]


@dataclass
class TrainingPlan:
    """What a command line asks to be trained, and how it is to be run."""

    #: One for each combination of the swept values, not yet checked.
    configs: list[Config]
    #: The keys that have several values.
    swept: list[str]
    #: Whether the result is a sweep's folder, even with one job.
    is_sweep: bool
    launcher: Launcher
    space: Space
    search_keys: SearchKeys

    def make_jobs(self) -> dict[str, RunConfig]:
        """The checked jobs by name. ``dataset.folds`` turns this plan into a sweep over folds."""
        jobs = [job for config in self.configs for job in _each_fold(RunConfig(config))]
        check_job_count(len(jobs))
        if len(jobs) > len(self.configs):
            self.swept, self.is_sweep = [*self.swept, "dataset.fold"], True
        return name_jobs(jobs, self.swept)


def compose_plan(line: CommandLine) -> TrainingPlan:
    """Compose every configuration that ``line`` asks for."""
    add_import_paths(line.import_paths())
    _store_built_in_configs()
    with hydra_session(line):
        primary = _primary_config(line)
        # Compose the first job alone, since its files may bring a launcher and a grid.
        firsts = {key: values[0] for key, values in _grid(line.overrides, is_sweep=True).items()}
        words, inherited = _job_overrides(firsts, primary)
        first = compose(primary, words, return_hydra_config=True)
        is_sweep = line.multirun or "MULTIRUN" in str(first.hydra.mode)
        params = (first.hydra.sweeper.get("params") or {}) if is_sweep else {}
        overrides = {str(k).lstrip("+"): str(v) for k, v in params.items()} | line.overrides

        grid = _grid(overrides, is_sweep)
        swept = [key for key, values in grid.items() if len(values) > 1]
        if swept or params:
            composed = list(_compose_grid(primary, grid))
        else:
            own = OmegaConf.masked_copy(first, [str(key) for key in first if key != "hydra"])
            composed = [(_with_defaults(own, primary), inherited)]
        configs = [_completed(*each, line) for each in composed]
        space = _search_space(overrides)
        _refuse_references_to_ranges(primary, grid, space)
        launcher = Launcher.from_hydra(first)
    search_keys = _pop_search_keys(configs)
    _drop_inapplicable_keys(configs)
    return TrainingPlan(configs, swept, is_sweep, launcher, space, search_keys)


# Each key's values.


def check_job_count(count: float) -> None:
    if not 1 <= count <= MAX_JOBS:
        raise InputError(f"A sweep takes 1 to {MAX_JOBS:,} jobs, and this one is outside that.")


def _grid(overrides: Overrides, is_sweep: bool) -> Grid:
    """Each key's values. Those of ``Settings`` are checked here, since composing jobs is slow."""
    grid = {key: _values(key, value, is_sweep) for key, value in overrides.items()}
    check_job_count(math.prod(map(len, grid.values())))
    for key in grid.keys() & set(Settings.keys()):
        for value in grid[key]:
            if value is not None and "${" not in value and not _chooses_file(key, value):
                Settings.checked(key, parse_override(key, value).value())
    return grid


def _values(key: str, value: str | None, is_sweep: bool) -> list[str | None]:
    if value is None or not (override := parse_override(key, value)).is_sweep_override():
        return [value]
    if not is_sweep:
        advice = " For one number, use a decimal point." if re.fullmatch(r"\d+,\d+", value) else ""
        raise InputError(f"{key}={value} has several values. Add -m to sweep.{advice}")
    if override.is_interval_sweep():
        return [repr(_search_range(key, value, override).low)]
    if override.is_range_sweep():  # Hydra builds a shuffled range whole, however long it is
        span: Any = override.value()
        check_job_count(max((span.stop - span.start) / span.step, 1) if span.step else math.inf)
    return [*itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1)]


def _search_range(key: str, value: str, override: Override) -> SearchRange:
    span: Any = override.value()
    if unknown := span.tags - {"log"}:
        raise InputError(f"{key}={value} has the tag {unknown.pop()}. The only tag is log.")
    if not -math.inf < span.start < span.end < math.inf:
        raise InputError(f"{key}={value} needs two finite ends, the lower one first.")
    if "log" in span.tags and span.start <= 0:
        raise InputError(f"{key}={value} is on a log scale, so it must start above 0.")
    return SearchRange(span.start, span.end, "log" in span.tags, isinstance(span.start, int))


def _search_space(overrides: Overrides) -> Space:
    return {
        key: _search_range(key, value, override)
        for key, value in overrides.items()
        if value
        and "interval" in value
        and (override := parse_override(key, value)).is_interval_sweep()
    }


def _refuse_references_to_ranges(primary: str, grid: Grid, space: Space) -> None:
    """Refuse a key that interpolates a searched one. It would stay at the low end of the range."""
    for key, searched in space.items():
        at_both_ends = {other: values for other, values in grid.items() if other != key}
        at_both_ends[key] = [repr(searched.low), repr(searched.high)]  # the last varies fastest
        flat = [flatten(config) for config, _ in _compose_grid(primary, at_both_ends)]
        for low, high in zip(flat[::2], flat[1::2], strict=True):
            if others := [other for other in low if other != key and low[other] != high[other]]:
                raise InputError(
                    f"{others[0]} refers to {key}, which has no value until the search has chosen "
                    "one. Give it a value or a range of its own."
                )


# Composing the configurations.


@cache
def _store_built_in_configs() -> None:
    store = ConfigStore.instance()
    # Every key, so that a user's file can refer to it. config.yaml starts from these.
    fixed = {k: v for keys in (Output, Shortcuts, SearchKeys) for k, v in keys().plain().items()}
    store.store("declared", fixed | dict.fromkeys(["risks", *Settings.keys()], MISSING))
    built_in = resources.files("riskrun.configs") / "config.yaml"
    store.store(_BUILT_IN, yaml.safe_load(built_in.read_bytes()))
    for part in PARTS:
        store.store(_BLANK, {"kind": "custom"}, group=part)


def _is_given(part: str, overrides: Overrides) -> bool:
    return part in overrides or f"{part}._target_" in overrides


def _primary_config(line: CommandLine) -> str:
    """The name of the configuration to compose from."""
    if not (line.config_dir and line.repeats_run):
        return line.config_name or _BUILT_IN
    # A run's config.yaml may have an older format, and its texts are not to be interpolated.
    saved = escaped((run := Run(line.config_dir)).config())
    if run.has_dataset() and "dataset.min_rows" not in line.overrides:
        check_no_rows(run, str(line.overrides.get("keep_rows")).lower() == "true")
    replaced = [part for part in PARTS if part != "dataset" and _is_given(part, line.overrides)]
    kept = {key: value for key, value in saved.items() if key not in replaced}
    defaults = ["_self_", *({part: _BLANK} for part in replaced)]
    ConfigStore.instance().store(_SAVED_RUN, {"defaults": defaults, **kept})
    return _SAVED_RUN


def _compose_grid(primary: str, grid: Grid) -> Iterator[tuple[Config, Config]]:
    """Each job's configuration, and what it inherits from ``init``.

    Composing is slow, so it is done once for each choice of files. The values of keys that choose
    no file are set on a copy.
    """
    plain = {
        key: {value: parse_override(key, str(value)).value() for value in values}
        for key, values in grid.items()
        if len(values) > 1
        and key not in ("init", "backbone")  # these choose the model's file
        and not key.startswith("hydra")
        and not any(_chooses_file(key, value) or str(value).startswith("{") for value in values)
    }
    composed: dict[str, tuple[DictConfig, Config]] = {}
    for values in itertools.product(*grid.values()):
        job = dict(zip(grid, values, strict=True))
        shared = job | {key: grid[key][0] for key in plain}
        if (choice := repr(shared)) not in composed:
            words, inherited = _job_overrides(shared, primary)
            composed[choice] = compose(primary, words), inherited
        config, inherited = copy.deepcopy(composed[choice])
        for key, parsed in plain.items():
            OmegaConf.update(config, key, parsed[job[key]], force_add=True)
        yield _with_defaults(config, primary), inherited


def _with_defaults(config: DictConfig, primary: str) -> Config:
    """A composed configuration, made plain, with a value for each key that nothing has set.

    The values go in before interpolation, so that ``${lr}`` is the rate that the run gets.
    """
    if primary == _SAVED_RUN:
        return to_plain(config)
    OmegaConf.set_struct(config, False)
    _add_keys_of_choices(config)
    stated: Any = OmegaConf.to_container(config)
    given = [key for key, value in stated.items() if value != MISSING]
    # The keys of an objective or a loss that is not named amend the default one.
    amended = {
        part: stated[part]
        for part in ("objective", "loss")
        if isinstance(stated.get(part), dict) and not {"kind", "_target_"} & set(stated[part])
    }

    def fill(defaults: Mapping[str, Any]) -> None:
        for key, value in escaped(dict(defaults)).items():
            if key in amended or key not in given:
                config[key] = value | amended[key] if key in amended else value

    config.pop(UNLESS_GIVEN, None)
    fill({part: _default_part(part) for part in ("objective", "loss")})
    fill({"risks": None} | Settings().plain() | stated.get(UNLESS_GIVEN, {}))
    plain = to_plain(config)
    if (init := Settings.checked("init", plain["init"])) is not None:
        parent, config.init = open_parent(init), escaped(plain["init"])
        fill(inherited_keys(parent, {key: plain.get(key) for key in given if key not in amended}))
        config.import_paths = escaped(parent.config().get("import_paths", []))
    elif isinstance(plain.get("model"), dict):
        fill(model_defaults(plain["model"], {key: plain.get(key) for key in given}))
    return to_plain(config)


def _add_keys_of_choices(config: DictConfig) -> None:
    """Set the keys under ``ONLY_FOR`` that suit this model or optimizer, unless they are set."""
    by_choice = config.pop(ONLY_FOR, {})
    stated: Any = OmegaConf.to_container(config)
    flat = flatten(stated)
    for choice in (flat.get("model"), flat.get("optimizer")):
        for key, value in by_choice.get(str(choice), {}).items():
            if flat.get(key, MISSING) == MISSING:
                OmegaConf.update(config, key, value, force_add=True)


def _default_part(part: str) -> Config:
    """The spec of the default objective or loss, which a user's file of its name replaces."""
    kind = getattr(Parts(), part)
    is_replaced = group_options(part).count(kind) > 1
    found = to_plain(compose(None, [f"+{part}={kind}"])) if is_replaced else {}
    return found.get(part, {"kind": kind})


def _job_overrides(overrides: Overrides, primary: str) -> tuple[list[str], Config]:
    """One job's overrides as Hydra takes them, and what the job inherits from ``init``."""
    inherited: Config = {}
    # An experiment or a user's own primary file chooses the parts itself.
    if primary in (_BUILT_IN, "config") and "experiment" not in overrides:
        if (init := overrides.get("init")) is not None and init != "null":
            inherited = _inherited_from(init, overrides)
        for part in reversed([part for part in PARTS if part in inherited]):
            kind = inherited[part].get("kind", "custom")
            overrides = {part: _BLANK if kind == "custom" else kind} | overrides
        if overrides.get("backbone") not in (None, "null") and not _is_given("model", overrides):
            overrides = {"model": "linear"} | overrides  # a backbone's default head is linear
    return _hydra_words(overrides), inherited


def _inherited_from(init: str, overrides: Overrides) -> Config:
    """The dataset and the model of the run in ``init``, but for those that the user gives."""
    path = OmegaConf.create({"init": parse_override("init", init).value()}).init
    saved = open_parent(str(path)).config()
    return {
        part: saved[part]
        for part in ("dataset", "model")
        if not _is_given(part, overrides)
        and saved[part].get("kind", "custom") in (*KINDS[part], "custom")
    }


def _is_built_in_group(key: str) -> bool:
    return key in (*PARTS, "experiment") or key.startswith("hydra/")


def _chooses_file(key: str, value: str | None) -> bool:
    """Whether ``key=value`` picks a YAML file from a group, rather than setting a value."""
    if not value or _is_built_in_group(key):
        return bool(value)
    # Any folder in the --config-dir is a group, even one that has the name of a key.
    options = group_options(key)
    return bool(options) and (key not in TOP_LEVEL or value.strip("[']") in options)


def _hydra_words(overrides: Overrides) -> list[str]:
    """Overrides with the prefixes that Hydra needs and a user may leave out."""
    words: list[str] = []
    for key, value in overrides.items():
        part, _, inner = key.partition(".")
        if inner == "_target_" and part in PARTS and part not in overrides:
            words.insert(0, f"{part}={_BLANK}")
        if part == "objective" and inner in SHORTCUTS:
            if inner in overrides:
                raise InputError(f"{inner} and {key} are one key. Give it once.")
            words.append(f"++{inner}=null")  # or else a file's value of it would win
        if value is None or (value == "null" and key in (*PARTS, "experiment")):
            words.append(f"~{key}")
        elif key == "objective" and value and value not in group_options(key):  # such as cvar_0.1
            words += [f"objective={_BLANK}", f"objective.kind={quote(value)}"]
        elif _chooses_file(key, value):
            words.append(f"{key}={value}" if _is_built_in_group(key) else f"+{key}={value}")
        else:  # Hydra lets any key through, so that RunConfig can suggest the right one
            words.append(f"++{key}={value}")
    return words


def _completed(config: Config, inherited: Config, line: CommandLine) -> Config:
    """``config`` with what it inherits, its import paths, and the user's own risks spelt out."""
    paths = [*dict.fromkeys([*(config.get("import_paths") or []), *line.import_paths()])]
    config = merged(inherited, config) | {"import_paths": paths}
    if isinstance(listed := config.get("risks"), list):
        config["risks"] = with_own_risks(listed, line.own_objectives())
    if isinstance(name := config.get("select"), str) and name not in ("objective", "auto"):
        (spec,) = with_own_risks([name], line.own_objectives())
        if spec != name:  # select= names a user's own risk, so that risk must be evaluated too
            listed = DEFAULT_RISKS if config.get("risks") is None else config["risks"]
            config["select"] = make_risk(spec, "select").name
            if spec not in (*listed, config.get("objective")):
                config["risks"] = [*listed, spec]
    return config


def _pop_search_keys(configs: list[Config]) -> SearchKeys:
    """Take the search's keys out of the configurations. They belong to the sweep, not to a job."""
    taken = [{key: c.pop(key) for key in SearchKeys.keys() if key in c} for c in configs]
    if any(keys != taken[0] for keys in taken):
        raise InputError("trials and search apply to the whole sweep, so they cannot be swept.")
    return SearchKeys(**taken[0])


def _drop_inapplicable_keys(configs: list[Config]) -> None:
    """Remove a key from the jobs that do not take it, if another job of the sweep does.

    So ``objective=mean,cvar alpha=0.1`` is accepted, while ``objective=mean alpha=0.1`` is not.
    """
    for part in PARTS:
        with_part = [config for config in configs if isinstance(config.get(part), dict)]
        taken = [_keys_taken(part, config[part]) for config in with_part]
        taken_by_any = {key for keys in taken for key in keys}
        for config, keys in zip(with_part, taken, strict=True):
            for key in taken_by_any - keys:
                if "_target_" not in config[part]:
                    config[part].pop(key, None)
                if part == "objective" and key in SHORTCUTS:
                    config[key] = None


def _keys_taken(part: str, spec: Config) -> set[str]:
    """A user's own part takes the keys that it is given, and the shortcuts among its parameters."""
    if (keys := keys_of(part, spec)) is not None:
        return set(keys)
    return {*spec, *set(SHORTCUTS).intersection(parameters(locate(spec, part)) or ())} - {"kind"}


# The jobs.


def _each_fold(config: RunConfig) -> list[RunConfig]:
    dataset = config.parts["dataset"]
    if not has_folds(dataset) or dataset.get("fold") is not None:
        return [config]
    folds = range(FoldKeys.pick(dataset).folds or 0)
    check_job_count(len(folds))
    return [RunConfig(merged(config.plain(), {"dataset": {"fold": fold}})) for fold in folds]


def name_jobs(configs: Sequence[RunConfig], swept: Sequence[str]) -> dict[str, RunConfig]:
    """Drop duplicates, and name each job by its objective and its values of the ``swept`` keys."""
    by_settings = {json.dumps(used_settings(c.plain()), sort_keys=True): c for c in configs}
    distinct = list(by_settings.values())
    settings = [used_settings(config.plain()) for config in distinct]
    telling = {*swept, "name", "dataset.path", "dataset.root"}  # a swept file may set these
    telling |= {key.removesuffix("._target_") for key in swept}
    keys = [key for key in differing(settings) if key in telling] or differing(settings)
    names = [config.objective.name for config in distinct]
    labels = [
        ",".join(filter(None, [name, varied, *_short_settings(own, keys)]))
        for name, varied, own in zip(
            names, own_objective_keys(names, settings), settings, strict=True
        )
    ]
    return dict(zip(unique_names(labels), distinct, strict=True))


def _short_settings(settings: Mapping[str, Any], keys: Sequence[str]) -> Iterator[str]:
    """``key=value`` for each of ``keys`` that the job has, short enough for a folder's name."""
    for key in (key for key in keys if key in settings):
        value = settings[key]
        if isinstance(value, str) and Path(value).is_absolute():
            value = Path(value).name
        elif isinstance(value, float):
            value = f"{value:.10g}"
        yield f"{key}={value}".replace(" ", "")
