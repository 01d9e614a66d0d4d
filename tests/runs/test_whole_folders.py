"""A command that is killed, or fills the disk, at any of its writes leaves no stuck folder."""

import errno
import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import contents, houses

import riskrun
from riskrun.cli.main import main
from riskrun.jobs.output import output_folder

pytestmark = pytest.mark.on_cpu

TABLE = "dataset=table dataset.path={0}/t.csv dataset.target=price dataset.val_fraction=0.2"
TRAIN = f"train {TABLE} model=linear epochs=1 risks=[mean] plots=false"
WHOLE_OR_ABSENT = {
    "assess": "assess {0}/run risks=[mean] resamples=100 plots=false",
    "complexity": "complexity losses={0}/losses.csv loss_bound=1 risks=[mean]",
    "control": "control {0}/run rule=interval limit=0.5 plots=false",
    "explain": "explain losses={0}/losses.csv value=a loss_bound=1 plots=false",
    "predict": "predict {0}/run input={0}/t.csv",
    "report": "report {0}/run",
}
#: Each with the number of moments to try.
RESUMABLE = {
    "train": (TRAIN, 10),
    "calibrate": ("calibrate {0}/run plots=false", 10),
    "sweep": (f"{TRAIN} -m seed=0,1", 5),
    "search": (f"{TRAIN} -m lr=interval(0.01,0.1) trials=2", 4),
}
#: The system calls by which a folder changes. A file's content is complete at its ``fsync``.
TAKE_SPACE, FREE_SPACE = ("fsync", "rename", "replace", "mkdir"), ("rmdir", "unlink")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    houses(200).to_csv(folder / "t.csv", index=False)
    (folder / "losses.csv").write_text("a,b\n" + "".join(f"0.{k},0.{k % 7}\n" for k in range(40)))
    assert main([*TRAIN.format(folder).split(), f"output_dir={folder}/run"]) == 0
    return folder


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])


def watched(words, calls, before_call):
    def watch(name, call):
        def watching(*args, **keys):
            if not (name == "mkdir" and Path(args[0]).exists()):
                before_call()
            return call(*args, **keys)

        return watching

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, watch(name, getattr(os, name)))
        return main(words)


def on_disk():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


def restore(state):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, content in sorted(state.items()):
        path.mkdir() if content is None else path.write_bytes(content)


def spread(items, count):
    return [items[k] for k in np.unique(np.linspace(0, len(items) - 1, count, dtype=int))]


def killed(words, count):
    """What kills at ``count`` moments leave: the disk as it stood, and no lock that is held."""
    states = []
    assert watched(words, TAKE_SPACE + FREE_SPACE, lambda: states.append(on_disk())) == 0
    return spread(states, count)


def on_a_full_disk(words, count):
    """What the command leaves if the disk is full from one of ``count`` moments on."""
    start, calls, states = on_disk(), [], []
    assert watched(words, TAKE_SPACE, lambda: calls.append(len(calls))) == 0
    end = on_disk()
    for moment in spread(calls, count):

        def fail(left=iter(range(moment))):  # noqa: B008
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        restore(start)
        assert watched(words, TAKE_SPACE, fail) == 1
        assert not leftovers()
        states.append(on_disk())
    restore(end)
    return states


