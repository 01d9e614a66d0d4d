"""Odd names, sweeps and consoles work, or get a message."""

import io
import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import QUICK, assert_same_run, houses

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
