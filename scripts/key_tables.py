"""Rewrite the tables of keys in docs/configuration.md from the keys' declarations.

Run this after adding a command or changing a key or a dataset's YAML file. A test fails until then.
"""

import re
from pathlib import Path

import yaml

from riskrun.commands import load_command, summaries
from riskrun.options import Key, as_typed
from riskrun.training.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "configuration.md"
#: The settings that have a column in the table of the datasets' defaults.
DATASET_COLUMNS = ("epochs", "batch_size", "chunk_size", "lr")


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def key_row(key: Key) -> list[str]:
    default = "" if key.default is None else f"`{as_typed(key.default)}`"
    # Quoted examples and key=value become code. Markdown's own characters elsewhere are escaped.
    meaning = re.sub(r"'(\S+=\S+)'", r"`\1`", key.meaning)
    pieces = re.split(r"(`[^`]*`|[\w./]+=[\w./]*\w)", meaning)
    prose = [re.sub(r"([*<|]|(?<![a-z])_|_(?![a-z]))", r"\\\1", piece) for piece in pieces[::2]]
    pieces[::2], pieces[1::2] = prose, [f"`{piece.strip('`')}`" for piece in pieces[1::2]]
    return [f"`{key.name}`", default, "".join(pieces)]


def command_tables() -> str:
    """A section for each command. A row that an earlier command has is only referred to."""
    blocks = []
    listed_under: dict[tuple[str, ...], str] = {}
    for name in sorted(summaries(), key=lambda name: name != "train"):
        blocks += [f"### {name}", summaries()[name]]
        for heading, keys in load_command(name).keys_by_heading().items():
            rows, repeated = [], {}
            for row in map(key_row, keys):
                if (first := listed_under.setdefault(tuple(row), name)) == name:
                    rows.append(row)
                else:
                    repeated.setdefault(first, []).append(row[0])
            if heading != "keys":
                title = re.sub(r"\w+=\w+", r"`\g<0>`", heading[0].upper() + heading[1:])
                blocks.append(f"#### {title}")
            if rows:
                blocks.append(table(["Key", "Default", "Meaning"], rows))
            for first, names in repeated.items():
                blocks.append(f"As for [{first}](#{first}): {', '.join(names)}.")
    return "\n\n".join(blocks)


def dataset_table() -> str:
    """What each file in configs/dataset/ sets."""
    rows = []
    for path in sorted(ROOT.glob("configs/dataset/*.yaml")):
        stated = yaml.safe_load(path.read_bytes())
        if "dataset" not in stated:
            continue
        (model,) = stated["defaults"][0].values()
        settings = stated["unless_given"]
        columns = [settings.pop(key, getattr(Settings(), key)) for key in DATASET_COLUMNS]
        other = " ".join(f"{key}={as_typed(value)}" for key, value in settings.items())
        cells = [path.stem, model, *map(as_typed, columns), other]
        rows.append([cell and f"`{cell}`" for cell in cells])
    return table([*(f"`{name}`" for name in ("dataset", "model", *DATASET_COLUMNS)), "Other"], rows)


def regenerated(page: str) -> str:
    """``page`` with new text between each ``<!-- begin NAME`` comment and its ``<!-- end``."""
    for name, text in {"keys": command_tables(), "dataset defaults": dataset_table()}.items():
        begin = f"<!-- begin {name}: written by scripts/key_tables.py -->"
        end = f"<!-- end {name} -->"
        page = f"{page[: page.index(begin)]}{begin}\n\n{text}\n\n{page[page.index(end) :]}"
    return page


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text("utf-8")), "utf-8")
