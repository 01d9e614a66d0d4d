"""From a command line to plain configurations, through Hydra."""

import copy
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from riskrun import risks
from riskrun.cli.arguments import Arguments, as_text
from riskrun.cli.overrides import (
    Overrides,
    chooses_file,
    expand,
    forced,
    intervals,
    parse,
    training_words,
    value_of,
)
from riskrun.commands import load_command
from riskrun.errors import InputError, first_line, require_extra, suggest
from riskrun.files import full_path
from riskrun.jobs.search.space import Space
from riskrun.keys.search import SearchKeys
from riskrun.options import Output, RiskList, check_keys
from riskrun.runs import RunFolder, open_run
from riskrun.runs.config import targets
from riskrun.runs.configuration import flatten, merged
from riskrun.runs.parts import (
    KINDS,
    PARTS,
    as_spec,
    make_loss,
    make_risk,
    stages_of,
    with_own_risks,
)
from riskrun.training.settings import Settings, Shortcuts

_USUAL_NAMES = ("config", "config.yaml")


class _UserConfigs(SearchPathPlugin):
    """Adds ``--config-dir``. As in Hydra, a built-in file of the same name wins.

    The exception is a ``config.yaml`` that is asked for by ``--config-name config``. The
    built-in files in ``fallback/`` come last, so that a new kind never hides a user's file.
    """

    folder: Path | None = None
    wins = False

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder is not None:
            add = search_path.prepend if self.wins else search_path.append
            add("user", f"file://{self.folder}")
        search_path.append("riskrun", "pkg://riskrun.configs.fallback")


def _config_dir(arguments: Arguments) -> Path | None:
    if arguments.config_dir is None:
        return None
    if not (folder := full_path(arguments.config_dir)).is_dir():
        raise InputError(f"--config-dir {folder} is not a folder.")
    return folder


def _saved_run(arguments: Arguments) -> RunFolder | None:
    """The run whose own configuration is asked for, if any."""
    if arguments.config_name in _USUAL_NAMES and (folder := _config_dir(arguments)):
        return run if (run := RunFolder(folder)).exists() else None
    return None


def import_paths(arguments: Arguments) -> list[str]:
    """Where a user's ``_target_`` modules may be."""
    folder = _config_dir(arguments)
    return [*dict.fromkeys(map(str, [Path.cwd(), *([folder, folder.parent] if folder else [])]))]


@cache
def _store_declarations() -> None:
    """Give Hydra every key's default, so that a user's file can refer to it or override it."""
    declared = Output().plain() | RiskList().plain() | Shortcuts().plain() | Settings().plain()
    ConfigStore.instance().store("declared", declared | SearchKeys().plain())


def own_objectives(arguments: Arguments) -> Iterator[tuple[str, dict[str, Any]]]:
    """The files under the ``--config-dir``'s ``objective/``: each one's name and content."""
    folder = _config_dir(arguments)
    for path in sorted(folder.glob("objective/*.yaml")) if folder else ():
        with suppress(OSError, OmegaConfBaseException, YAMLError):
            if isinstance(config := OmegaConf.load(path), DictConfig):
                yield path.stem, _plain(config)


