"""Working with Hydra: the parsed command line, its override grammar, and composing keys.

riskrun does not use ``@hydra.main``. The command line is parsed into a :class:`CommandLine`, and
configurations are composed from it inside a :func:`hydra_session`, which finds the YAML files and
turns Hydra's errors into messages. What comes out is always plain dictionaries.

YAML files are looked for in the user's ``--config-dir`` first, and then in ``configs/``.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from riskrun.errors import InputError, first_line, require_extra, suggest

#: Each key's value in Hydra's syntax, or None to delete the key.
Overrides = dict[str, str | None]


@dataclass
class CommandLine:
    """The words after a command's name, parsed. Paths and column names are already quoted."""

    overrides: Overrides = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    #: ``-m``
    multirun: bool = False
    config_dir: Path | None = None
    config_name: str | None = None
    #: ``--cfg``: print the configurations, and run nothing.
    prints_config: bool = False

    @property
    def hydra_overrides(self) -> Overrides:
        """The overrides of Hydra's own settings, such as the launcher."""
        prefixes = ("hydra/", "hydra.")
        return {key: value for key, value in self.overrides.items() if key.startswith(prefixes)}

    @property
    def own_overrides(self) -> Overrides:
        """The overrides of riskrun's keys."""
        hydras = self.hydra_overrides
        return {key: value for key, value in self.overrides.items() if key not in hydras}

    @property
    def repeats_run(self) -> bool:
        """Whether it asks for a run's saved settings: ``--config-dir RUN --config-name config``."""
        if self.config_dir is None or self.config_name not in ("config", "config.yaml"):
            return False
        from riskrun.runs.run import Run

        return Run(self.config_dir).exists()

    def import_paths(self) -> list[str]:
        """The folders in which a user's ``_target_`` modules may be."""
        near_config = [self.config_dir, self.config_dir.parent] if self.config_dir else []
        return [*dict.fromkeys(map(str, [Path.cwd(), *near_config]))]

    def own_objectives(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name and content of each readable file in the ``--config-dir``'s ``objective/``."""
        for path in sorted(self.config_dir.glob("objective/*.yaml")) if self.config_dir else ():
            with suppress(OSError, OmegaConfBaseException, YAMLError):
                if isinstance(config := OmegaConf.load(path), DictConfig):
                    yield path.stem, to_plain(config)


def compose_keys(line: CommandLine, parts: Collection[str] = ("dataset", "loss")) -> dict[str, Any]:
    """The command line's keys, over those of its ``--config-name`` file, with no defaults.

    Each of ``parts`` becomes a mapping, so ``loss=huber loss.delta=2`` is
    ``{"loss": {"kind": "huber", "delta": 2}}``. No other key chooses a YAML file.
    """
    overrides = {
        f"{key}.kind" if key in parts else key: value for key, value in line.own_overrides.items()
    }
    with hydra_session(line):
        deleted = [f"~{key}" for key, value in overrides.items() if value is None]
        is_empty = line.config_name is None and not deleted  # composing nothing is slow too
        config = DictConfig({}) if is_empty else compose(line.config_name, deleted)
        for key, value in overrides.items():
            if value is None:
                continue
            if (override := parse_override(key, value)).is_sweep_override():
                raise InputError(f"{key}={value} has several values, and takes one.")
            OmegaConf.update(config, key, override.value(), force_add=True)
        return to_plain(config)


class _UserConfigs(SearchPathPlugin):
    """Puts the ``--config-dir`` first in Hydra's search path. Hydra makes the instances."""

    folder: Path | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder is not None:
            search_path.prepend("user", f"file://{self.folder}")


@contextmanager
def hydra_session(line: CommandLine) -> Iterator[None]:
    """Initialise Hydra for this command line, and raise its errors as ``InputError``."""
    # A run's folder has no YAML files to choose from, and Hydra would take plots/ for a group.
    _UserConfigs.folder = None if line.repeats_run else line.config_dir
    Plugins.instance().register(_UserConfigs)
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
        if group == "hydra/launcher":
            require_launcher_plugin(name)
        options = [option for option in error.options or () if not option.startswith("_")]
        advice = suggest(name, options) if options else "Check --config-dir."
        raise InputError(f"Unknown {group or 'config'} {name!r}. {advice}") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f" {first_line(error.__cause__)}" if error.__cause__ else ""
        text = " ".join(str(error).split()) if isinstance(error, YAMLError) else first_line(error)
        raise InputError(f"Bad configuration: {text}{cause}") from None
    finally:
        _UserConfigs.folder = None


def require_launcher_plugin(name: str) -> None:
    """If ``hydra/launcher=name`` needs an extra that is not installed, say how to install it."""
    for extra in ("joblib", "submitit"):
        if name.startswith(extra):
            require_extra(f"hydra_plugins.hydra_{extra}_launcher", extra, f"hydra/launcher={name}")


def parse_override(key: str, value: str) -> Override:
    """``key=value`` in Hydra's grammar. This needs a :func:`hydra_session`."""
    parser = OverridesParser.create(config_loader=GlobalHydra.instance().config_loader())
    (override,) = parser.parse_overrides([f"{key}={value}"])
    return override


def group_options(group: str) -> list[str]:
    """The names of a config group's YAML files. This needs a :func:`hydra_session`."""
    # The loader's get_group_options would copy all of Hydra's sources at each call.
    sources = [] if "." in group else GlobalHydra.instance().config_loader().get_sources()
    found = (source for source in sources if source.available() and source.is_group(group))
    return [name for source in found for name in source.list(group, ObjectType.CONFIG)]


def to_plain(config: DictConfig) -> dict[str, Any]:
    """Plain dictionaries and lists, with every ``${…}`` resolved."""
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return values


def escaped(value: Any) -> Any:
    """A text or a plain configuration, escaped so that OmegaConf interpolates no ``${…}`` in it."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def quote(text: str) -> str:
    """The override value that Hydra reads as exactly ``text``.

    ``null`` stays null, and a text that the user has put in quotes keeps those.
    """
    if text == "null":
        return text
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return escaped(text)
    return QuotedString(escaped(text), Quote.single).with_quotes()
