"""Two commands, two threads or a kill around one folder or one model."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import QUICK, assert_same_run, contents

import riskrun
from riskrun import files
from riskrun.errors import InputError

X, Y = torch.arange(40.0).reshape(20, 2), torch.arange(20) % 2


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_predicting_does_not_rewind_the_random_stream():
    predictor, drawn = riskrun.train(torch.nn.Linear(2, 2), (X, Y), epochs=0).predictor, []
    predictor.module.register_forward_hook(
        lambda *_: drawn.append(in_another_thread(lambda: torch.rand(()).item()))
    )
    for _ in range(5):
        predictor.predict(X)
    assert len(set(drawn)) == len(drawn) == 5


@pytest.fixture
def commands(cli):
    cli(f"train {QUICK} risks=[mean] output_dir=r")
    Path("losses.csv").write_text("a,b\n" + "0.1,0.2\n0.5,0.3\n" * 20)
    return {
        "predict": lambda: riskrun.predict("r", X, output_dir="out"),
        "assess": lambda: riskrun.assess("losses.csv", plots=False, output_dir="out"),
        "assess_runs": lambda: riskrun.assess_runs("r", plots=False, output_dir="out"),
        "complexity": lambda: riskrun.complexity("losses.csv", loss_bound=1, output_dir="out"),
        "report": lambda: riskrun.report("r", output_dir="out"),
        "the command": lambda: cli("assess losses=losses.csv plots=false output_dir=out"),
    }


@pytest.mark.parametrize(
    "name", ["predict", "assess", "assess_runs", "complexity", "report", "the command"]
)
def test_a_second_command_is_refused_a_folder_that_is_still_empty(commands, monkeypatch, name):
    refusals = []

    def just_before_the_first_file(descriptor):
        if not refusals and threading.current_thread() is threading.main_thread():
            with pytest.raises(InputError, match="Another process is writing") as refusal:
                in_another_thread(commands["predict"])
            refusals.append(refusal)

    monkeypatch.setattr(os, "fsync", just_before_the_first_file)
    commands[name]()
    assert refusals and contents("out") and not list(Path().rglob(".riskrun-draft*"))


def test_a_refused_command_leaves_no_folder(refused):
    refused("assess losses=missing.csv output_dir=a/b")
    assert not Path("a").exists()


def test_a_run_that_was_killed_before_its_configuration_starts_again(cli, refused, monkeypatch):
    def killed(path, text, write=files.write_text):
        if path.name == "config.yaml":
            raise KeyboardInterrupt
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_text", killed)
        cli(f"train {QUICK} output_dir=r", code=130)
    assert list(contents("r")) == [Path("r/run.json")]
    assert "Give the train command again" in refused("resume r")
    for folder in ("r", "whole"):
        cli(f"train {QUICK} output_dir={folder}")
    assert_same_run("r", "whole")


def test_someone_elses_run_json_is_not_overwritten(refused):
    files.write_json(Path("r/run.json"), {"status": "running"})
    assert "not empty" in refused(f"train {QUICK} output_dir=r")


@pytest.mark.parametrize("refusals", [3, 100])
def test_a_file_that_is_being_read_is_replaced_once_it_is_free(monkeypatch, refusals):
    path, tries, replace = Path("run.json"), [], Path.replace
    path.write_text("old")

    def as_on_windows(source, target):
        tries.append(source)
        if len(tries) <= refusals:
            raise PermissionError(13, "Access is denied", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_PAUSES", [0] * 9)
    if refusals == 3:
        files.write_text(path, "new")
    else:
        with pytest.raises(PermissionError, match=r"run\.json"):
            files.write_text(path, "new")
    assert path.read_text() == ("new" if refusals == 3 else "old") and not list(Path().glob(".*l"))