@contextmanager
def _hydra(arguments: Arguments) -> Iterator[None]:
    """Start Hydra, and word its errors for a user."""
    _UserConfigs.folder = None if _saved_run(arguments) else _config_dir(arguments)
    _UserConfigs.wins = arguments.config_name in _USUAL_NAMES
    Plugins.instance().register(_UserConfigs)
    _store_declarations()
    try:
        with initialize_config_module("riskrun.configs", version_base="1.3"):
            yield
    except OverrideParseException as error:
        raise InputError(
            f"Cannot read {error.override}: {first_line(error)}. Put a value with special "
            "characters in two kinds of quotes, as in \"key='a (b)'\"."
        ) from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        for extra in ("joblib", "submitit"):
            if group == "hydra/launcher" and name.startswith(extra):
                require_extra(f"hydra_plugins.hydra_{extra}_launcher", extra, f"{group}={name}")
        advice = suggest(name, error.options) if error.options else "Check --config-dir."
        raise InputError(f"Unknown {group or 'config'} {name!r}. {advice}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f" {first_line(error.__cause__)}" if error.__cause__ else ""
        text = " ".join(str(error).split()) if isinstance(error, YAMLError) else first_line(error)
        raise InputError(f"Bad configuration: {text}{cause}") from None
    finally:
        _UserConfigs.folder = None


def _plain(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


def _launcher(config: DictConfig) -> dict[str, Any]:
    if not config.hydra.sweeper._target_.endswith("BasicSweeper"):
        raise InputError(
            "Other values of hydra/sweeper do not work. riskrun sweeps over grids itself, and "
            "searches interval(…) keys, with search=tpe for Optuna."
        )
    options = OmegaConf.to_container(config.hydra.launcher)
    name, variables = config.hydra.runtime.choices["hydra/launcher"], config.hydra.job.env_set
    return {"name": name, "options": options, "env_set": OmegaConf.to_container(variables)}


@dataclass
class Plan:
    """The configurations that a ``train`` command line asks for."""

    configs: list[dict[str, Any]]
    swept: list[str]
    multirun: bool
    launcher: dict[str, Any]
    #: The ranges to search, and how.
    space: Space
    search: SearchKeys


def _starting_point(overrides: Overrides, config_name: str) -> tuple[list[str], dict[str, Any]]:
    """Hydra's overrides, and the parts that ``init`` supplies because the user chose no others."""
    earlier: dict[str, Any] = {}
    init = overrides.get("init")
    if init not in (None, "null") and config_name == "config" and "experiment" not in overrides:
        saved = open_run(full_path(str(value_of("init", str(init))))).config()
        for part in ("dataset", "model", "loss"):
            chosen = part in overrides or f"{part}._target_" in overrides
            if not chosen and saved[part].get("kind", "custom") in (*KINDS[part], "custom"):
                earlier[part] = saved[part]
        if stages_of(saved["model"]):
            kind = saved["model"]["kind"]
            raise InputError(f"init is a {kind} run. Start from its own: init={saved['init']}")
        kinds = {part: spec.get("kind", "custom") for part, spec in earlier.items()}
        overrides = {**kinds, **overrides}
        earlier["import_paths"] = saved.get("import_paths", [])
    has_model = config_name != "config" or {"experiment", "model._target_"} & set(overrides)
    if overrides.get("backbone") not in (None, "null") and not has_model:
        overrides = {"model": "linear", **overrides}  # a dataset's own default is no head
    return training_words(overrides), earlier


def _completed(
    config: dict[str, Any], earlier: dict[str, Any], arguments: Arguments
) -> dict[str, Any]:
    """A composed configuration, with what it takes from other runs and from the user's files."""
    paths = [*earlier.get("import_paths", []), *import_paths(arguments)]
    config = merged(earlier | {"import_paths": paths}, config)
    if isinstance(listed := config.get("risks"), list):
        config["risks"] = with_own_risks(listed, own_objectives(arguments))
    if isinstance(name := config.get("select"), str) and name != "objective":
        (spec,) = with_own_risks([name], own_objectives(arguments))
        if spec != name:
            listed = risks.DEFAULT_RISKS if config.get("risks") is None else config["risks"]
            config["select"] = make_risk(spec, "select").name
            if spec not in (*listed, config.get("objective")):
                config["risks"] = [*listed, spec]
    return config


def _primary_config(arguments: Arguments) -> str:
    """The name to compose from. A run's own ``config.yaml`` is read as the run reads it."""
    if (run := _saved_run(arguments)) is None:
        return arguments.config_name or "config"
    saved = as_text(run.config())
    chosen = [part for part in PARTS[1:] if {part, f"{part}._target_"} & set(arguments.overrides)]
    kept = {key: value for key, value in saved.items() if key not in chosen}
    defaults = ["_self_", *({part: "custom"} for part in chosen)]
    ConfigStore.instance().store("saved_run", {"defaults": defaults, **kept})
    return "saved_run"


def _grid(
    name: str, choices: dict[str, list[str | None]]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each job's configuration, and what it takes from ``init``.

    Composing is slow, so it is done once for each choice of files. Plain values are set on a copy.
    """
    plain = {
        key: {value: parse(key, str(value)).value() for value in values}
        for key, values in choices.items()
        if len(values) > 1
        and key not in ("init", "backbone")
        and not key.startswith("hydra")
        and not any(chooses_file(key, value) or str(value).startswith("{") for value in values)
    }
    composed: dict[str, tuple[DictConfig, dict[str, Any]]] = {}
    for values in itertools.product(*choices.values()):
        job = dict(zip(choices, values, strict=True))
        shared = job | {key: choices[key][0] for key in plain}
        if (known := repr(shared)) not in composed:
            words, earlier = _starting_point(shared, name)
            composed[known] = compose(name, words), earlier
        config, earlier = copy.deepcopy(composed[known])
        for key, parsed in plain.items():
            OmegaConf.update(config, key, parsed[job[key]], force_add=True)
        yield _plain(config), earlier


def _take_search(configs: list[dict[str, Any]]) -> SearchKeys:
    """Remove the search's keys, which are the sweep's and no job's."""
    taken = [{key: c.pop(key) for key in SearchKeys.keys() if key in c} for c in configs]
    if any(keys != taken[0] for keys in taken):
        raise InputError("trials and search are the whole sweep's, so they cannot differ by job.")
    return SearchKeys(**taken[0])


def _refuse_followers(name: str, choices: dict[str, list[str | None]], space: Space) -> None:
    """A key that interpolates a searched one would stay at the low end of the range."""
    for key, interval in space.items():
        ends = {other: values for other, values in choices.items() if other != key}
        ends[key] = [repr(interval.low), repr(interval.high)]  # the last key varies fastest
        flat = [flatten(config) for config, _ in _grid(name, ends)]
        for low, high in zip(flat[::2], flat[1::2], strict=True):
            if others := [other for other in low if other != key and low[other] != high[other]]:
                raise InputError(
                    f"{others[0]} refers to {key}, which has no value until the search has chosen "
                    "one. Give it a value or a range of its own."
                )


def compose_training(arguments: Arguments) -> Plan:
    targets.add_import_paths(import_paths(arguments))
    with _hydra(arguments):
        name, choices = _primary_config(arguments), expand(arguments.overrides, multirun=True)
        first, earlier = _starting_point({key: values[0] for key, values in choices.items()}, name)
        whole = compose(name, first, return_hydra_config=True)
        multirun = arguments.multirun or "MULTIRUN" in str(whole.hydra.mode)
        # An experiment file may bring a grid of its own, which the command line overrides.
        grid = (whole.hydra.sweeper.get("params") or {}) if multirun else {}
        stated = {str(key).lstrip("+"): str(value) for key, value in grid.items()}
        choices = expand(stated | arguments.overrides, multirun)
        swept = [key for key, values in choices.items() if len(values) > 1]
        if swept or stated:
            jobs = list(_grid(name, choices))
        else:
            own = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
            jobs = [(_plain(own), earlier)]
        configs = [_completed(*job, arguments) for job in jobs]
        space = intervals(stated | arguments.overrides)
        _refuse_followers(name, choices, space)
        return Plan(configs, swept, multirun, _launcher(whole), space, _take_search(configs))


def compose_launcher(arguments: Arguments, saved: dict[str, Any]) -> dict[str, Any]:
    """A sweep's saved launcher, with the command line's ``hydra`` overrides."""
    given = {k: v for k, v in arguments.overrides.items() if k.startswith(("hydra/", "hydra."))}
    if not given:
        return saved
    with _hydra(arguments):
        if "hydra/launcher" in given:
            chosen = _launcher(compose("config", training_words(given), return_hydra_config=True))
            return chosen | {"env_set": saved.get("env_set", {}) | chosen["env_set"]}
        changes = {
            key.removeprefix("hydra.launcher."): parse(key, v or "null").value()
            for key, v in given.items()
        }
    prefix = "hydra.job.env_set."
    variables = {
        k.removeprefix(prefix): changes.pop(k) for k in list(changes) if k.startswith(prefix)
    }
    options, variables = saved["options"] | changes, saved.get("env_set", {}) | variables
    return {**saved, "options": options, "env_set": variables}


def compose_keys(arguments: Arguments) -> dict[str, Any]:
    """The keys of any command but ``train``, over those of the user's ``--config-name``."""
    overrides = {
        f"{key}.kind" if key in PARTS and key not in arguments.literals else key: value
        for key, value in arguments.overrides.items()
        if not key.startswith(("hydra/", "hydra."))
    }
    with _hydra(arguments):
        for key, value in overrides.items():
            if value and parse(key, value).is_sweep_override():
                raise InputError(f"{key}={value} has several values, and takes one.")
        return _plain(compose(arguments.config_name, [forced(*item) for item in overrides.items()]))


def compose_file_keys(arguments: Arguments) -> dict[str, Any]:
    """Here ``model`` names a column, and Hydra would take it for its group of models."""
    alias = "column_of_models"
    renamed = {alias if k == "model" else k: v for k, v in arguments.overrides.items()}
    keys = compose_keys(replace(arguments, overrides=renamed))
    return {"model" if name == alias else name: value for name, value in keys.items()}


def plain_keys(command: str, arguments: Arguments) -> dict[str, Any]:
    keys = compose_file_keys(arguments)
    declared = dict.fromkeys(name.partition(".")[0] for name in load_command(command).keys)
    check_keys(keys, list(declared), owner="" if declared else f"riskrun {command}")
    targets.add_import_paths(import_paths(arguments))
    if keys.get("risks") is not None:
        specs = with_own_risks(keys["risks"], own_objectives(arguments))
        keys["risks"] = [make_risk(s, "risks") if isinstance(s, dict) else str(s) for s in specs]
    if "risk" in keys:
        (spec,) = with_own_risks([keys["risk"]], own_objectives(arguments))
        keys["risk"] = make_risk(spec, "risk")
    if "loss" in keys:
        spec = as_spec(keys["loss"])
        is_other_name = list(spec) == ["kind"] and str(spec["kind"]) not in KINDS["loss"]
        keys["loss"] = str(spec["kind"]) if is_other_name else make_loss(spec)
    if "dataset" in keys:
        keys["dataset"] = as_spec(keys["dataset"])
    return keys
