"""Each key is declared once. The help, the YAML files, the docs and the signatures follow it."""

import inspect
import re

import pytest
import yaml
from support import ROOT

import riskrun
from riskrun.cli.usage import COMMANDS
from riskrun.keys.assessment import AssessSettings
from riskrun.options import as_typed as typed
from riskrun.runs.configuration import TOP_LEVEL
from riskrun.runs.parts import KINDS, PARTS
from riskrun.training.settings import Settings

DECLARED = [
    key
    for name, command in COMMANDS.items()
    for keys in command.keys_by_heading().values()
    for key in keys
    if name != "calibrate"  # it has some of train's keys, and a run's values as their defaults
]


def tables(*header):
    """The rows of the docs' tables that start with this header."""
    for page in ROOT.glob("docs/*.md"):
        for block in re.findall(r"(?:^\|.*\n)+", page.read_text("utf-8"), re.M):
            top, _, *rows = [[c.strip() for c in x[1:-1].split("|")] for x in block.splitlines()]
            if tuple(top[: len(header)]) == header:
                yield from (dict(zip(top, row, strict=False)) for row in rows)


def code(cell):
    return re.findall(r"`([^`]+)`", cell)


def documented():
    """(key, default) from the Key tables. A default that is not in backticks stands for null."""
    for row in tables("Key", "Default"):
        names, defaults = code(row["Key"]), code(row["Default"])
        assert len(defaults) in (0, len(names)), row
        yield from zip(names, defaults or [None] * len(names), strict=True)


def test_the_docs_have_every_key_with_its_default_and_no_other():
    declared = {(k.name, None if k.default is None else typed(k.default)) for k in DECLARED}
    assert set(documented()) == declared


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_every_key(cli, command):
    shown = " ".join(cli(f"{command} --help").out.split())
    for key in COMMANDS[command].keys.values():
        assert f"{key.name} {key.meaning}" in shown


def test_the_help_of_train_has_the_keys_that_it_accepts():
    inner = {f"{p}.{k}" for p, kinds in KINDS.items() for o in kinds.values() for k in o.keys()}
    assert set(COMMANDS["train"].keys) == inner | set(TOP_LEVEL) - {"import_paths"}


def test_the_yaml_files_state_only_declared_keys_and_no_shared_default():
    assert list(yaml.safe_load((ROOT / "configs/config.yaml").read_text())) == ["defaults"]
    for path in ROOT.glob("configs/[de]*/*.yaml"):
        stated = set(yaml.safe_load(path.read_text()))
        assert stated <= {*TOP_LEVEL, "defaults", "hydra", "kind"}, path


def test_the_docs_have_each_datasets_defaults(cli):
    rows = [row for row in tables("`dataset`", "`model`") if code(row["`dataset`"])]
    assert {code(row["`dataset`"])[0] for row in rows} == set(KINDS["dataset"])
    for row in rows:
        stated = dict(word.split("=") for text in code(row.pop("Other")) for word in text.split())
        stated |= {code(name)[0]: cell.strip("`") for name, cell in row.items()}
        config = yaml.safe_load(cli(f"train dataset={stated['dataset']} --cfg job").out)
        found = {k: typed(v["kind"] if k in PARTS else v) for k, v in config.items()}
        shared = {key.name: typed(key.default) for key in Settings.declared()}
        assert {name: found[name] for name in shared | stated} == shared | stated


def test_the_python_keywords_follow_the_declarations():
    for function, options in ((riskrun.train, Settings), (riskrun.assess, AssessSettings)):
        parameters = inspect.signature(function).parameters
        assert all(parameters[key.name].default == key.default for key in options.declared())


def test_a_users_file_can_refer_to_any_key(cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("defaults: [config, _self_]\ntail: ${delta}\ndelta: 0.2\n")
    assert "tail: 0.2" in cli("train --config-dir . --config-name mine --cfg job").out
