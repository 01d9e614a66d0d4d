"""Runs and sweeps never mix data or settings."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import QUICK, ROOT, contents, houses

import riskrun

TABLE = f"train dataset=table dataset.path=t.csv dataset.target=price {QUICK} risks=[mean]"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def test_a_sweep_does_not_continue_on_other_data_and_a_refusal_changes_nothing(cli, refused):
    houses().to_csv("t.csv", index=False)
    cli(f"{TABLE} -m dataset.seed=0,1 schedule=constant output_dir=s")
    shutil.rmtree("s/mean,dataset.seed=1")
    before = contents("s")
    assert "not found" in refused("resume s dataset.path=typo.csv")
    assert "reached epoch 3" in refused("resume s epochs=2")
    houses(seed=1).to_csv("t.csv", index=False)
    assert "not what the sweep began with" in refused("resume s")
    assert contents("s") == before
    houses().to_csv("moved.csv", index=False)
    cli("resume s dataset.path=moved.csv")
    cli(f"{TABLE} dataset.path=moved.csv seed=1 schedule=constant output_dir=r")
    runs = riskrun.report(["s/mean,dataset.seed=0", "r"], output_dir="both").runs
    assert len({run.settings["dataset.path"] for run in runs}) == 1


def test_a_format_1_sweep_does_not_either(refused):
    shutil.copytree(ROOT / "tests/released/format1", ".", dirs_exist_ok=True)
    table = pd.read_csv("inputs/table.csv", dtype=str, keep_default_na=False)
    table.assign(area=table["area"][::-1].to_numpy()).to_csv("inputs/table.csv", index=False)
    assert "not what the sweep began with" in refused("resume sweep")


def test_data_that_changes_while_a_sweep_runs_fails_the_later_jobs(cli):
    houses().to_csv("t.csv", index=False)
    houses(seed=1).to_csv("other.csv", index=False)
    Path("swap.py").write_text(
        "import shutil\n\ndef table(rows):\n    shutil.copy('other.csv', 't.csv')\n"
    )
    failed = cli(f"{TABLE} -m dataset.seed=0,1 callback=swap.table output_dir=s", code=1)
    assert "seed=1 failed. Cannot continue" in failed.err


@pytest.mark.parametrize("cut", [1, 30, 150])
def test_truncated_metrics_are_noticed_and_written_again(cli, refused, cut):
    cli(f"train {QUICK} risks=[mean] output_dir=r")
    whole = Path("r/metrics.csv").read_bytes()
    Path("r/metrics.csv").write_bytes(whole[:-cut])
    assert "riskrun resume" in refused("report r") and "damaged" in refused("assess r")
    cli("resume r")
    assert Path("r/metrics.csv").read_bytes() == whole


def test_resume_refuses_new_keys_and_changed_groups(cli, refused):
    own = "model._target_=torch.nn.Linear schedule=constant"
    cli(f"train {own} {QUICK} output_dir=own")
    assert "without model.bias" in refused("resume own epochs=5 model.bias=true")
    edit("own/config.yaml", "model:\n", "model:\n  bias: true\n")
    assert "without model.bias" in refused("resume own epochs=5")

    houses().to_csv("t.csv", index=False)
    cli(f"{TABLE} dataset.group=town dataset.drop=[town] schedule=constant output_dir=r")
    edit("t.csv", "Köln", "Évora")
    assert "not what the run began with" in refused("resume r epochs=5")
