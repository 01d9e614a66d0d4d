"""From the words of a command line to the ``Invocation`` that a command is handed.

A word is an option such as ``-m``, a folder, or an override ``key=value``. Overrides are in Hydra's
grammar, in which ``a=b,c[1].csv`` is not a valid path. So the values of the keys that are declared
literal, which are paths and column names, are quoted here, and a user can type them as they are.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from riskrun.commands import Command, Invocation, load_command
from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.jobs.compose import CommandLine, compose_keys, quote
from riskrun.options import Key, check_keys

_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[A-Za-z_][\w./@-]*)(?:=(?P<value>.*))?", re.S)
#: The options that take a value, by each of their spellings.
_OPTIONS = {
    "--config-dir": "--config-dir",
    "-cd": "--config-dir",
    "--config-name": "--config-name",
    "-cn": "--config-name",
    "--cfg": "--cfg",
    "-c": "--cfg",
}
#: Hydra's names for ``output_dir``. In these, ``${…}`` is interpolated, as Hydra's users expect.
_HYDRA_OUTPUT_DIRS = ("hydra.run.dir", "hydra.sweep.dir")
#: The keys that are literal for a custom dataset too. Its other keys may mean anything.
_LITERAL_FOR_OWN_DATASET = {
    f"dataset.{name}" for name in ("root", "path", "test_path", "url", "target", "weight", "group")
} | {"dataset.columns", "dataset.drop", "dataset.categorical"}


def read_invocation(name: str, command: Command, words: list[str]) -> Invocation:
    """What ``riskrun NAME WORDS`` asks for."""
    line = _parse(name, command, words)
    if command.composes_runs:
        return Invocation(name, {}, line)
    if line.multirun or line.prints_config:
        raise InputError("-m and --cfg are for riskrun train and calibrate only.")
    keys = compose_keys(line)
    declared = list(dict.fromkeys(key.partition(".")[0] for key in command.keys))
    check_keys(keys, declared, owner="" if declared else f"riskrun {name}")
    return Invocation(name, _with_parts_made(keys, line) if declared else {}, line)


def _with_parts_made(keys: Mapping[str, Any], line: CommandLine) -> dict[str, Any]:
    """``keys`` with each risk and the loss converted to the name or object that the API takes."""
    from riskrun.runs.parts import KINDS, as_spec, make_loss, make_risk, with_own_risks
    from riskrun.runs.targets import add_import_paths

    add_import_paths(line.import_paths())
    keys = dict(keys)
    if (listed := keys.get("risks")) is not None:
        specs = with_own_risks(
            listed if isinstance(listed, list) else [listed], line.own_objectives()
        )
        keys["risks"] = [make_risk(s, "risks") if isinstance(s, dict) else str(s) for s in specs]
    if "risk" in keys:
        (spec,) = with_own_risks([keys["risk"]], line.own_objectives())
        keys["risk"] = make_risk(spec, "risk")
    if "loss" in keys:
        spec = as_spec(keys["loss"])
        # A command may know more losses by name than training does, as control knows `miss`.
        is_other_name = list(spec) == ["kind"] and str(spec["kind"]) not in KINDS["loss"]
        keys["loss"] = str(spec["kind"]) if is_other_name else make_loss(spec)
    if "dataset" in keys:
        keys["dataset"] = as_spec(keys["dataset"])
    return keys


def _parse(name: str, command: Command, words: list[str]) -> CommandLine:
    line = CommandLine(multirun="-m" in words or "--multirun" in words)
    options, interpolated = {}, set()
    # Hydra's --resolve is accepted, and --cfg always resolves.
    rest = iter(word for word in words if word not in ("-m", "--multirun", "--resolve"))
    for word in rest:
        option, has_value, value = word.partition("=")
        override = _as_override(word)
        if option in _OPTIONS:
            if not (value := value if has_value else next(rest, "")):
                raise InputError(f"{option} needs a value. See riskrun {name} --help.")
            options[_OPTIONS[option]] = value
        elif command.takes_folders and _is_folder(word):
            line.folders.append(full_path(word))
        elif override is None:
            raise InputError(
                f"Cannot read {word!r}. Settings are written key=value, with no dashes and no "
                f"spaces around the =. See riskrun {name} --help."
            )
        elif override[0] in _HYDRA_OUTPUT_DIRS and "${" in value:
            line.overrides["output_dir"] = QuotedString(
                value.strip("'\""), Quote.single
            ).with_quotes()
            interpolated.add("output_dir")
        else:
            key = "output_dir" if override[0] in _HYDRA_OUTPUT_DIRS else override[0]
            line.overrides[key] = override[1]

    line.config_name, line.prints_config = options.get("--config-name"), "--cfg" in options
    if "--config-dir" in options:
        line.config_dir = full_path(options["--config-dir"])
        if not line.config_dir.is_dir():
            raise InputError(f"--config-dir {line.config_dir} is not a folder.")
    for declared in _literal_keys(command, line):
        given = line.overrides.get(declared.name)
        if given is not None and declared.name not in interpolated:
            line.overrides[declared.name] = _quote_literal(declared, given, line.multirun)
    return line


def _as_override(word: str) -> tuple[str, str | None] | None:
    """The key and value of ``key=value``, which may have Hydra's ``+``. ``~key`` has no value."""
    if (match := _OVERRIDE.fullmatch(word)) is None:
        return None
    if match["prefix"] == "~":
        return match["key"], None
    return None if match["value"] is None else (match["key"], match["value"])


def _is_folder(word: str) -> bool:
    """Whether ``word`` is a folder. Its name may look like an override: ``sweep/mean,lr=0.1``."""
    if (override := _as_override(word)) is None:
        return not word.startswith("-") or _exists(word)
    is_path = "/" in override[0] and not override[0].startswith("hydra/")
    return is_path or (_exists(word) and Path(word).is_dir())


def _exists(text: str) -> bool:
    try:
        return full_path(text).exists()
    except OSError:  # too long to be a path
        return False


def _literal_keys(command: Command, line: CommandLine) -> list[Key]:
    keys = (load_command("train") if command.composes_runs else command).keys.values()
    literal = [key for key in keys if key.literal]
    may_be_own_dataset = "dataset._target_" in line.overrides or (
        line.config_dir is not None and line.overrides.get("dataset") != "table"
    )
    if not may_be_own_dataset:
        return literal
    return [
        key
        for key in literal
        if not key.name.startswith("dataset.") or key.name in _LITERAL_FOR_OWN_DATASET
    ]


def _quote_literal(key: Key, value: str, multirun: bool) -> str:
    """Quote each path or name in ``value``, and keep the commas and brackets between them.

    A value that is an existing path is never split.
    """
    is_list = value.startswith("[") and value.endswith("]")
    if key.takes_list and is_list and len(lists := re.split(r"(?<=\])\s*,\s*(?=\[)", value)) > 1:
        return ",".join(_quote_literal(key, one, multirun) for one in lists)  # a sweep over lists
    if key.takes_one and not (key.takes_list and is_list):
        is_sweep = multirun and key.name != "output_dir" and "," in value and not _exists(value)
        return _quote_items(value) if is_sweep else quote(value)
    if value == "null" or (key.name == "risks" and "{" in value):  # a risk may be a mapping
        return value
    if value and _exists(value):
        return f"[{quote(value)}]"
    return f"[{_quote_items(value[1:-1] if is_list else value)}]"


def _quote_items(text: str) -> str:
    """Quote the items between those commas that are outside quotes."""
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", text)
    return ",".join(quote(item.strip()) for item in items)
