"""A command line as flags, folders and overrides, with paths and names quoted for Hydra."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from riskrun.errors import InputError
from riskrun.files import full_path

#: Keys whose value is taken literally, whatever characters it has.
TEXT_KEYS = {"output_dir", "losses", "input", "weight", "group", "cifar10_root", "imagenet_root"}
TEXT_KEYS |= {
    f"dataset.{key}" for key in ("root", "path", "test_path", "target", "weight", "group", "url")
}
TEXT_KEYS |= {"model.weights"}
#: Keys whose value is a list of such text.
LIST_KEYS = {"risks", "models", "weights", "columns", "drop", "figure"}
LIST_KEYS |= {"dataset.columns", "dataset.drop", "dataset.categorical"}

_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[A-Za-z_][\w./@-]*)(?:=(?P<value>.*))?", re.S)
_OPTIONS = {"--config-dir": "config_dir", "-cd": "config_dir", "--cfg": "show", "-c": "show"}
_OPTIONS |= {"--config-name": "config_name", "-cn": "config_name"}
_TAKES_FOLDERS = ("resume", "assess", "predict", "report")


def quote(text: str) -> str:
    already = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text if already or text == "null" else QuotedString(text, Quote.single).with_quotes()


def _exists(text: str) -> bool:
    try:
        return full_path(text).exists()
    except OSError:
        return False


def _items(text: str) -> list[str]:
    """Split at the commas that are outside quotes."""
    found = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", text)
    return [quote(item.strip()) for item in found]


def _protect(key: str, value: str, multirun: bool) -> str:
    if key in TEXT_KEYS:
        sweeps = multirun and key != "output_dir" and "," in value and not _exists(value)
        return ",".join(_items(value)) if sweeps else quote(value)
    if key not in LIST_KEYS or value == "null" or "{" in value or re.search(r"\]\s*,\s*\[", value):
        return value
    if key == "weights" and _exists(value):
        return f"[{quote(value)}]"
    bracketed = value.startswith("[") and value.endswith("]")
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
            elif command in _TAKES_FOLDERS and _is_folder(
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
                parsed.overrides[key] = (
                    None if deletes else _protect(key, match["value"], parsed.multirun)
                )
            else:
                raise InputError(
                    f"Cannot read {word!r}. Settings are written key=value, with no dashes and no "
                    f"spaces around the =. See riskrun {command} --help."
                )
        if command != "train" and (parsed.multirun or parsed.show):
            raise InputError("-m and --cfg are for riskrun train only.")
        return parsed

    def one_folder(self, command: str) -> Path:
        if len(self.folders) != 1:
            raise InputError(f"riskrun {command} takes one folder. See riskrun {command} --help.")
        return self.folders[0]


def _is_folder(word: str, key: object) -> bool:
    """A folder's name may look like an override, as ``lr=0.1`` does."""
    if not isinstance(key, str):
        return not word.startswith("-") or _exists(word)
    return ("/" in key and not key.startswith("hydra/")) or (_exists(word) and Path(word).is_dir())