def listed(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def leftovers():
    return [*Path().rglob("*.partial"), *filter(Path.is_dir, Path().rglob(".riskrun-draft*"))]


@pytest.mark.parametrize("fault", [killed, on_a_full_disk])
@pytest.mark.parametrize("name", WHOLE_OR_ABSENT)
def test_a_folder_that_cannot_be_resumed_is_whole_or_absent(project, name, fault):
    words = [*WHOLE_OR_ABSENT[name].format(project).split(), "output_dir=out"]
    states, whole = fault(words, 10), contents("out")
    for state in states:
        restore(state)
        if Path("out").exists():
            assert contents("out") == whole
        else:
            with output_folder("out", name, make=False):  # as the next command does first
                pass
            assert not listed()
    restore(states[len(states) // 2])
    assert main(words) == 0
    assert contents("out").keys() == whole.keys() and listed() == ["out"]


@pytest.mark.parametrize("fault", [killed, on_a_full_disk])
def test_an_existing_folder_is_never_stuck(project, fault):
    words = [*WHOLE_OR_ABSENT["predict"].format(project).split(), "output_dir=out"]
    Path("out").mkdir()
    states, whole = fault(words, 100), contents("out")
    for state in states:
        restore(state)
        if not {".predicted.json", "predictions.csv"} <= {*listed("out")}:
            assert main(words) == 0
            assert listed("out") == [".predicted.json", "predictions.csv"]
        assert contents("out") == whole


def test_files_that_were_moved_in_before_a_kill_are_taken_back(project):
    words = [*WHOLE_OR_ABSENT["control"].format(project).split(), "output_dir=out"]
    Path("out").mkdir()
    states, whole = killed(words, 1000), listed("out")
    restore([state for state in states if Path("out/run.json") not in state][-1])
    assert Path("out/model.pt").exists() and main(words) == 0 and listed("out") == whole


@pytest.mark.parametrize("fault", [killed, on_a_full_disk])
@pytest.mark.parametrize("name", RESUMABLE)
def test_a_run_or_sweep_is_resumed_or_started_again(project, name, fault):
    command, count = RESUMABLE[name]
    words = [*command.format(project).split(), "output_dir=out"]
    states, whole = fault(words, count), contents("out")
    for state in states:
        restore(state)
        has_begun = Path("out/config.yaml").exists() or Path("out/sweep.json").exists()
        assert main(["resume", "out"] if has_begun else words) == 0
        assert contents("out").keys() == whole.keys() and not leftovers()
        for path in whole:
            assert path.name not in ("model.pt", "metrics.csv") or path.read_bytes() == whole[path]


@pytest.mark.parametrize("fault", [killed, on_a_full_disk])
def test_a_report_in_place_is_written_again(project, fault):
    shutil.copytree(project / "run", "run")
    states, whole = fault(["report", "run"], 4), contents("run")
    for state in states:
        restore(state)
        assert main(["report", "run"]) == 0
        assert contents("run") == whole and not leftovers()


def test_a_limit_on_the_size_of_files_names_the_real_folder(project, cli):
    command = WHOLE_OR_ABSENT["control"].format(project) + " output_dir=out"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = cli(command, code=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"No space to write {Path('out').absolute()}/" in message and not listed()


def test_a_draft_under_outputs_is_removed_by_the_next_command(project, cli):
    restore(killed(WHOLE_OR_ABSENT["predict"].format(project).split(), 3)[1])
    assert leftovers() and not list(Path("outputs").glob("[!.]*"))
    cli(WHOLE_OR_ABSENT["complexity"].format(project))
    assert len(listed("outputs")) == 1


@pytest.mark.parametrize("given", [".", "../link", "../dangling"])
def test_the_working_folder_and_links_stay_what_they_are(project, monkeypatch, given):
    Path("here").mkdir()
    Path("link").symlink_to("here")
    Path("dangling").symlink_to("far/away")
    monkeypatch.chdir("here")
    keys = {"rule": "interval", "limit": 0.5, "plots": False}
    result = riskrun.control(project / "run", output_dir=given, **keys)
    assert result.path == Path(given).absolute() and Path(given, "run.json").exists()
    assert Path("../link").is_symlink() and Path("../dangling").is_symlink()
    assert not any(b"riskrun-draft" in content for content in contents(given).values())
    assert not list(Path("..").rglob(".riskrun-draft*"))


def test_training_is_refused_a_reserved_folder_that_is_still_absent():
    def reserve():
        with output_folder("out", "run"):
            pass

    with output_folder("out", "assess", make=False), ThreadPoolExecutor(1) as pool:
        assert "Another process" in str(pool.submit(reserve).exception())
        assert not Path("out").exists()
