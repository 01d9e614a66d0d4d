"""Sweeps, launchers and reports."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from matplotlib.text import Text
from support import QUICK, assert_same_run, last_epoch, wait_for

from riskrun.jobs.launch import Launcher
from riskrun.reports.tables import TextTable


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("riskrun.reports.sweep.plot_sweep", lambda *_: [])


def folders(sweep):
    return sorted(path.parent.name for path in Path(sweep).glob("*/run.json"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.on_cpu  # its figures follow the noise, and a GPU draws other noise
def test_the_papers_sweep_is_four_runs_and_its_report_averages_seeds(cli):
    cli(
        f"train objective=mean,cvar,hrm -m alpha=0.05,0.7 seed=0,1 {QUICK} risks=[max] output_dir=s"
    )
    names = ["cvar_0.05", "cvar_0.7", "hrm_0.3_0.4", "mean"]
    assert folders("s") == [f"{name},seed={seed}" for name in names for seed in (0, 1)]
    summary = pd.read_csv("s/summary.csv")
    assert len(summary) == 16 and summary[names].notna().all(axis=None)
    ends = pd.Series(
        [pd.read_csv(f"s/cvar_0.7,seed={k}/metrics.csv")["cvar_0.7"].iloc[-1] for k in (0, 1)]
    )
    cell, page = f"{ends.mean():.3f} ± {ends.std():.3f}", Page("s/report.html")
    assert cell in page.text and cell in Path("s/tables.md").read_text()
    assert cell.replace("±", r"$\pm$") in Path("s/tables.tex").read_text()
    assert Path("s/tables/risks_test.tex").read_text() in Path("s/tables.tex").read_text()
    for plot in ("tradeoff", "learning_curves", "loss_distributions"):
        assert Path(f"s/plots/{plot}.pdf").read_bytes().startswith(b"%PDF")
    assert list(pd.read_csv("s/tradeoff.csv")["value"][:3]) == [0.05, 0.7, 1]
    assert len(page.sources) == 3 and all(
        source.startswith("data:image/png") for source in page.sources
    )


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ("objective=mean,cvar objective.alpha=0.1,0.2", 3),
        ("model=logistic,mlp model.dropout=0,0.5", 3),
        ("objective=cvar,cvar_0.05,cvar_0.1 seed=range(3)", 6),
        ("experiment=figure2", 20),
        ("experiment=figure2_small seed=7", 4),
    ],
)
def test_no_job_is_a_duplicate(cli, keys, count):
    assert cli(f"train -m {keys} --cfg job").out.count("\nepochs:") == count


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("objective=cvar alpha=0.1,5", "alpha=5"),
        ("objective=mean,hrm alpha=0.1,0.2", "takes no alpha"),
        ("model=logistic,vgg16", "job mean,model=vgg16"),
        ("seed=range(100000)", "1 to 10,000 jobs"),
        ("seed=0,1 hydra/launcher=joblob", "Did you mean joblib"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(refused, keys, expected):
    assert expected in refused(f"train -m {keys} {QUICK} output_dir=s")
    assert not Path("s").exists()


def test_a_failed_job_does_not_stop_the_others(cli, no_figures):
    err = cli(f"train -m model=mlp select=null lr=1e30,0.1,1e31 {QUICK} output_dir=s", code=1).err
    assert "mean,lr=1e+30 failed" in err and "mean,lr=1e+31 failed" in err
    summary = pd.read_csv("s/summary.csv")
    assert list(summary["status"]) == ["failed", "done", "done", "failed"]
    assert list(summary["objective"].notna()) == [False, True, True, False]
    assert "in epoch 1" in "".join(Page("s/report.html").text)


def test_a_users_text_stays_text(cli, monkeypatch):
    drawn, draw = [], Text.draw
    monkeypatch.setattr(
        Text, "draw", lambda self, renderer: drawn.append(self) or draw(self, renderer)
    )
    names = ["<b>=x$", "=$a_$", "_c"]
    for name in names:
        cli(f"train {QUICK} risks=[mean]", f"output_dir=runs/{name}")
    cli("report runs")
    page = Page("runs/report.html")
    assert "b" not in page.tags and set(names) <= set(page.text)
    assert set(pd.read_csv("runs/summary.csv")["run"]) == {"<b>=x$", "'=$a_$", "_c"}
    cli("assess runs risks=[mean] output_dir=a")
    shown = dict(text._preprocess_math(text.get_text()) for text in drawn)
    assert [shown[name] for name in ("<b>=x$", "=$a_$", "\u200b_c")] == [False] * 3


def test_markdown_and_latex_escape_text():
    table = TextTable("t", ["a_b", "c"], [["<b>|$_%", "1 ± 2"]], {(0, 1)})
    assert r"| \<b\>\|\$\_% | **1 ± 2** |" in table.markdown() and "| a_b |" in table.markdown()
    assert r"\textless{}b\textgreater{}\textbar{}\$\_\% & \textbf{1 $\pm$ 2} \\" in table.latex()


def test_reports_refuse_what_is_not_a_run(cli, refused):
    Path("empty").mkdir()
    assert "not a run" in refused("report empty")
    cli(f"train {QUICK} risks=[mean] output_dir=r")
    Path("r/run.json").write_text(json.dumps({"format_version": 99}))
    assert "format_version 99" in refused("report r")


@pytest.mark.parametrize(
    ("name", "options", "jobs", "threads"),
    [
        ("joblib", {"n_jobs": -1}, 4, 4),
        ("joblib", {"n_jobs": 2}, 9, 8),
        ("submitit_local", {}, 40, 1),
        ("submitit_slurm", {}, 4, None),
    ],
)
def test_cores_are_shared_among_jobs(name, options, jobs, threads):
    assert Launcher(name, {"_target_": "", **options}).threads_per_process(jobs, 16) == threads


@pytest.mark.on_cpu
def test_joblib_survives_a_job_whose_process_dies(cli, no_figures):
    Path("fragile.py").write_text(
        "import os, torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, dies):\n"
        "        super().__init__(2, 2)\n"
        "        self.dies = dies\n"
        "    def forward(self, x):\n"
        "        return os._exit(9) if self.dies and self.training else super().forward(x)\n"
    )
    common = f"train model._target_=fragile.Net {QUICK}"
    keys = "-m model.dies=true,false hydra/launcher=joblib hydra.launcher.n_jobs=2 output_dir=s"
    try:
        assert "model.dies=True failed. Its process died" in cli(f"{common} {keys}", code=1).err
    finally:
        get_reusable_executor().shutdown(kill_workers=True)
    cli(f"{common} model.dies=false output_dir=alone")
    assert_same_run("alone", "s/mean,model.dies=False")


@pytest.mark.on_cpu
def test_a_job_that_submitit_requeues_resumes(cli, no_figures):
    def preempt():
        """As Slurm does."""
        wait_for(lambda: last_epoch("my sweep/mean") >= 100)
        pid = json.loads(Path("my sweep/mean/run.json").read_text())["pid"]
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGUSR2)

    common = "train epochs=400 seed=1 risks=[mean] plots=false"
    with ThreadPoolExecutor() as pool:
        preempted = pool.submit(preempt)
        cli(f"{common} -m hydra/launcher=submitit_local", "output_dir=my sweep")
        preempted.result()
    logs = "".join(path.read_text() for path in Path("my sweep/launcher").rglob("*log.out"))
    assert "[mean] Resuming after epoch" in logs
    cli(f"{common} output_dir=alone")
    assert_same_run("alone", "my sweep/mean")


def test_a_sweep_of_exact_solutions_is_finished_when_they_are(cli, no_figures):
    cli("train -m objective=mean,cvar_0.5 optimizer=exact risks=[mean] plots=false output_dir=s")
    assert "0 job(s) to run" in cli("resume s").out
