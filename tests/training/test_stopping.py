"""``patience``, ``callback``, and what TensorBoard is given."""

import json
import math
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same_run, houses

import riskrun
from riskrun.errors import InputError
from riskrun.runs.lineage import candidates_on
from riskrun.runs.run import Run

HOOKS = """
seen, closed = [], []

def until(rows, epoch=2, output_dir=None):
    seen.append(output_dir)
    return rows["epoch"].max() >= epoch

class Logger:
    def __init__(self, config, fail_at=None):
        self.seed, self.fail_at = config["seed"], fail_at
    def __call__(self, rows):
        assert rows["epoch"][0] != self.fail_at, "the tracker is down"
        seen.append((self.seed, rows["epoch"][0]))
        return 1
    def close(self):
        closed.append(self.seed)
"""


@pytest.fixture
def hooks(monkeypatch):
    Path("hooks.py").write_text(HOOKS)
    monkeypatch.syspath_prepend(Path.cwd())
    yield __import__("hooks")
    del sys.modules["hooks"]


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def noisy(**keys):
    x = torch.randn(90, 2, generator=torch.Generator().manual_seed(0))
    train, val, test = ((part, (part[:, 0] + part[:, 1] ** 2 > 1).long()) for part in x.split(30))
    keys = {"lr": 0.5, "noise": 2, "epochs": 25, "schedule": "constant", "plots": False} | keys
    return riskrun.train("linear", train, test, val=val, risks=["mean", "max"], **keys)


@pytest.mark.parametrize("select", [None, "max", "accuracy"])
def test_patience_stops_where_the_whole_runs_curve_says(select):
    whole, stopped = noisy().metrics, noisy(patience=3, select=select)
    curve = whole.query("split == 'val'")[select or "objective"].to_numpy()
    curve = -curve if select == "accuracy" else curve
    end = next(epoch for epoch in range(25) if epoch - curve[: epoch + 1].argmin() >= 3)
    assert stopped.metrics.equals(whole[whole["epoch"] <= end])
    assert f"stopped the run after epoch {end}" in stopped.remarks[0]


def test_patience_keeps_its_count_over_a_resume_and_a_stopped_run_stays_stopped():
    noisy(patience=4, output_dir="a")
    assert record("a").items() >= {"status": "done", "stopped": "patience"}.items()

    def interrupt(rows):
        if rows["epoch"][0] == record("a")["last_epoch"] - 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        noisy(patience=4, output_dir="b", callback=interrupt)
    for epochs in (25, 40):
        noisy(patience=4, output_dir="b", resume=True, epochs=epochs)
        assert_same_run("a", "b")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"patience": 2}, "dataset.val_fraction"),
        ({"callback": "json.nothing"}, "Cannot import callback"),
        ({"callback": 3}, "must be a function"),
        ({"callback": "builtins.object"}, "cannot be called"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        riskrun.train("linear", (torch.randn(9, 2), torch.randn(9)), **keys)


def test_a_python_callback_gets_the_rows_of_metrics_and_only_true_stops():
    x, seen = torch.randn(40, 2), []
    answers = [None, 1, "ok", pd.DataFrame([[True, True]]), np.False_, pd.Series([True])]

    def callback(rows):
        seen.append(rows)
        return answers[len(seen) - 1]

    data, test = (x, x.sum(1)), (x + 1, x.sum(1))
    result = riskrun.train("linear", data, test, callback=callback, output_dir="r", plots=False)
    pd.testing.assert_frame_equal(
        pd.concat(seen, ignore_index=True), result.metrics, check_dtype=False
    )
    assert len(seen) == 6 and "callback stopped" in result.remarks[0]
    pickle.dumps(result.predictor)


def test_a_stop_by_callback_makes_every_planned_epoch_a_candidate(hooks):
    noisy(loss="brier", callback="hooks.until", output_dir="r")
    assert hooks.seen == [Path("r").resolve()] * 3
    assert candidates_on("test", [Run(Path("r"))]) == 26
    assert "26" in record("r")["guarantee"]
    noisy(loss="brier", patience=1, output_dir="p")
    assert candidates_on("test", [Run(Path("p"))]) == 2  # its last epoch and its best


def test_a_class_is_made_and_closed_and_its_failure_can_be_resumed(cli, hooks):
    hook = "callback._target_=hooks.Logger callback.fail_at=2"
    with pytest.raises(AssertionError, match="the tracker is down"):
        cli(f"train seed=7 epochs=3 plots=false {hook} output_dir=r")
    assert record("r")["status"] == "failed" and hooks.closed == [7]
    cli("resume r callback.fail_at=null")
    assert set(hooks.seen) == {(7, epoch) for epoch in range(4)}


def test_tensorboard_gets_the_settings_the_rate_and_the_groups(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    houses().assign(dear=lambda t: t.pop("price") > 1.5e6).to_csv("t.csv", index=False)
    table = "dataset=table dataset.path=t.csv dataset.target=dear dataset.group=town"
    cli(f"train {table} epochs=4 lr=0.2 plots=false tensorboard=true output_dir=r")
    events = EventAccumulator("r/tensorboard").Reload()
    rates = [0.1 * (1 + math.cos(math.pi * step / 4)) for step in range(4)]
    assert [event.value for event in events.Scalars("lr")] == pytest.approx(rates)
    for group in pd.read_csv("r/groups.csv").itertuples():
        for what, expected in (("loss", group.mean), ("accuracy", group.accuracy)):
            curve = events.Scalars(f"{group.split}_group_{what}/{group.group}")
            assert len(curve) == 5 and curve[-1].value == pytest.approx(expected)
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["lr"].number_value == 0.2 and settings["dataset.group"].string_value
