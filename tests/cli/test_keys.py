"""Each key is declared once. The help, the YAML files, the docs and the signatures follow it."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import ROOT

import riskrun
from riskrun.commands import load_command, summaries
from riskrun.options import as_typed
from riskrun.runs.configuration import TOP_LEVEL
from riskrun.runs.parts import KINDS, PARTS
from riskrun.training.settings import Settings


@pytest.fixture(scope="module")
def key_tables():
    return runpy.run_path(ROOT / "scripts/key_tables.py")


def shown_config(cli, words):
    return yaml.safe_load(cli(f"train {words} --cfg job").out)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_the_docs_key_tables_are_current(key_tables):
    page = key_tables["PAGE"].read_text("utf-8")
    assert page == key_tables["regenerated"](page), "Run scripts/key_tables.py."


def test_the_docs_have_each_datasets_defaults(cli, key_tables):
    lines = key_tables["dataset_table"]().splitlines()
    header, _, *rows = [[cell.strip(" `") for cell in line[1:-1].split("|")] for line in lines]
    assert {row[0] for row in rows} == set(KINDS["dataset"])
    shared = {key.name: as_typed(key.default) for key in Settings.declared()}
    for *cells, other in rows:
        stated = dict(zip(header, cells, strict=False))
        stated |= dict(word.split("=") for word in other.split())
        # Pretrained weights would bring settings of their own.
        fresh = " model.pretrained=false" if stated["model"] == "zoo" else ""
        config = shown_config(cli, f"dataset={stated['dataset']}{fresh}")
        found = {k: as_typed(v["kind"] if k in PARTS else v) for k, v in config.items()}
        assert {name: found[name] for name in shared | stated} == shared | stated


@pytest.mark.parametrize("command", summaries())
def test_the_help_has_every_key(cli, command):
    shown = " ".join(cli(f"{command} --help").out.split())
    for key in load_command(command).keys.values():
        assert f"{key.name} {key.meaning}" in shown


def test_the_help_gives_examples_without_importing_torch_or_pandas():
    code = (
        "import sys; from riskrun.cli.main import main, summaries\n"
        "codes = [main([command, '--help']) for command in summaries()] + [main(['--help'])]\n"
        "sys.exit(any(codes) or 'torch' in sys.modules or 'pandas' in sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.count("examples:") == len(summaries()) + 1


def test_the_help_of_train_has_the_keys_that_it_accepts():
    inner = {f"{p}.{k}" for p, kinds in KINDS.items() for o in kinds.values() for k in o.keys()}
    assert set(load_command("train").keys) == inner | set(TOP_LEVEL) - {"import_paths"}


def test_the_python_keywords_follow_the_declarations():
    assess_keys = load_command("assess").keys_by_heading()["keys"]
    for function, keys in ((riskrun.train, Settings.declared()), (riskrun.assess, assess_keys)):
        parameters = inspect.signature(function).parameters
        assert all(parameters[key.name].default == key.default for key in keys)


def test_every_export_loads():
    assert all(getattr(riskrun, name).__name__ == name for name in riskrun.__all__)
    assert set(riskrun.__all__) <= set(dir(riskrun)) and not hasattr(riskrun, "nothing")


def test_the_yaml_files_state_only_declared_keys_and_no_shared_default():
    assert list(yaml.safe_load((ROOT / "configs/config.yaml").read_text())) == ["defaults"]
    for path in ROOT.glob("configs/[de]*/*.yaml"):
        stated = yaml.safe_load(path.read_text())
        assert set(stated.pop("unless_given", ())) <= set(Settings.keys()), path
        assert set(stated) <= {*TOP_LEVEL, "defaults", "hydra", "kind", "only_for"}, path


def test_a_users_file_can_refer_to_any_key(cli):
    write("mine.yaml", "defaults: [config, _self_]\ntail: ${delta}\ndelta: 0.2\n")
    assert shown_config(cli, "--config-dir . --config-name mine")["tail"] == 0.2


def test_a_users_file_wins_over_a_built_in_one_in_every_group(cli):
    write("conf/objective/cvar.yaml", "kind: cvar\nalpha: 0.3\n")
    write("conf/model/mlp.yaml", "kind: mlp\nhidden: [5]\n")
    write("conf/loss/auto.yaml", "kind: brier\n")
    write("conf/dataset/blobs.yaml", "kind: blobs\nseed: 7\n")
    write("conf/experiment/figure1.yaml", "# @package _global_\nlr: 0.7\n")
    config = shown_config(cli, "--config-dir conf objective=cvar model=mlp experiment=figure1")
    assert (config["objective"]["alpha"], config["model"]["hidden"]) == (0.3, [5])
    assert (config["loss"]["kind"], config["dataset"]["seed"], config["lr"]) == ("brier", 7, 0.7)


def test_a_users_file_is_not_used_unless_it_is_named(cli):
    write("conf/config.yaml", "something: else\n")
    write("conf/objective/custom.yaml", "_target_: riskrun.risks.Max\n")
    config = shown_config(cli, "--config-dir conf objective=cvar_0.1")
    assert config["objective"] == {"kind": "cvar", "alpha": 0.1}
