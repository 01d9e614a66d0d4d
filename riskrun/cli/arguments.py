"""A command line as flags, folders and overrides, with paths and names quoted for Hydra."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from riskrun.commands import load_command
from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.options import Key

#: The ``dataset.`` keys that reach a user's own target as text. Its others are Hydra's to parse.
_OWN_TEXT = {"root", "path", "test_path", "target", "weight", "group", "url"}
_OWN_TEXT |= {"columns", "drop", "categorical"}

_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[A-Za-z_][\w./@-]*)(?:=(?P<value>.*))?", re.S)
_OPTIONS = {"--config-dir": "config_dir", "-cd": "config_dir", "--cfg": "show", "-c": "show"}
_OPTIONS |= {"--config-name": "config_name", "-cn": "config_name"}


def escaped(text: str) -> str:
    """``text`` as OmegaConf must get it, so that ``${…}`` in it is not interpolated."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def as_text(value: Any) -> Any:
    """A configuration with all its text :func:`escaped`."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return escaped(value) if isinstance(value, str) else value


def quote(text: str) -> str:
    """A value in Hydra's syntax that stands for this text. The user may have quoted it already."""
    if text == "null":
        return text
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return escaped(text)
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _exists(text: str) -> bool:
    try:
        return full_path(text).exists()
    except OSError:
        return False


def _items(text: str) -> list[str]:
    """Split at the commas that are outside quotes."""
    found = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", text)
    return [quote(item.strip()) for item in found]


def _protect(key: Key, value: str, multirun: bool) -> str:
    bracketed = value.startswith("[") and value.endswith("]")
    if key.takes_list and bracketed and len(lists := re.split(r"(?<=\])\s*,\s*(?=\[)", value)) > 1:
        return ",".join(_protect(key, one, multirun) for one in lists)
    if key.takes_one and not (key.takes_list and bracketed):
        sweeps = multirun and key.name != "output_dir" and "," in value and not _exists(value)
        return ",".join(_items(value)) if sweeps else quote(value)
    if value == "null" or (key.name == "risks" and "{" in value):  # a risk may be a mapping
        return value
    if value and _exists(value):
        return f"[{quote(value)}]"
    return f"[{','.join(_items(value[1:-1] if bracketed else value))}]"


@dataclass
class Arguments:
    """``overrides`` maps each key to its value in Hydra's syntax, or to None to delete it."""

    overrides: dict[str, str | None] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    multirun: bool = False
    config_dir: str | None = None
    config_name: str | None = None
    show: str | None = None
    #: The overrides that name a file or a column, and so are no part of a run.
    literals: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, command: str, words: list[str]) -> "Arguments":
        parsed = cls(multirun="-m" in words or "--multirun" in words)
        rest = iter(word for word in words if word not in ("-m", "--multirun", "--resolve"))
        for word in rest:
            option, joined, value = word.partition("=")
            match = _OVERRIDE.fullmatch(word)
            is_override = match and (match["value"] is not None or match["prefix"] == "~")
            if option in _OPTIONS:
                if not (value := value if joined else next(rest, "")):
                    raise InputError(f"{option} needs a value. See riskrun {command} --help.")
                setattr(parsed, _OPTIONS[option], value)
            elif load_command(command).takes_folders and _is_folder(
                word, match and is_override and match["key"]
            ):
                parsed.folders.append(full_path(word))
            elif match and is_override:
                key = (
                    match["key"]
                    .replace("hydra.run.dir", "output_dir")
                    .replace("hydra.sweep.dir", "output_dir")
                )
                deletes = match["prefix"] == "~"
                parsed.overrides[key] = None if deletes else match["value"]
                if key != match["key"] and "${" in (match["value"] or ""):  # Hydra's own habit
                    parsed.overrides[key] = QuotedString(
                        match["value"].strip("'\""), Quote.single
                    ).with_quotes()
                    parsed.literals.add(key)
            else:
                raise InputError(
                    f"Cannot read {word!r}. Settings are written key=value, with no dashes and no "
                    f"spaces around the =. See riskrun {command} --help."
                )
        if command not in ("train", "calibrate") and (parsed.multirun or parsed.show):
            raise InputError("-m and --cfg are for riskrun train and calibrate only.")
        parsed._protect_literals(
            load_command("train" if command in ("resume", "calibrate") else command).keys
        )
        return parsed

    def _protect_literals(self, keys: dict[str, Key]) -> None:
        own_data = "dataset._target_" in self.overrides or (
            self.config_dir is not None and self.overrides.get("dataset") != "table"
        )
        for name, value in self.overrides.items():
            part, _, inner = name.partition(".")
            theirs = own_data and part == "dataset" and inner not in _OWN_TEXT
            is_literal = name in keys and keys[name].literal and not theirs
            if is_literal and value is not None and name not in self.literals:
                self.overrides[name] = _protect(keys[name], value, self.multirun)
                self.literals.add(name)

    def one_folder(self, command: str) -> Path:
        if len(self.folders) != 1:
            raise InputError(f"riskrun {command} takes one folder. See riskrun {command} --help.")
        return self.folders[0]


def _is_folder(word: str, key: object) -> bool:
    """A folder's name may look like an override, as ``lr=0.1`` does."""
    if not isinstance(key, str):
        return not word.startswith("-") or _exists(word)
    return ("/" in key and not key.startswith("hydra/")) or (_exists(word) and Path(word).is_dir())
