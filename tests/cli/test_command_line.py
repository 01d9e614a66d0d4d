"""Odd names, sweeps and consoles work, or get a message."""

import io
import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import QUICK, assert_same_run, houses, start

from riskrun.cli.main import main
from riskrun.jobs import plan

TABLE = f"train dataset=table dataset.path=t.csv dataset.target=price {QUICK} risks=[mean]"


def test_a_huge_loss_and_an_infinite_prediction_get_warnings(cli):
    houses().to_csv("t.csv", index=False)
    keys = "max_step=null lr=300 dataset.test_fraction=0"
    assert "has diverged" in cli(f"{TABLE} {keys} output_dir=r").err
    pd.DataFrame({"town": "Köln", "area": [5, 1e36], "rooms": 1}).to_csv("new.csv", index=False)
    assert "infinite or NaN, for input 2." in cli("predict r input=new.csv").err


@pytest.mark.parametrize("name", ["${oc.env:HOME}", "a\\${seed}"])
def test_names_and_paths_are_never_interpolated(cli, name):
    houses().rename(columns={"price": name, "rooms": f"{name}2"}).to_csv(f"{name}.csv", index=False)
    keys = [f"dataset.path={name}.csv", f"dataset.target={name}", f"dataset.drop=[{name}2]"]
    cli(f"train dataset=table {QUICK}", *keys, f"output_dir={name}")
    cli("train --config-name config output_dir=again --config-dir", name)
    cli(f"train {QUICK} output_dir=tuned", f"init={name}")
    cli(f"train -m dataset=table {QUICK} output_dir=s", *keys, f"dataset.drop=[{name}2],[town]")
    for run in (name, "again", "tuned", *Path("s").glob("mean*")):
        assert yaml.safe_load(Path(run, "config.yaml").read_text())["dataset"]["target"] == name
    assert_same_run(name, "again")


def test_a_runs_own_configuration_takes_overrides(cli):
    cli(f"train {QUICK} output_dir=r")
    Path("r/plots").mkdir()
    Path("r/plots/objective.png").touch()
    cli("train --config-dir r --config-name config plots=false objective=cvar output_dir=again")
    assert json.loads(Path("again/run.json").read_text())["objective"] == "cvar_0.05"


def test_a_bad_sweep_is_refused_without_composing_every_job(refused, monkeypatch):
    calls, original = [], plan.compose
    monkeypatch.setattr(plan, "compose", lambda *a, **k: calls.append(a) or original(*a, **k))
    assert "lr must be" in refused("train -m seed=range(100) lr=0.1,-1") and not calls
    assert "alpha=5" in refused("train -m seed=range(20) objective=cvar alpha=0.1,5")
    assert len(calls) == 2
    assert "10,000 jobs" in refused("train -m seed=shuffle(range(1000000000))")
    assert "too many" in refused("train model=mlp model.hidden=[1000000,1000000]")


def test_a_console_that_lacks_a_letter(monkeypatch):
    houses().replace("Köln", "Łódź").to_csv("t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main([*TABLE.split(), "dataset.target=town"]) == 0
    console.flush()
    assert b"\\u0141" in console.buffer.getvalue()


@pytest.mark.parametrize(("words", "code"), [("--help", 0), ("risks", 0), ("trian", 2)])
def test_a_reader_that_has_gone_leaves_the_exit_code_alone(monkeypatch, words, code):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert start(words, stdout=pipe, stderr=pipe).wait() == code


def test_a_run_that_a_broken_pipe_stops_has_failed(cli, monkeypatch):
    def lose_connection(*_):
        raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr("riskrun.jobs.run.conclude", lose_connection)
    assert "Broken pipe" in cli(f"train {QUICK}", code=1).err


def planned(cli, command):
    return list(yaml.safe_load_all(cli(f"{command} --cfg job").out))


def test_null_chooses_no_file(cli, refused):
    plain, tuned = planned(cli, "train -m experiment=null,finetune loss=null objective=null")
    assert [plain] == planned(cli, "train") and tuned["model"]["kind"] == "zoo"
    assert "has no dataset" in refused("train dataset=null")


def test_an_objectives_full_key_overrules_the_short_one_in_a_file(cli, refused):
    Path("experiment").mkdir()
    text = "# @package _global_\ndefaults:\n  - override /objective: cvar\nalpha: 0.1\n"
    Path("experiment/ours.yaml").write_text(text)
    jobs = planned(cli, "train -m --config-dir . experiment=ours objective.alpha=0.2,0.3")
    assert [job["objective"]["alpha"] for job in jobs] == [0.2, 0.3]
    assert "one key" in refused("train objective=cvar alpha=0.1 objective.alpha=0.3")


def test_a_file_of_weights_is_never_ignored(refused, photos):
    images = f"train dataset=image_folder dataset.root={photos}"
    assert "random weights" in refused(f"{images} model.pretrained=false model.weights=a.pth")
